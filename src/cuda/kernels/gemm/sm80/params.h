// What the dense sm_80 kernels are launched with.
#pragma once

#include <array>
#include <cstdint>

#include "cuda/parts/sm80/operands.h"
#include "cuda/runtime/family.h"
#include "cuda/schedule/fast_divmod.h"
#include "cuda/schedule/sm80_gemm_shape.h"
#include "cuda/schedule/split_k.h"

namespace bsgemm::cuda::sm80 {

using schedule::GemmShape;

inline constexpr auto kGemmShapes =
    std::to_array<GemmShape>({{256, 128, 128, 64, 64, 1}, {128, 128, 128, 64, 32, 1}, {64, 64, 128, 32, 32, 2}});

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

}  // namespace bsgemm::cuda::sm80
