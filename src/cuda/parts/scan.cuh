// Prefix sums over the lanes of a warp, and the threads of a CTA.
#pragma once

#include <functional>

#include "cuda/ptx/sm80/warp.cuh"

namespace bsgemm::cuda {

/// Combines each lane's value with those of the lanes before it.
template <typename T, typename Combine = std::plus<>>
__device__ __forceinline__ T scan_lanes(T value, Combine combine = {}) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const T earlier = __shfl_up_sync(kAllLanes, value, distance);
    if (lane_index() >= distance) value = combine(value, earlier);
  }
  return value;
}

template <typename T, int kCount>
struct Scan {
  T before[kCount];  ///< The sums over the earlier threads.
  T total[kCount];
};

/// Of each of a thread's values. Every thread of the CTA calls it.
template <typename T, int kCount>
__device__ __forceinline__ Scan<T, kCount> block_scan(const T (&values)[kCount]) {
  __shared__ T warp_totals[kCount][32];  // NOLINT(bugprone-dynamic-static-initializers): it has none.
  const int lane = lane_index();
  Scan<T, kCount> scan{};
  const int warp = static_cast<int>(threadIdx.x / 32);
#pragma unroll
  for (int i = 0; i < kCount; i++) {
    const T inclusive = scan_lanes(values[i]);
    if (lane == 31) warp_totals[i][warp] = inclusive;
    scan.before[i] = inclusive - values[i];
    scan.total[i] = shuffle(inclusive, 31);
  }
  if (blockDim.x == 32) return scan;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kCount; i++) {
    const T own = threadIdx.x % 32 < blockDim.x / 32 ? warp_totals[i][lane] : 0;
    const T inclusive = scan_lanes(own);
    scan.before[i] += shuffle(inclusive - own, warp);
    scan.total[i] = shuffle(inclusive, 31);
  }
  __syncthreads();
  return scan;
}

}  // namespace bsgemm::cuda
