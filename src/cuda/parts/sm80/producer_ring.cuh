// A ring that one warp for each tensor core fills, and four for each read.
//
// A warp issues an instruction only every five clocks or so. Where a pattern has to be followed, both the loading and
// the multiplying are mostly such instructions, and they need warps of their own to overlap. All meet at one barrier a
// step, after which the step's stage is full and the one before it is free.
#pragma once

#include <cstdint>

#include "cuda/parts/sm80/ring.cuh"
#include "cuda/ptx/sm80/barrier.cuh"

namespace bsgemm::cuda::sm80 {

inline constexpr int kConsumerWarps = 16, kProducerThreads = 128;
inline constexpr int kRoleThreads = 32 * kConsumerWarps + kProducerThreads;

/// The consumers are the first warps.
__device__ __forceinline__ uint32_t producer_thread() { return threadIdx.x % kProducerThreads; }

/// Stages are given as offsets from shared_base(), so that they take no register of a thread's own.
class ProducerRing {
 public:
  /// `stages` is what sm80_stages() gives.
  __device__ ProducerRing(uint32_t stages, uint32_t stage_bytes) : stages_(stages), stage_bytes_(stage_bytes) {}

  /// The producers' whole part, which runs on from one work item into the next. The loader has opened its first run of
  /// `loader.steps`, and `loader.open()` starts the next, which is empty only at the end. `fetch(address)` starts the
  /// copies of one.
  template <typename Loader, typename Fetch>
  __device__ __forceinline__ void produce(Loader& loader, Fetch fetch) {
    const uint32_t memory = shared_base();
    uint32_t fetched = 0;  // And not yet handed over.
#pragma unroll 1
    for (uint32_t lead = stages_ - 1;; advance()) {
      if (lead > 0) {
        lead--;
      } else if (fetched-- > 0) {
        wait_for_oldest(stages_);
        roles_barrier_sync<kRoleThreads>();
      } else {
        return;
      }
      if (loader.steps > 0) {
        fetch(memory + next_);
        fetched++;
      }
      cp_async_commit();
      if (--loader.steps == 0) loader.open();
    }
  }

  /// For the consumers: gives up the last stage, and returns the next once it is full.
  [[nodiscard]] __device__ __forceinline__ uint32_t acquire() {
    roles_barrier_sync<kRoleThreads>();
    const uint32_t stage = next_;
    advance();
    return stage;
  }

 private:
  __device__ void advance() {
    next_ += stage_bytes_;
    if (next_ == stages_ * stage_bytes_) next_ = 0;
  }

  uint32_t stages_, stage_bytes_, next_ = 0;
};

}  // namespace bsgemm::cuda::sm80
