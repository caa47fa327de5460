// The ring of stages that a CTA's warps fill together by cp.async, and then all read.
#pragma once

#include <cstdint>
#include <limits>

#include "cuda/parts/sm80/operands.h"
#include "cuda/ptx/sm80/memory.cuh"

namespace bsgemm::cuda::sm80 {

/// It runs on from one work item into the next, so an item's first loads overlap the epilogue of the one before.
///
/// A *loader* goes through the steps in runs, of which `loader.steps` are left. `loader.open()` starts its next run,
/// and so keeps that work out of the main loop. Its last run is kEndless, and reads nothing.
class Ring {
 public:
  static constexpr int kEndless = std::numeric_limits<int>::max();

  /// `stages` is what sm80_stages() gives. Two will do only where steps are long.
  __device__ Ring(uint32_t memory, uint32_t stages, uint32_t stage_bytes)
      : memory_(memory), stages_(stages), stage_bytes_(stage_bytes), free_(memory) {}
  __device__ ~Ring() { cp_async_wait_all(); }
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;

  /// Calls `body(count)` for counts that add up to `steps`, and that the loader has without opening a run.
  template <typename Loader, typename Body>
  __device__ __forceinline__ static void for_each_run(int steps, Loader& loader, Body body) {
#pragma unroll 1
    while (steps > 0) {
      if (loader.steps == 0) loader.open();
      const int count = min(steps, loader.steps);
      body(count);
      steps -= count;
      loader.steps -= count;
    }
  }

  /// `fetch(stage)` starts the copies of the loader's next step.
  template <typename Loader, typename Fetch>
  __device__ __forceinline__ void fill(Loader& loader, Fetch fetch) {
    for_each_run(static_cast<int>(stages_) - 1, loader, [&](int count) {
#pragma unroll 1
      for (; count > 0; count--, free_ += stage_bytes_) refill(fetch);
    });
  }

  /// Waits for the oldest step, and returns its stage. The one before it is then free, until advance().
  [[nodiscard]] __device__ __forceinline__ uint32_t acquire() const {
    static_assert(schedule::kMostSm80Stages == 5);
    if (stages_ < 5) {
      if (stages_ < 4) {
        if (stages_ < 3) cp_async_wait<0>();
        cp_async_wait<1>();
      }
      cp_async_wait<2>();
    }
    cp_async_wait<3>();
    __syncthreads();
    return full();
  }
  template <typename Fetch>
  __device__ __forceinline__ void refill(Fetch fetch) const {
    fetch(free_);
    cp_async_commit();
  }
  __device__ void advance() { free_ = full(); }

  /// Takes `count` steps of kSlices each, which is even. `load(stage, slice)` brings a slice into the registers
  /// numbered slice % 2, and `multiply(registers)` follows a slice later, so the tensor cores have work at the barrier.
  /// The first multiply has no load before it, and must add nothing.
  template <int kSlices, typename Fetch, typename Load, typename Multiply>
  __device__ __forceinline__ void run(int count, Fetch fetch, Load load, Multiply multiply) {
#pragma unroll 1
    do {
      const uint32_t stage = acquire();
#pragma unroll
      for (int slice = 0; slice < kSlices; slice++) {
        load(stage, slice);
        if (slice == 0) refill(fetch);
        multiply((slice + 1) % 2);
      }
      advance();
    } while (--count > 0);
    multiply(1);
  }

 private:
  [[nodiscard]] __device__ uint32_t full() const {
    const uint32_t next = free_ + stage_bytes_;
    return next == memory_ + stages_ * stage_bytes_ ? memory_ : next;
  }

  uint32_t memory_, stages_, stage_bytes_, free_;
};

}  // namespace bsgemm::cuda::sm80
