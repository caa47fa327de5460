// The ring of stages that producer warps fill and consumer warps drain.
#pragma once

#include <cstdint>

#include "cuda/parts/fragment.cuh"
#include "cuda/parts/static_switch.cuh"
#include "cuda/ptx/sm80/memory.cuh"
#include "cuda/ptx/sm90/barrier.cuh"

namespace bsgemm::cuda::sm90 {

/// One warp's position in a ring of stages.
struct Pipeline {
  static constexpr int kMostStages = 16;
  static constexpr int kBarrierBytes = 2 * 8 * kMostStages;

  uint32_t memory, barriers;
  uint32_t stages, stage_bytes;
  uint32_t stage = 0, parity = 0;

  [[nodiscard]] __device__ uint32_t data() const { return memory + stage * stage_bytes; }
  [[nodiscard]] __device__ uint32_t barrier_offset() const { return stage * 16; }
  [[nodiscard]] __device__ Mbarrier full() const { return {barriers + barrier_offset()}; }
  [[nodiscard]] __device__ Mbarrier first_empty() const { return {barriers + 8}; }
  [[nodiscard]] __device__ Mbarrier empty() const { return {first_empty().address + barrier_offset()}; }

  /// Called by the whole CTA, before fence_barrier_init().
  __device__ void init(uint32_t producer_arrivals, uint32_t consumer_warps) const {
    // A warp initialises its lanes' barriers one after another, so the warps share them out.
    const uint32_t index = lane_index() * (blockDim.x / 32) + threadIdx.x / 32;
    if (index < 2 * stages) Mbarrier{barriers + index * 8}.init(index % 2 == 0 ? producer_arrivals : consumer_warps);
  }
  __device__ void producer_acquire() const { empty().wait(parity ^ 1); }
  __device__ void consumer_wait() const { full().wait(parity); }
  __device__ void advance() {
    if (++stage == stages) {
      stage = 0;
      parity ^= 1;
    }
  }
  /// For a producer warp that has no more to load: see ClusterMbarrier.
  __device__ void producer_tail() {
#pragma unroll 1
    for (uint32_t i = 0; i < stages; i++, advance()) producer_acquire();
  }
  /// Hands the stage back on behalf of this warp, and moves on.
  __device__ void consumer_release() {
    empty().arrive_for_warp();
    advance();
  }
  /// The same in every CTA of the cluster, where `arrival` starts at first_empty().
  __device__ void consumer_release(const ClusterMbarrier& arrival) {
    arrival.arrive(barrier_offset());
    advance();
  }
};

}  // namespace bsgemm::cuda::sm90
