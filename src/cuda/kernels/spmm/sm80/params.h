// What the SpMM kernels for sm_80 are launched with. schedule/mma_tables.h explains the terms.
#pragma once

#include <cstdint>

#include "cuda/kernels/spmm/reduce.h"
#include "cuda/kernels/spmm/schedule/mma_tables.h"
#include "cuda/kernels/spmm/schedule/tables.h"
#include "cuda/kernels/spmm/schedule/tile_scheduler.h"
#include "cuda/parts/sm80/operands.h"

namespace bsgemm::cuda::sm80 {

struct SpmmParams {
  Operand input, weights;
  DType dtype;
  int32_t depth;
  bool packed;                                    ///< Blocks are then whole in memory, and finite past the depth.
  schedule::FastDivmod block_depth, block_width;  ///< In dense storage, the whole matrix's.

  const schedule::TileHead* heads;
  const uint32_t* words;
  int32_t step_subblocks;
  uint32_t stages, stage_bytes;
  schedule::FastDivmod row_tiles_per_entry;

  TileOutput output;
  SplitPartials partials;  ///< If there are any, the tiles are splits, and only the output's extents count.
  schedule::TileScheduler scheduler;
};

/// `shape` is an index into kMmaSpmmShapes.
void prepare_spmm_kernel(int shape, const Gpu& gpu);
void launch_spmm_kernel(int shape, const SpmmParams& params, cudaStream_t stream);

/// `shape` is an index into kColumnShapes.
void prepare_column_kernel(int shape, const Gpu& gpu);
void launch_column_kernel(int shape, const SpmmParams& params, cudaStream_t stream);

}  // namespace bsgemm::cuda::sm80
