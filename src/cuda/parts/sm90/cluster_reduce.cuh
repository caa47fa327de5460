// A sum that is split among the CTAs of a cluster. Its parts meet in shared memory, and so need no workspace.
#pragma once

#include <cstdint>

#include "cuda/parts/sm90/pipeline.cuh"
#include "cuda/parts/split_k.cuh"
#include "cuda/schedule/fast_divmod.h"

namespace bsgemm::cuda::sm90 {

/// Eight warps in each CTA hold kFragments each, and the CTAs take turns to own a warp's total. A cluster has 2, 3, 4
/// or 8 of them, so that `inbox` needs room for eight warps' sums at most. Every warp that has not exited must call
/// this, once. Returns whether this one now has its total.
template <int kFragments>
__device__ __forceinline__ bool add_across_cluster(uint32_t inbox, const schedule::FastDivmod& ranks, int warp,
                                                   float* acc) {
  const uint32_t rank = ranks.remainder(blockIdx.x), owner = ranks.remainder(warp), others = ranks.value() - 1;
  PartialSums* parts =
      static_cast<PartialSums*>(__cvta_shared_to_generic(inbox)) + size_t{ranks.divide(warp)} * others * kFragments;
  if (rank != owner) {
    PartialSums* to = map_shared_rank(owner, parts + size_t{rank < owner ? rank : rank - 1} * kFragments);
#pragma unroll
    for (int j = 0; j < kFragments; j++) to[j].store(acc + 8 * j);
  }
  cluster_sync();
  if (rank != owner) return false;
#pragma unroll 1
  for (uint32_t other = 0; other < others; other++, parts += kFragments) {
#pragma unroll
    for (int j = 0; j < kFragments; j++) {
      add_halves(parts[j].halves[0][lane_index()], parts[j].halves[1][lane_index()], acc + 8 * j);
    }
  }
  return true;
}

}  // namespace bsgemm::cuda::sm90
