// Routing: a stable counting sort of the choices. A CTA takes one span of the slots, for one range of the experts.
#include <algorithm>
#include <utility>

#include "cuda/kernels/gemm/experts/steps.h"
#include "cuda/parts/element.cuh"
#include "cuda/parts/scan.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"
#include "cuda/runtime/views.h"
#include "cuda/schedule/fast_divmod.h"

namespace bsgemm::cuda::experts {
namespace {

constexpr int kWarps = 8, kThreads = 32 * kWarps;
/// There is a bin and a thread for each expert of the range, and then a bin for all the experts before it.
constexpr int kRangeExperts = kThreads, kEarlier = kRangeExperts, kBins = kRangeExperts + 1;
constexpr int kLater = kBins, kSkipped = kBins + 1;
/// A lane has this many loads in flight.
constexpr int kRounds = 4;
/// Every CTA reads the counts of all spans, so they are few.
constexpr int64_t kMostSpans = 64;

struct Sort {
  Routing routing;
  SortedWeights sorted;
  schedule::FastDivmod top;
  uint32_t slots, warp_slots, spans, ranges;
  int32_t* span_counts = nullptr;  ///< [ranges, spans, kBins], if there are several spans.

  explicit Sort(const Routing& given)
      : routing(given),
        top(static_cast<uint32_t>(std::max<int64_t>(given.top, 1))),
        slots(static_cast<uint32_t>(given.tokens * given.top)),
        warp_slots(round_up(std::max(ceil_div(slots, kMostSpans * kWarps), 1U), 32 * kRounds)),
        spans(std::max(ceil_div(slots, warp_slots * kWarps), 1U)),
        ranges(static_cast<uint32_t>(std::max<int64_t>(ceil_div(given.experts, kRangeExperts), 1))) {}
};

/// Calls `visit(slot, bin)` for the warp's slots in order, 32 at a time. Lanes past the last slot have kLater.
template <typename Visit>
__device__ __forceinline__ void for_each_slot(const Sort& sort, Visit visit) {
  const uint32_t first = (blockIdx.y * kWarps + threadIdx.x / 32) * sort.warp_slots;
#pragma unroll 1
  for (uint32_t start = first; start < min(first + sort.warp_slots, sort.slots); start += 32 * kRounds) {
    int64_t choices[kRounds];
#pragma unroll
    for (int round = 0; round < kRounds; round++) {
      const uint32_t slot = min(start + 32 * round + lane_index(), sort.slots - 1);
      choices[round] = sort.routing.choice.at(sort.top.divide(slot), sort.top.remainder(slot));
    }
#pragma unroll
    for (int round = 0; round < kRounds; round++) {
      const uint32_t slot = start + 32 * round + lane_index();
      int bin = kSkipped;
      if (choices[round] >= 0 && choices[round] < sort.routing.experts) {
        const int64_t in_range = choices[round] - int64_t{blockIdx.x} * kRangeExperts;
        bin = in_range < kRangeExperts ? static_cast<int>(in_range) : kLater;
        if (in_range < 0) bin = kEarlier;
      }
      visit(slot, slot < sort.slots ? bin : kLater);
    }
  }
}

struct WarpCounts {
  int32_t of[kWarps][kBins];

  __device__ __forceinline__ void count(const Sort& sort) {
    int32_t* own = of[threadIdx.x / 32];
    for (int bin = lane_index(); bin < kBins; bin += 32) own[bin] = 0;
    __syncwarp();
    launch_dependents_then_wait();
    for_each_slot(sort, [&](uint32_t /*slot*/, int bin) {
      if (bin < kBins) atomicAdd(&own[bin], 1);
    });
    __syncthreads();
  }

