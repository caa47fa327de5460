// The allocator of the panel kernel's ring. Steps of fixed size would leave a quarter of it unused.
#pragma once

#include <cstdint>

#include "cuda/warp.cuh"
#include "schedule/panel_tables.h"

namespace bsgemm::cuda::hopper {

using schedule::kStepsInFlight;

/// Gives each step its room in the ring. Every loading warp of a cluster keeps a copy, so none has to ask another.
class RingSpace {
 public:
  /// Returns the step's offset. A step never wraps round.
  __device__ uint32_t take(uint32_t bytes, uint32_t ring_bytes) {
    if (end_ % kLap + bytes > ring_bytes) end_ = (end_ | (kLap - 1)) + 1;
    if (lane_index() == turns_++ % kStepsInFlight) start_ = end_;
    end_ += bytes;
    return (end_ - bytes) % kLap;
  }

  [[nodiscard]] __device__ uint32_t turns() const { return turns_; }

  /// The last turn that must be over before the latest step may be loaded.
  [[nodiscard]] __device__ uint32_t turn_in_the_way() const {
    const uint32_t in_the_way = lanes_where(end_ - start_ > kLap) & ((1U << kStepsInFlight) - 1);
    return turns_ - 1 - kStepsInFlight + __popc(in_the_way);
  }

 private:
  static constexpr uint32_t kLap = 1 << 18;  ///< A position is its lap times this, plus its offset.

  uint32_t turns_ = 0, end_ = 0;
  uint32_t start_ = 0U - 2 * kLap;  ///< Of one of the latest steps, in each of the first lanes.
};

}  // namespace bsgemm::cuda::hopper
