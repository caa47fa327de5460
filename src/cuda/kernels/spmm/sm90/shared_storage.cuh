// What the SpMM kernel's producer and consumer warps agree on: shared memory, and the order of tiles and steps.
#pragma once

#include <cstdint>

#include "cuda/kernels/spmm/schedule/tables.h"
#include "cuda/kernels/spmm/sm90/params.h"
#include "cuda/parts/sm90/pipeline.cuh"
#include "cuda/ptx/sm80/warp.cuh"
#include "cuda/ptx/sm90/tma.cuh"

namespace bsgemm::cuda::sm90 {

using schedule::kChunkBytes;
using schedule::kSpmmWarpgroups;
using schedule::kStepsInFlight;
using schedule::kStripRows;
namespace mma_op = schedule::mma_op;

/// A SubblockFormat, as constants that device code can use.
template <int kSubblockSide, int kDepth = kSubblockSide, int kWeightBytes = 2, int kInputBytes = 2>
struct FixedFormat {
  static constexpr schedule::SubblockFormat kValue{kSubblockSide, kDepth, kWeightBytes, kInputBytes};
  static constexpr int kSide = kSubblockSide, kSlices = kValue.slices(), kMostSubblocks = kValue.most_step_subblocks();
  static constexpr uint32_t kLineBytes = kValue.line_bytes(), kBytes = kValue.bytes(), kRoom = kValue.room();
  static constexpr int kColumnLists = kValue.lists_per_column(), kStripLists = kValue.lists_per_strip();
};

/// A list of MMA ops, as a producer warp hands it on: ready for use, since every instruction between two multiplies
/// counts. Each word serves two MMA ops.
struct ReadyList {
  uint2 inputs;   ///< The activations' addresses, in units of 16 bytes. A strip's columns share these.
  uint2 mma_ops;  ///< With their subblocks' offsets counted from the start of the ring.
};

/// `iter` numbers a CTA's k-steps through all of its tiles.
template <typename Format>
struct SharedStorage {
  static constexpr int kLists = kSpmmWarpgroups * Format::kStripLists;
  static constexpr int kInputLists = kSpmmWarpgroups * Format::kColumnLists;
  static constexpr uint32_t kStepListBytes = (kLists + kInputLists) * sizeof(uint2);
  static constexpr uint32_t kBarriersAt = schedule::kSpmmRingBytes + kStepsInFlight * kStepListBytes;
  static constexpr int kBarriers = 2 * kStepsInFlight + kSpmmWarpgroups;
  static_assert(kBarriersAt + 8 * kBarriers <= kSpmmSharedBytes);

  uint32_t ring;

  __device__ static uint32_t parity(uint32_t iter) { return iter / kStepsInFlight % 2; }
  __device__ static uint32_t barrier_offset(uint32_t iter) { return iter % kStepsInFlight * 8; }
  [[nodiscard]] __device__ Mbarrier barrier(uint32_t index) const { return {ring + kBarriersAt + 8 * index}; }
  [[nodiscard]] __device__ Mbarrier full(uint32_t iter) const { return barrier(iter % kStepsInFlight); }
  /// Ends a phase when every consumer warp of the cluster, and each of their lanes in this CTA, is past the step.
  [[nodiscard]] __device__ Mbarrier done(uint32_t iter) const {
    return barrier(kStepsInFlight + iter % kStepsInFlight);
  }
  [[nodiscard]] __device__ Mbarrier addend(int warpgroup) const { return barrier(2 * kStepsInFlight + warpgroup); }
  [[nodiscard]] __device__ uint32_t mma_ops(uint32_t iter, uint32_t list) const {
    return ring + schedule::kSpmmRingBytes + iter % kStepsInFlight * kStepListBytes + list * 8;
  }
  [[nodiscard]] __device__ uint32_t inputs(uint32_t iter, uint32_t warpgroup, uint32_t list) const {
    return mma_ops(iter, kLists + warpgroup * Format::kColumnLists + list);
  }
  /// The address of a step that loads nothing, once it is free. Its empty MMA ops count from there, as any others do.
  [[nodiscard]] __device__ uint32_t await_room(uint32_t iter) const {
    full(iter).wait(parity(iter));
    return ring + (warp_uniform(load_shared(mma_ops(iter, 0))) & mma_op::kSubblock) * 16;
  }
};

/// Gives each step its room in the ring, of which stages of fixed size would leave a quarter unused. Every producer
/// warp of a cluster keeps a copy, so none has to ask another.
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

  /// The last `iter` that must be over before the latest step may be loaded.
  [[nodiscard]] __device__ uint32_t blocking_iter() const {
    const uint32_t blocking = ballot(end_ - start_ > kLap) & ((1U << kStepsInFlight) - 1);
    return iters_ - 1 - kStepsInFlight + __popc(blocking);
  }

 private:
  static constexpr uint32_t kLap = 1 << 18;  ///< A position is its lap times this, plus its offset.

  uint32_t iters_ = 0, end_ = 0;
  uint32_t start_ = 0U - 2 * kLap;  ///< Of one of the latest steps, in each of the first lanes.
};

__device__ __forceinline__ int active_warpgroups(const SpmmParams& params) { return params.row_groups * params.strips; }
__device__ __forceinline__ int strip_of(const SpmmParams& params, int warpgroup) {
  return warpgroup >> (params.row_groups - 1);
}
__device__ __forceinline__ int row_group_of(const SpmmParams& params, int warpgroup) {
  return warpgroup & (params.row_groups - 1);
}

/// The lower of a pair that shares its weights may lie wholly outside the output.
struct OutputTile {
  int32_t entry, first_row;
  int32_t steps;
  int32_t fields[2];  ///< Of its head.
};

/// Calls `body(tile)` for each of this CTA's tiles, with the members of its head that each `field(head)` refers to. The
/// lanes look up kAtOnce tiles side by side: 32, which spares the tensor cores a wait between tiles, or to save
/// registers, 1.
template <int kAtOnce, typename Body, typename... Field>
__device__ __forceinline__ void for_each_tile(const SpmmParams& params, Body body, Field... field) {
  const auto cta = static_cast<int32_t>(blockIdx.x);
#pragma unroll 1
  for (uint32_t round = 0;; round += kAtOnce) {
    const schedule::WorkTile dealt =
        params.scheduler.tile(cta >> (cluster_ctas(params) - 1), round + (kAtOnce > 1 ? current_lane() : 0));
    const int count = kAtOnce > 1 ? __popc(ballot(dealt.col_tile >= 0)) : static_cast<int>(dealt.col_tile >= 0);
    const schedule::TileHead& head = params.heads[max(dealt.col_tile, 0) * params.ranks + (cta & (params.ranks - 1))];
    const int32_t steps = __ldg(&head.steps), fields[] = {__ldg(&field(head))...};
#pragma unroll 1
    for (int i = 0; i < count; i++) {
      const int32_t in_batch = shuffle(dealt.row_tile, i);
      const int32_t row_tile = static_cast<int32_t>(params.row_tiles_per_entry.remainder(in_batch)) * params.row_ranks +
                               (cta & (params.row_ranks - 1));
      OutputTile tile{static_cast<int32_t>(params.row_tiles_per_entry.divide(in_batch)),
                      row_tile * params.row_groups * kStripRows, shuffle(steps, i)};
#pragma unroll
      for (size_t j = 0; j < sizeof...(Field); j++) tile.fields[j] = shuffle(fields[j], i);
      body(tile);
      if (kAtOnce == 1) break;  // So that the compiler keeps nothing for another.
    }
    if (count < kAtOnce) return;
  }
}

}  // namespace bsgemm::cuda::sm90
