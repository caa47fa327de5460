// What the panel kernel's loading and multiplying warps agree on: shared memory, and the order of tiles and steps.
#pragma once

#include <cstdint>

#include "cuda/hopper/barrier.cuh"
#include "cuda/hopper/copy.cuh"
#include "cuda/hopper/panel_params.h"

namespace bsgemm::cuda::hopper {

using schedule::kChunkBytes;
using schedule::kPanelWarpgroups;
using schedule::kStepsInFlight;
using schedule::kStripRows;
namespace visit = schedule::visit;

inline constexpr uint32_t kPanelSharedBytes = 227 * 1024;

/// A list of visits, as a loading warp hands it on: ready for use, since every instruction between two multiplies
/// counts. Each word serves two visits.
struct ReadyList {
  uint2 inputs;  ///< The activations' addresses, in units of 16 bytes. A strip's columns share these.
  uint2 visits;  ///< With their cells' offsets counted from the start of the ring.
};

/// A CTA's steps are numbered through all of its tiles; a step's number is its *turn*.
template <int kSide>
struct PanelMemory {
  static constexpr int kLists = kPanelWarpgroups * schedule::lists_per_strip(kSide);
  static constexpr int kInputLists = kPanelWarpgroups * schedule::lists_per_column(kSide);
  static constexpr uint32_t kStepListBytes = (kLists + kInputLists) * sizeof(uint2);
  static constexpr uint32_t kBarriersAt = schedule::kPanelRingBytes + kStepsInFlight * kStepListBytes;
  static constexpr int kBarriers = 2 * kStepsInFlight + kPanelWarpgroups;
  static_assert(kBarriersAt + 8 * kBarriers <= kPanelSharedBytes);

  uint32_t ring;

  __device__ static uint32_t parity(uint32_t turn) { return turn / kStepsInFlight % 2; }
  __device__ static uint32_t barrier_offset(uint32_t turn) { return turn % kStepsInFlight * 8; }
  [[nodiscard]] __device__ Barrier barrier(uint32_t index) const { return {ring + kBarriersAt + 8 * index}; }
  [[nodiscard]] __device__ Barrier full(uint32_t turn) const { return barrier(turn % kStepsInFlight); }
  /// Ends a phase when every multiplying warp of the cluster, and each of their lanes in this CTA, is past the step.
  [[nodiscard]] __device__ Barrier done(uint32_t turn) const { return barrier(kStepsInFlight + turn % kStepsInFlight); }
  [[nodiscard]] __device__ Barrier addend(int warpgroup) const { return barrier(2 * kStepsInFlight + warpgroup); }
  [[nodiscard]] __device__ uint32_t visits(uint32_t turn, uint32_t list) const {
    return ring + schedule::kPanelRingBytes + turn % kStepsInFlight * kStepListBytes + list * 8;
  }
  [[nodiscard]] __device__ uint32_t inputs(uint32_t turn, uint32_t warpgroup, uint32_t list) const {
    return visits(turn, kLists + warpgroup * schedule::lists_per_column(kSide) + list);
  }
  /// The address of a step that loads nothing, once it is free. Its empty visits count from there, as any others do.
  [[nodiscard]] __device__ uint32_t await_room(uint32_t turn) const {
    full(turn).wait(parity(turn));
    return ring + (uniform(load_shared(visits(turn, 0))) & visit::kCell) * 16;
  }
};

__device__ __forceinline__ int active_warpgroups(const PanelParams& params) {
  return params.row_groups * params.strips;
}
__device__ __forceinline__ int strip_of(const PanelParams& params, int warpgroup) {
  return warpgroup >> (params.row_groups - 1);
}
__device__ __forceinline__ int row_group_of(const PanelParams& params, int warpgroup) {
  return warpgroup & (params.row_groups - 1);
}
BSGEMM_PORTABLE int cluster_ctas(const PanelParams& params) { return params.ranks * params.row_ranks; }

/// The lower of a pair that shares its weights may lie wholly outside the output.
struct PanelTile {
  int32_t entry, first_row;
  int32_t steps;
  int32_t field;  ///< Of its head.
};

/// Calls `body(tile)` for each of this CTA's tiles, with the member of its head that `field(head)` refers to. The lanes
/// look up kAtOnce tiles side by side: 32, which spares the tensor cores a wait between tiles, or to save registers, 1.
template <int kAtOnce, typename Field, typename Body>
__device__ __forceinline__ void for_each_tile(const PanelParams& params, Field field, Body body) {
  const auto cta = static_cast<int32_t>(blockIdx.x);
#pragma unroll 1
  for (uint32_t round = 0;; round += kAtOnce) {
    const schedule::PanelTile dealt =
        params.order.tile(cta >> (cluster_ctas(params) - 1), round + (kAtOnce > 1 ? current_lane() : 0));
    const int count = kAtOnce > 1 ? __popc(lanes_where(dealt.team >= 0)) : static_cast<int>(dealt.team >= 0);
    const schedule::PanelHead& head = params.heads[max(dealt.team, 0) * params.ranks + (cta & (params.ranks - 1))];
    const int32_t steps = __ldg(&head.steps), own_field = __ldg(&field(head));
#pragma unroll 1
    for (int i = 0; i < count; i++) {
      const int32_t in_batch = from_lane(dealt.row_tile, i);
      const int32_t row_tile = static_cast<int32_t>(params.row_tiles_per_entry.remainder(in_batch)) * params.row_ranks +
                               (cta & (params.row_ranks - 1));
      body(PanelTile{static_cast<int32_t>(params.row_tiles_per_entry.divide(in_batch)),
                     row_tile * params.row_groups * kStripRows, from_lane(steps, i), from_lane(own_field, i)});
    }
    if (count < kAtOnce) return;
  }
}

}  // namespace bsgemm::cuda::hopper
