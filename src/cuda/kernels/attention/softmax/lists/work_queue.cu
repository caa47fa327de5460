// Sorting the tiles by length would scatter each head over the whole run, and so out of L2. They keep their order,
// except for those that would hold up the end: these go first, and are split if they outlast a CTA's fair share.
#include <algorithm>

#include "cuda/kernels/attention/softmax/lists/work_queue.h"
#include "cuda/parts/scan.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::attention {
namespace {

constexpr int kThreads = 512;
constexpr int kTileOverheadSteps = 1;

enum Priority : uint8_t { kHalfShare, kQuarterShare, kLate, kInOrder, kPriorities };

struct Placement {
  Priority priority;
  int32_t splits;
};

/// For a tile that starts, in the given order, with `left` of the `total` cost to go.
__device__ Placement place(uint64_t steps, uint64_t left, uint64_t total, uint64_t ctas) {
  const uint64_t scaled = (steps + kTileOverheadSteps) * ctas;  // So that a fair share is `total`.
  int32_t splits = 1;
  if (steps >= 2 * WorkQueue::kLeastSplitSteps && 10 * scaled > 11 * total) {
    // Into half a share or more each, so that there are at most two for each CTA.
    splits = static_cast<int32_t>(
        min(min(2 * scaled / total, steps / WorkQueue::kLeastSplitSteps), uint64_t{WorkQueue::kMostSplits}));
  }
  if (2 * scaled > total) return {kHalfShare, splits};
  if (4 * scaled > total) return {kQuarterShare, 1};
  return {2 * scaled > left ? kLate : kInOrder, 1};
}

__global__ void __launch_bounds__(kThreads)
    fill_work_queue(const uint32_t* steps, int32_t tiles, int32_t row_groups, const WorkQueue queue) {
  launch_dependents_then_wait();
  const auto thread = static_cast<int32_t>(threadIdx.x);
  const int32_t each = ceil_div(tiles, kThreads), first = each * thread, last = min(first + each, tiles);
  uint64_t cost[] = {0};
#pragma unroll 4
  for (int32_t tile = first; tile < last; tile++) cost[0] += steps[tile] + kTileOverheadSteps;
  const auto costs = block_scan(cost);

  const auto for_each_tile = [&](auto visit) {
    uint64_t left = costs.total[0] - costs.before[0];
    for (int32_t tile = first; tile < last; tile++) {
      visit(tile, place(steps[tile], left, costs.total[0], queue.ctas));
      left -= steps[tile] + kTileOverheadSteps;
    }
  };
  int32_t counts[kPriorities + 1] = {};  // Of items, and then of partial results.
  for_each_tile([&](int32_t /*tile*/, Placement placement) {
#pragma unroll
    for (int priority = 0; priority < kPriorities; priority++)
      counts[priority] += placement.priority == priority ? placement.splits : 0;
    counts[kPriorities] += placement.splits > 1 ? placement.splits : 0;
  });
  auto next = block_scan(counts);
  int32_t items = 0;
#pragma unroll
  for (int priority = 0; priority < kPriorities; priority++) {
    next.before[priority] += items;
    items += next.total[priority];
  }

  for_each_tile([&](int32_t tile, Placement placement) {
    for (int32_t split = 0; split < placement.splits; split++) {
      int32_t at = 0;
#pragma unroll
      for (int priority = 0; priority < kPriorities; priority++)
        at += placement.priority == priority ? next.before[priority]++ : 0;
      queue.items[at] = {tile, next.before[kPriorities], split, placement.splits};
    }
    next.before[kPriorities] += placement.splits > 1 ? placement.splits : 0;
  });
  for (int32_t at = thread; at < next.total[kPriorities] * row_groups; at += kThreads) queue.arrivals[at] = 0;
  if (thread == 0) *queue.cursor = {static_cast<uint32_t>(queue.ctas), static_cast<uint32_t>(items)};
}

}  // namespace

WorkQueue::WorkQueue(const Tiling& tiling, const TileLists& lists, int most_ctas, WorkspaceLayout& layout) {
  const int64_t most_splits =
      std::clamp<int64_t>(ceil_div(lists.longest, tiling.step_subblocks) / kLeastSplitSteps, 1, kMostSplits);
  ctas = static_cast<int32_t>(std::min<int64_t>(most_ctas, tiling.tiles * most_splits));
  if (most_splits > 1) partials = static_cast<int32_t>(std::min(2 * int64_t{ctas}, tiling.tiles * most_splits));
  cursor = layout.add<Cursor>(1);
  items = layout.add<WorkItem>(int64_t{tiling.tiles} + partials);
  arrivals = layout.add<uint32_t>(partials, tiling.row_groups);
}

void launch_work_queue(const Tiling& tiling, const TileLists& lists, const WorkQueue& queue, cudaStream_t stream) {
  launch_kernel(fill_work_queue, {1, kThreads}, stream, lists.steps, tiling.tiles, tiling.row_groups, queue);
}

}  // namespace bsgemm::cuda::attention
