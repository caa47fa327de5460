// A ring that one warp for each tensor core fills, and four for each read.
//
// A warp issues an instruction only every five clocks or so. Where a pattern has to be followed, both the loading and
// the multiplying are mostly such instructions, and they need warps of their own to overlap. Each stage has an mbarrier
// that says when it is full, and a named barrier that says when it is free. So the producers never wait for their
// copies, and a consumer with little to do in one step goes on to the next.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/ptx/sm80/barrier.cuh"
#include "cuda/ptx/sm80/memory.cuh"
#include "cuda/schedule/sm80_stages.h"

namespace bsgemm::cuda::sm80 {

inline constexpr int kConsumerWarps = 16, kProducerThreads = 128;
inline constexpr int kRoleThreads = 32 * kConsumerWarps + kProducerThreads;

/// The consumers are the first warps.
__device__ __forceinline__ uint32_t producer_thread() { return threadIdx.x % kProducerThreads; }

class ProducerRing {
 public:
  /// The CTA's shared memory, with the mbarriers after the stages.
  static size_t bytes(uint32_t stages, uint32_t stage_bytes) {
    return size_t{stages} * stage_bytes + schedule::kSm80BarrierBytes;
  }

  /// By the whole CTA. `stages` is what sm80_stages() gives.
  __device__ ProducerRing(uint32_t stages, uint32_t stage_bytes)
      : stages_(stages), stage_bytes_(stage_bytes), barriers_(shared_base() + stages * stage_bytes) {
    if (threadIdx.x < stages) full(threadIdx.x).init(kProducerThreads);
    __syncthreads();
  }

  /// The producers' whole part, which runs on from one work item into the next. The loader has opened its first run of
  /// `loader.steps`, and `loader.open()` starts the next, which is empty only at the end. `fetch(address)` starts the
  /// copies of one, and writes in no other way.
  template <typename Loader, typename Fetch>
  __device__ __forceinline__ void produce(Loader& loader, Fetch fetch) {
    const uint32_t memory = shared_base();
    const auto wait_until_free = [&] {
      if (round() > 0) named_barrier_sync<kRoleThreads>(free_barrier());
    };
#pragma unroll 1
    for (; loader.steps > 0; advance()) {
      wait_until_free();
      fetch(memory + stage() * stage_bytes_);
      full(stage()).arrive_after_cp_async();
      if (--loader.steps == 0) loader.open();
    }
#pragma unroll 1
    for (uint32_t left = stages_; left > 0; left--, advance()) wait_until_free();
  }

  /// The consumers' part in a run of steps, which is not empty. `multiply(stage)` reads a full stage, which is
  /// given as an offset from shared_base().
  template <typename Multiply>
  __device__ __forceinline__ void consume(int steps, Multiply multiply) {
    const uint32_t ahead = stage() + steps, end = warp_uniform((round() + ahead / stages_) * kRound + ahead % stages_);
#pragma unroll 1
    do {
      full(stage()).wait(round() % 2);
      multiply(stage() * stage_bytes_);
      named_barrier_arrive<kRoleThreads>(free_barrier());
      advance();
    } while (position_ != end);
  }

 private:
  [[nodiscard]] __device__ Mbarrier full(uint32_t index) const { return {barriers_ + 8 * index}; }
  [[nodiscard]] __device__ uint32_t free_barrier() const { return 1 + stage(); }
  [[nodiscard]] __device__ uint32_t stage() const { return position_ % kRound; }
  [[nodiscard]] __device__ uint32_t round() const { return position_ / kRound; }
  __device__ void advance() { position_ += stage() + 1 < stages_ ? 1 : kRound - stage(); }

  static constexpr uint32_t kRound = 8;

  uint32_t stages_, stage_bytes_, barriers_;
  uint32_t position_ = 0;  ///< The consumers have only one register for all that changes from step to step.
};

}  // namespace bsgemm::cuda::sm80
