// Copies small packed blocks into their cover by a table, where a transfer would search the pattern for each.
#pragma once

#include "cuda/layer/staging/covered_blocks.h"
#include "cuda/runtime/device_pattern.h"

namespace bsgemm::cuda {

/// One matrix in 16 bits.
struct Spread {
  View from;  ///< The covered layer's blocks, with rows that start on 16 bytes.
  CoveredBlocks blocks;
  DevicePattern cover;
  void* to;  ///< The cover's blocks, contiguous and row-major.
};

void load_spread_kernel();

void launch_spread(const Spread& spread, cudaStream_t stream);

}  // namespace bsgemm::cuda
