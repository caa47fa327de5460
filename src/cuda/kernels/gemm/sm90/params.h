// What the gemm kernel is launched with: a DenseProduct, so the rows of both inputs are summed over.
#pragma once

#include <cstdint>

#include "cuda/parts/sm90/dense_params.h"
#include "cuda/runtime/family.h"
#include "cuda/runtime/scales.h"
#include "cuda/schedule/fast_divmod.h"
#include "cuda/schedule/split_k.h"

namespace bsgemm::cuda::sm90 {

/// A work item is a tile, an entry of the kept batch and a part of the sum, counted in that order from the fastest.
struct GemmParams {
  TensorMap a_map, b_map;
  DenseOutput target;  ///< Its entries are `part * entries + entry`.
  DenseStages pipeline;
  int32_t a_box_bytes;  ///< A box of fewer rows than a tile leaves the rest of its place as it was.
  int32_t row_groups, ranks;
  int32_t tiles_down, tiles_across;
  schedule::FastDivmod tiles, entries;
  uint32_t items;
  /// Steps run through the rows of one entry, then of the next if the batch is summed.
  schedule::FastDivmod steps_per_entry;
  schedule::SplitK steps;
  DType a_type, b_type;
  Scales scales;
  int32_t rows, cols;  ///< Of the output. The parts of a split sum are wider.
};

inline constexpr int kNarrowestFp8Tile = 128;

using GemmKernel = void (*)(GemmParams);
GemmKernel fp8_gemm_kernel(int cols);

/// Once for each device, with that device current.
void prepare_gemm_kernels(bool fp8);

/// `cols` is the tile's width.
void launch_gemm_kernel(int cols, const GemmParams& params, const Gpu& gpu, cudaStream_t stream);

}  // namespace bsgemm::cuda::sm90
