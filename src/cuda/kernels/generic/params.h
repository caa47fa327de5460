// The generic kernel's arguments and tile shapes, which its host and device sides share.
//
// It sees every product as tiles of C = A B, where the sum runs over a list of terms, and each term is a column of A
// and a row of B at offsets of their own. So one main loop serves blocks of any size, and sums over batches too.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/problem.h"
#include "cuda/runtime/device_pattern.h"

namespace bsgemm::cuda::generic {

inline constexpr int kWarps = 4;
inline constexpr int kThreads = 32 * kWarps;

inline constexpr int kWidestVectorBytes = 16;

template <typename Real>
inline constexpr int kWidestVector = kWidestVectorBytes / static_cast<int>(sizeof(Real));

/// Neighbouring values that one instruction moves.
template <typename Real, int kWidth>
struct alignas(kWidth * sizeof(Real)) AlignedArray {
  Real at[kWidth];
};

struct TileShape {
  int rows, cols;
  int depth;                 ///< Terms in one step.
  int warp_rows, warp_cols;  ///< Where several warps have the same part of the tile, each sums a share of every step.
  std::string_view name;
};

/// The largest come last, since fp64 has no registers for them.
inline constexpr std::array<TileShape, 7> kTileShapes = {{
    {16, 16, 64, 16, 16, "16x16"},
    {32, 32, 32, 32, 32, "32x32"},
    {64, 64, 16, 32, 32, "64x64"},
    {128, 16, 16, 32, 16, "128x16"},
    {128, 32, 16, 32, 32, "128x32"},
    {128, 64, 16, 64, 32, "128x64"},
    {128, 128, 16, 64, 64, "128x128"},
}};

constexpr int shape_count(DType dtype) { return static_cast<int>(kTileShapes.size()) - (dtype == DType::kF64 ? 2 : 0); }

/// How the elements of one term lie in A or B.
struct OperandOrder {
  int64_t side_stride = 0;      ///< From one of the tile's rows (in A) or columns (in B) to the next.
  bool terms_adjacent = false;  ///< Whether memory runs along the terms, not along the side.
  bool wide = false;            ///< Whether it can load in 16-byte vectors, which are aligned and cross no edge.
};

struct TiledProduct {
  /// Forward or backward_weights. backward_input is forward on the transposed pattern and weights, and every dense
  /// product is out = a^T b, as backward_weights is.
  Product product;
  DevicePattern pattern{};  ///< Of a dense product, only the extents are set: they are the output's.
  bool dense = false;
  OperandOrder a{}, b{};
  bool out_column_major = false;
  int32_t tiles_down = 0, tiles_across = 0;  ///< In one block column of y, one block of dW, or one dense output.
  int64_t tiles = 0;
};

struct TiledKernel {
  void (*entry)(TiledProduct);
  size_t shared_bytes = 0;  ///< Dynamic shared memory.
};

/// The kernels for kTileShapes[shape]. The fp32 one also reads 16-bit inputs.
TiledKernel fp32_kernel(int shape);
TiledKernel fp64_kernel(int shape);

}  // namespace bsgemm::cuda::generic
