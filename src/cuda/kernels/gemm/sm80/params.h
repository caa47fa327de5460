// What the dense sm_80 kernels are launched with.
#pragma once

#include <array>
#include <cstdint>

#include "cuda/parts/sm80/operands.h"
#include "cuda/runtime/family.h"
#include "cuda/schedule/fast_divmod.h"
#include "cuda/schedule/split_k.h"

namespace bsgemm::cuda::sm80 {

struct GemmShape {
  int rows, cols, depth_bytes;  ///< Of a tile, and of a step.
  int warp_rows, warp_cols;
  int ctas;  ///< On a multiprocessor.

  [[nodiscard]] constexpr int threads() const { return 32 * (rows / warp_rows) * (cols / warp_cols); }
  [[nodiscard]] constexpr int stage_bytes() const { return (rows + cols) * depth_bytes; }
};

inline constexpr auto kGemmShapes =
    std::to_array<GemmShape>({{256, 128, 64, 64, 64, 1}, {128, 128, 128, 64, 32, 1}, {64, 64, 128, 32, 32, 2}});

/// A work item is a tile, an entry of the kept batch and a part of the sum, counted in that order from the fastest.
struct GemmParams {
  Operand a, b;
  DType dtype;
  int32_t rows, cols, depth;
  int32_t tiles_down, tiles_across;
  schedule::FastDivmod tiles, entries;
  uint32_t items, stages;
  /// Steps run through one entry's depth, then through the next's if the batch is summed.
  schedule::FastDivmod steps_per_entry;
  schedule::SplitK steps;
  TileOutput output;
};

/// Once for each device, with that device current.
void prepare_gemm_kernels(const Gpu& gpu);

/// `shape` is an index into kGemmShapes.
void launch_gemm_kernel(int shape, const GemmParams& params, const Gpu& gpu, cudaStream_t stream);

inline int gemm_stages(const GemmShape& shape, const Gpu& gpu) {
  return sm80_stages(gpu, shape.stage_bytes(), shape.ctas);
}

}  // namespace bsgemm::cuda::sm80
