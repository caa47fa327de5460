// What the SpMM kernel is launched with. schedule/tables.h explains the terms.
#pragma once

#include <cstdint>

#include "cuda/kernels/spmm/reduce.h"
#include "cuda/kernels/spmm/schedule/tables.h"
#include "cuda/kernels/spmm/schedule/tile_scheduler.h"
#include "cuda/runtime/family.h"
#include "cuda/runtime/scales.h"
#include "cuda/runtime/tensor_map.h"

namespace bsgemm::cuda::sm90 {

/// A result, and a column-major chunk, is cut into boxes of 64 rows, the longest line that can be swizzled.
inline constexpr int kHalfRows = schedule::kStripRows / 2;
inline constexpr int kHalfBytes = schedule::kChunkBytes / 2;

inline constexpr uint32_t kSpmmSharedBytes = schedule::kH100.shared_bytes;

/// W is seen here as the product uses it: its rows are summed over, so backward_input has it transposed.
struct SpmmParams {
  TensorMap input_map, weight_map;
  CUtensorMap short_input_map;                       ///< For the rows from `short_row` on, which do not fill a tile.
  TensorMap out_map, addend_map, preactivation_map;  ///< Only with `boxed_output`.

  const schedule::TileHead* heads;
  const schedule::KStep* steps;
  const uint32_t* words;
  int32_t row_groups, strips, ranks, row_ranks;
  uint32_t ring_bytes;
  bool results_in_ring;  ///< Whether each tile ends with a step for its results. Otherwise their room follows the ring.
  schedule::FastDivmod row_tiles_per_entry;
  int32_t rows, features;                ///< Of the output.
  int32_t short_row, short_chunk_bytes;  ///< A short chunk leaves the rest of its room as it was.
  bool bfloat;

  /// Larger subblocks come through `weight_map`. A block, or in dense storage the matrix, is this many of them.
  schedule::FastDivmod block_depth, block_width;
  bool dense_weights;
  bool joins_lines;  ///< Whether a subblock's short lines come joined, 128 bytes at a time, in fewer requests to L2.
  /// 16 x 16 subblocks come straight from contiguous packed weights, whose lines are this long.
  const uint16_t* weights;
  int64_t weight_batch_stride;
  int32_t weight_pitch;

  /// Whether the results leave through shared memory and TMA, in boxes `box_width` features wide, or else
  /// straight from the registers an element at a time.
  bool boxed_output;
  bool only_rounds;     ///< Whether the output is boxed, and the epilogue does nothing.
  bool streams_output;  ///< Whether L2 should then evict it first.
  int32_t box_width;
  View out;
  Epilogue epilogue;
  SplitPartials partials;  ///< If there are any, the CTA tiles are splits, and have no output or epilogue.

  schedule::TileScheduler scheduler;

  /// For the kernels with 8-bit operands, which are described above as_pairs().
  DType input_type, weight_type;
  Scales scales;  ///< None for splits.
};

BSGEMM_PORTABLE int cluster_ctas(const SpmmParams& params) { return params.ranks * params.row_ranks; }

struct SpmmKernel {
  void (*entry)(SpmmParams);
  unsigned threads;
};

/// These load the kernel for a format on the current device: of 16-bit operands, of 8-bit weights with 16-bit
/// activations, and of fp8 operands, where the last is for shapes that schedule::has_two_warpgroups().
SpmmKernel load_spmm_kernel(const schedule::SubblockFormat& format);
SpmmKernel load_widening_spmm_kernel(const schedule::SubblockFormat& format);
SpmmKernel load_fp8_spmm_kernel(const schedule::SubblockFormat& format);
SpmmKernel load_two_strip_spmm_kernel(const schedule::SubblockFormat& format);

void launch_spmm_kernel(const SpmmKernel& kernel, const SpmmParams& params, cudaStream_t stream);

}  // namespace bsgemm::cuda::sm90
