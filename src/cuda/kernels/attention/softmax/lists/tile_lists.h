// Builds each tile's list from the caller's pattern, on the device.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "cuda/kernels/attention/softmax/lists/transpose.h"
#include "cuda/kernels/attention/softmax/tiling.h"

namespace bsgemm::cuda::attention {

struct TileLists {
  Tile* tiles = nullptr;
  uint32_t* steps = nullptr;  ///< How many the busier half of each tile takes.
  uint32_t* entries = nullptr;
  /// The most entries in a list. Each has that much room, except that transposed indices take only what they need:
  /// one column may be as long as all the others together.
  int64_t longest = 0;
  TransposedIndices transposed;

  TileLists(const Tiling& tiling, WorkspaceLayout& layout);

  [[nodiscard]] int32_t launches() const { return transposed.cursors == nullptr ? 1 : 5; }
};

/// The lists are sorted and free of repeats, so that sums are in one order whatever that of the indices.
void launch_tile_lists(const Tiling& tiling, const TileLists& lists, cudaStream_t stream);

}  // namespace bsgemm::cuda::attention
