// Adds up a sum that is split among the CTAs of a cluster, in shared memory and so with no workspace.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/parts/split_k.cuh"
#include "cuda/ptx/sm80/memory.cuh"
#include "cuda/ptx/sm90/barrier.cuh"
#include "cuda/schedule/fast_divmod.h"

namespace bsgemm::cuda::sm90 {

/// Each warp has `count` of kFragments, as many as its namesake in every CTA, and the CTAs take turns to own a warp's
/// total. `inbox` needs room for kFragments from each other CTA, for each warp that a CTA owns. Every warp that has not
/// exited must call this, once. Returns whether this one now has its total.
template <int kFragments>
__device__ __forceinline__ bool add_across_cluster(uint32_t inbox, const schedule::FastDivmod& ranks, int warp,
                                                   float* acc, int count = kFragments) {
  const uint32_t rank = ranks.remainder(blockIdx.x), owner = ranks.remainder(warp), others = ranks.value() - 1;
  PartialSums* parts = shared_pointer<PartialSums>(inbox) + size_t{ranks.divide(warp)} * others * kFragments;
  if (rank != owner) {
    PartialSums* to = map_shared_rank(owner, parts + size_t{rank < owner ? rank : rank - 1} * kFragments);
#pragma unroll
    for (int j = 0; j < kFragments; j++) {
      if (j < count) to[j].store(acc + 8 * j);
    }
  }
  cluster_sync();
  if (rank != owner) return false;
#pragma unroll 1
  for (uint32_t other = 0; other < others; other++, parts += kFragments) {
#pragma unroll
    for (int j = 0; j < kFragments; j++) {
      if (j < count) add_halves(parts[j].halves[0][lane_index()], parts[j].halves[1][lane_index()], acc + 8 * j);
    }
  }
  return true;
}

}  // namespace bsgemm::cuda::sm90