  [[nodiscard]] __device__ int32_t total(uint32_t bin) const {
    int32_t sum = 0;
#pragma unroll
    for (const auto& counts : of) sum += counts[bin];
    return sum;
  }
};

__device__ __forceinline__ int32_t* counts_of_span(const Sort& sort, uint32_t span) {
  return sort.span_counts + (int64_t{blockIdx.x} * sort.spans + span) * kBins;
}

__global__ void __launch_bounds__(kThreads) count_choices(const __grid_constant__ Sort sort) {
  __shared__ WarpCounts counts;  // NOLINT(bugprone-dynamic-static-initializers): it has none.
  counts.count(sort);
  for (uint32_t bin = threadIdx.x; bin < kBins; bin += kThreads)
    counts_of_span(sort, blockIdx.y)[bin] = counts.total(bin);
}

/// Turns the counts of this thread's expert into each warp's first row for it, and writes the expert's end.
__device__ __forceinline__ void find_first_rows(const Sort& sort, WarpCounts& counts) {
  int32_t own = 0, in_earlier_spans = 0, of_earlier_experts = 0;
  if (sort.spans == 1) {
    own = counts.total(threadIdx.x);
    if (threadIdx.x == 0) of_earlier_experts = counts.total(kEarlier);
  } else {
    if (threadIdx.x < sort.spans) of_earlier_experts = counts_of_span(sort, threadIdx.x)[kEarlier];
#pragma unroll 16
    for (uint32_t span = 0; span < sort.spans; span++) {
      const int32_t count = counts_of_span(sort, span)[threadIdx.x];
      own += count;
      if (span < blockIdx.y) in_earlier_spans += count;
    }
  }
  const int32_t values[] = {own, of_earlier_experts};
  const auto scan = block_scan(values);
  const int32_t start = scan.total[1] + scan.before[0];
  const int64_t expert = int64_t{blockIdx.x} * kRangeExperts + threadIdx.x;
  if (blockIdx.y == 0 && expert < sort.routing.experts) sort.routing.ends[expert] = start + own;
  int32_t row = start + in_earlier_spans;
#pragma unroll
  for (auto& of_warp : counts.of) row += std::exchange(of_warp[threadIdx.x], row);
  __syncthreads();
}

__global__ void __launch_bounds__(kThreads) place_choices(const __grid_constant__ Sort sort) {
  __shared__ WarpCounts counts;  // NOLINT(bugprone-dynamic-static-initializers): it has none.
  counts.count(sort);
  find_first_rows(sort, counts);
  int32_t* next_row = counts.of[threadIdx.x / 32];
  const Routing& routing = sort.routing;
  for_each_slot(sort, [&](uint32_t slot, int bin) {
    const uint32_t peers = __match_any_sync(kAllLanes, bin);
    const int rank = __popc(peers & ((1U << lane_index()) - 1));
    const int32_t row = bin < kRangeExperts ? next_row[bin] + rank : -1;
    __syncwarp();
    if (row >= 0 && rank == 0) next_row[bin] = row + __popc(peers);
    __syncwarp();
    if (row >= 0 || (bin == kSkipped && blockIdx.x == 0)) routing.row_of_slot[slot] = row;
    if (row < 0) return;
    const uint32_t token = sort.top.divide(slot);
    routing.token_of_row[row] = static_cast<int32_t>(token);
    if (const View& weights = sort.sorted.weights; sort.sorted.weight_of_row != nullptr) {
      sort.sorted.weight_of_row[row] =
          load_element<float>(weights, place_offset(weights, {0, token, sort.top.remainder(slot)}));
    }
  });
}

}  // namespace

CallInfo describe_routing(const Routing& routing) {
  const Sort sort(routing);
  if (sort.spans == 1) return {.launches = 1};
  return {.workspace_bytes = round_up(size_t{sort.ranges} * sort.spans * kBins * sizeof(int32_t), 256), .launches = 2};
}

void launch_routing(const Routing& routing, const SortedWeights& sorted, const Launch& launch) {
  Sort sort(routing);
  sort.sorted = sorted;
  sort.span_counts = reinterpret_cast<int32_t*>(launch.workspace);
  const GridShape grid{{sort.ranges, sort.spans}, kThreads};
  if (sort.spans > 1) launch_kernel(count_choices, grid, launch.stream, sort);
  launch_kernel(place_choices, grid, launch.stream, sort);
}

}  // namespace bsgemm::cuda::experts
