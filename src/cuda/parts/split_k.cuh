// The kernel that adds up the fp32 parts of every split sum.
#pragma once

#include <cstdint>

#include "cuda/parts/fragment.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"
#include "cuda/schedule/split_k.h"

namespace bsgemm::cuda {

/// One part of one fragment. It lies as it does in the registers, so that a warp moves 512 contiguous bytes at a time.
struct PartialSums {
  float4 halves[2][32];

  __device__ void store(const float* values) {
    halves[0][lane_index()] = {values[0], values[1], values[2], values[3]};
    halves[1][lane_index()] = {values[4], values[5], values[6], values[7]};
  }
};

__device__ __forceinline__ void add_halves(float4 low, float4 high, float* values) {
  const FloatFragment part = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int i = 0; i < 8; i++) values[i] += part[i];
}

/// Several warps take turns at the parts of each fragment, and meet in shared memory.
struct WarpTurns {
  static constexpr int kThreads = 32 * schedule::kMostAddingWarps, kItemThreads = 32;
  static constexpr int kCtas = 4;  ///< On a multiprocessor. More would leave no registers for the loads in flight.
  int turns, warp, turn;

  __device__ explicit WarpTurns(int count) : turns(count), warp(warp_index()), turn(warp & (count - 1)) {}
  [[nodiscard]] __device__ int64_t item() const {
    return (int64_t{blockIdx.x} * schedule::kMostAddingWarps + warp) >> (__ffs(turns) - 1);
  }
  __device__ static float4 load(const PartialSums* part, int half) { return __ldcg(&part->halves[half][lane_index()]); }
  __device__ void combine(FloatFragment& values) const {
    // NOLINTNEXTLINE(bugprone-dynamic-static-initializers): shared memory has no initialiser.
    __shared__ float shares[schedule::kMostAddingWarps][8][32];
    if (turns == 1) return;
#pragma unroll
    for (int i = 0; i < 8; i++) shares[warp][i][lane_index()] = values[i];
    __syncthreads();
#pragma unroll 1
    for (int other = warp + 1; turn == 0 && other < warp + turns; other++) {
#pragma unroll
      for (int i = 0; i < 8; i++) values[i] += shares[other][i][lane_index()];
    }
  }
};

/// Several lanes take turns at the parts of each eight neighbours in a row, and meet by shuffles.
struct LaneTurns {
  static constexpr int kThreads = 128, kItemThreads = 1, kCtas = 8;
  int items, turn;  ///< A warp has `items` items.

  __device__ explicit LaneTurns(int count) : items(32 / count), turn(lane_index() / items) {}
  [[nodiscard]] __device__ int64_t item() const { return thread_in_grid() / 32 * items + (lane_index() & (items - 1)); }
  __device__ static float4 load(const float* part, int half) { return reinterpret_cast<const float4*>(part)[half]; }
  __device__ void combine(FloatFragment& values) const {
    for (int distance = items; distance < 32; distance *= 2) {
#pragma unroll
      for (float& value : values) value += __shfl_xor_sync(kAllLanes, value, distance);
    }
  }
};

/// Adds up the parts of a split sum, always in the same order. `Sum` describes one item of the result: it is made from
/// plan tables only, finds `count` parts from `first` on, `stride` apart, and can write() their total. Past the last
/// item, it counts none. With Sum::kWaitsFirst, the next grid starts only once the product is complete.
template <typename Sum, typename Params>
__global__ __launch_bounds__(Sum::Turns::kThreads,
                             Sum::Turns::kCtas) void reduce_splits(const __grid_constant__ Params params, int turns) {
  if (!Sum::kWaitsFirst) launch_dependents();
  const typename Sum::Turns share(turns);
  const Sum sum(params, share.item());
  // The condition keeps the compiler from putting the look-ups after the wait.
  if (Sum::kWaitsFirst || sum.count > 0) wait_for_prior_grid();
  if (Sum::kWaitsFirst) launch_dependents();
  FloatFragment values = {};
#pragma unroll 1
  for (int part = share.turn; part < sum.count;) {
    float4 loaded[schedule::kPartsAtOnce][2] = {};
#pragma unroll
    for (auto& halves : loaded) {
      if (part < sum.count) {
        halves[0] = share.load(sum.first + part * sum.stride, 0);
        halves[1] = share.load(sum.first + part * sum.stride, 1);
      }
      part += turns;
    }
    // Keeps the compiler from putting each load off until the one before it is added.
    if (Sum::Turns::kItemThreads == 32) __syncwarp();
#pragma unroll
    for (const auto& [low, high] : loaded) add_halves(low, high, values);
  }
  share.combine(values);
  if (share.turn == 0 && sum.count > 0) sum.write(params, values);
}

/// The grid's x runs over `items`, and `outer` gives its y and z. `turns` is 1, 2, 4 or 8.
template <typename Sum, typename Params>
void launch_reduce(const Params& params, int64_t items, uint2 outer, int turns, cudaStream_t stream) {
  const auto ctas = static_cast<unsigned>(ceil_div(items * Sum::Turns::kItemThreads * turns, Sum::Turns::kThreads));
  launch_kernel(reduce_splits<Sum, Params>, {dim3(ctas, outer.x, outer.y), Sum::Turns::kThreads}, stream, params,
                turns);
}

}  // namespace bsgemm::cuda
