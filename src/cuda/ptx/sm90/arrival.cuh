// Reads of shared memory, and arrivals at an mbarrier, by only a warp's first lanes. Neither takes a branch.
#pragma once

#include <cstdint>

#include "cuda/ptx/sm90/barrier.cuh"

namespace bsgemm::cuda::sm90 {

/// Each of the lanes makes so many `arrivals`.
template <uint32_t kLanes>
__device__ __forceinline__ void arrive_from_lanes(Mbarrier barrier, uint32_t arrivals) {
  __syncwarp();
  asm volatile("{.reg .pred on; setp.lt.u32 on, %2, %3; @on mbarrier.arrive.shared::cta.b64 _, [%0], %1;}" ::"r"(
                   barrier.address),
               "r"(arrivals), "r"(lane_index()), "n"(kLanes)
               : "memory");
}

/// The other lanes get zeros.
template <uint32_t kLanes>
__device__ __forceinline__ uint2 load_shared_pair_in_lanes(uint32_t address) {
  uint2 value{};
  asm volatile("{.reg .pred on; setp.lt.u32 on, %3, %4; @on ld.shared.v2.b32 {%0, %1}, [%2];}"
               : "+r"(value.x), "+r"(value.y)
               : "r"(address), "r"(lane_index()), "n"(kLanes)
               : "memory");
  return value;
}

}  // namespace bsgemm::cuda::sm90
