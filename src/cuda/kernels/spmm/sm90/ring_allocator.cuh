// The allocator of the SpMM kernel's ring. Steps of fixed size would leave a quarter of it unused.
#pragma once

#include <cstdint>

#include "cuda/kernels/spmm/schedule/tables.h"
#include "cuda/ptx/sm80/warp.cuh"

namespace bsgemm::cuda::sm90 {

using schedule::kStepsInFlight;

/// Gives each step its room in the ring. Every producer warp of a cluster keeps a copy, so none has to ask another.
class RingAllocator {
 public:
  /// Returns the step's offset. A step never wraps round.
  __device__ uint32_t take(uint32_t bytes, uint32_t ring_bytes) {
    if (end_ % kLap + bytes > ring_bytes) end_ = (end_ | (kLap - 1)) + 1;
    if (lane_index() == iters_++ % kStepsInFlight) start_ = end_;
    end_ += bytes;
    return (end_ - bytes) % kLap;
  }

  [[nodiscard]] __device__ uint32_t iters() const { return iters_; }

  /// The last turn that must be over before the latest step may be loaded.
  [[nodiscard]] __device__ uint32_t blocking_iter() const {
    const uint32_t blocking = ballot(end_ - start_ > kLap) & ((1U << kStepsInFlight) - 1);
    return iters_ - 1 - kStepsInFlight + __popc(blocking);
  }

 private:
  static constexpr uint32_t kLap = 1 << 18;  ///< A position is its lap times this, plus its offset.

  uint32_t iters_ = 0, end_ = 0;
  uint32_t start_ = 0U - 2 * kLap;  ///< Of one of the latest steps, in each of the first lanes.
};

}  // namespace bsgemm::cuda::sm90
