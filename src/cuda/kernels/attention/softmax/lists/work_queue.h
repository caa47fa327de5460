// The order in which persistent CTAs take the tiles, worked out on the device from the lists' lengths.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "cuda/kernels/attention/softmax/lists/tile_lists.h"

namespace bsgemm::cuda::attention {

/// A tile, or one split of a long one.
struct alignas(16) WorkItem {
  int32_t tile, first_partial, split, splits;
};

struct WorkQueue {
  /// The last CTA of a tile adds its splits alone, which must not take long.
  static constexpr int kMostSplits = 32;
  static constexpr int kLeastSplitSteps = 4;

  struct Cursor {
    uint32_t next, end;
  };

  int32_t ctas = 0;
  int32_t partials = 0;      ///< The most splits, over all tiles.
  Cursor* cursor = nullptr;  ///< Each CTA starts with the item of its own number, so `next` starts at `ctas`.
  WorkItem* items = nullptr;
  uint32_t* arrivals = nullptr;  ///< Zeros, for each partial result and row group.

  WorkQueue(const Tiling& tiling, const TileLists& lists, int most_ctas, WorkspaceLayout& layout);
};

void launch_work_queue(const Tiling& tiling, const TileLists& lists, const WorkQueue& queue, cudaStream_t stream);

}  // namespace bsgemm::cuda::attention
