// For a cluster whose CTAs each have a pipeline of their own.
#pragma once

#include <cstdint>

namespace bsgemm::cuda::sm90 {

/// How far a place in this rank's shared memory lies after the same one in rank 0's, in the cluster's window.
__device__ __forceinline__ uint32_t offset_of_rank(uint32_t rank, uint32_t address) {
  uint32_t in_rank = 0, in_first = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(in_rank) : "r"(address), "r"(rank));
  asm("mapa.shared::cluster.u32 %0, %1, 0;" : "=r"(in_first) : "r"(address));
  return in_rank - in_first;
}

}  // namespace bsgemm::cuda::sm90
