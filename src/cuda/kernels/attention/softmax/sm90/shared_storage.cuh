// The shared memory of an attention kernel, and the barriers that guard it.
#pragma once

#include <cstdint>

#include "cuda/kernels/attention/softmax/sm90/params.h"
#include "cuda/parts/fragment.cuh"
#include "cuda/parts/sm90/pipeline.cuh"
#include "cuda/parts/sm90/warp_roles.cuh"
#include "cuda/ptx/sm80/memory.cuh"

namespace bsgemm::cuda::sm90 {

/// A ring whose stages are each for one warpgroup or for both. A warpgroup that skips stages cannot tell a barrier's
/// phase from the lap, so each stage has a full barrier for each Owner, all of whose phases its waiters see.
template <uint32_t kStageCount, uint32_t kStageBytes, uint32_t kLoadingLanes, uint32_t kArrivingLanes>
struct OwnedRing {
  static constexpr uint32_t kStages = kStageCount, kBytes = kStages * kStageBytes, kBarrierBytes = kStages * 32;

  uint32_t memory, barriers;

  [[nodiscard]] __device__ uint32_t data(uint32_t stage) const { return memory + stage * kStageBytes; }
  [[nodiscard]] __device__ Mbarrier full(uint32_t stage, uint32_t owner) const {
    return {barriers + stage * 32 + owner * 8};
  }
  /// It counts every consumer warp, so those of a sole owner arrive twice.
  [[nodiscard]] __device__ Mbarrier empty(uint32_t stage) const { return full(stage, 3); }
  __device__ void release(uint32_t stage, uint32_t arrivals) const {
    if constexpr (kArrivingLanes == 1) {
      empty(stage).arrive_for_warp(arrivals);
    } else {
      empty(stage).template arrive_from_lanes<kArrivingLanes>(arrivals);
    }
  }

  /// Called by one warp.
  __device__ void init() const {
    static_assert(kStages <= 8);
    const uint32_t lane = lane_index();
    if (lane < 4 * kStages)
      full(lane / 4, lane % 4).init(lane % 4 == 3 ? kAttentionRowGroups * kArrivingLanes : kLoadingLanes);
  }
};

/// An operand lies as [64 features][row][128 bytes], so that one wgmma can span all of its rows.
template <AttentionShape kShape>
struct AttentionStorage {
  static constexpr uint32_t kPitch = 128, kBoxes = kShape.width / 64;
  static constexpr uint32_t kStepFragments = kShape.step_cols() / kFragmentSide;
  static constexpr uint32_t kRowBoxBytes = 64 * kPitch, kRowOperandBytes = kBoxes * kRowBoxBytes;
  static constexpr uint32_t kColBoxBytes = kShape.step_cols() * kPitch, kColOperandBytes = kBoxes * kColBoxBytes;
  static constexpr uint32_t kRowOperands = kShape.row_operands(), kRowsBytes = kRowOperands * kRowOperandBytes;
  static constexpr uint32_t kStatisticsBytes = kShape.transposed() ? kStepFragments * sizeof(QueryStatistics) : 0;
  static constexpr uint32_t kItems = 4, kLoaderWarps = 3;

  /// Each lane that writes or reads fragment() or statistics() arrives, since racecheck orders its accesses only by its
  /// own arrival.
  static constexpr uint32_t kStatisticsLanes = kStatisticsBytes > 0 ? 32 : 1;
  template <int kOperand>
  using Ring = OwnedRing<ring_stages(kShape, kOperand), kColOperandBytes, kStepFragments,
                         kOperand == 0 ? kStepFragments : kStatisticsLanes>;

  static constexpr bool kTransposed = kShape.transposed(), kAddsDq = kShape.adds_dq();
  static constexpr uint32_t kGradientsAt = 2 * kRowsBytes, kGradientsBytes = kAddsDq ? 2 * kRowBoxBytes : 0;
  static constexpr uint32_t kRingsAt = kGradientsAt + 2 * kGradientsBytes;
  static constexpr uint32_t kStatisticsAt = kRingsAt + Ring<0>::kBytes + Ring<1>::kBytes;
  static constexpr uint32_t kItemsAt = kStatisticsAt + Ring<1>::kStages * kStatisticsBytes;
  static constexpr uint32_t kFragmentsAt = kItemsAt + kItems * sizeof(Tile);
  static constexpr uint32_t kRingBarriersAt = kFragmentsAt + Ring<0>::kStages * kStepFragments * sizeof(uint2);
  static constexpr uint32_t kItemBarriersAt = kRingBarriersAt + Ring<0>::kBarrierBytes + Ring<1>::kBarrierBytes;
  static constexpr uint32_t kRowBarriersAt = kItemBarriersAt + 16 * kItems;
  static constexpr uint32_t kGradientBarriersAt = kRowBarriersAt + 16 * 2;
  static constexpr uint32_t kItemWantedAt = kGradientBarriersAt + 16 * 2;
  static constexpr uint32_t kBytes = kItemWantedAt + 3 * 8;
  static_assert(kBytes <= 227 * 1024);

  uint32_t base;

  template <int kOperand>
  [[nodiscard]] __device__ Ring<kOperand> ring() const {
    return {base + kRingsAt + kOperand * Ring<0>::kBytes, base + kRingBarriersAt + kOperand * Ring<0>::kBarrierBytes};
  }
  /// With a stage of the first ring: a fragment's first column; and its head, over a bit for each row group that sees
  /// it.
  [[nodiscard]] __device__ uint32_t fragment(uint32_t stage, uint32_t index) const {
    return base + kFragmentsAt + (stage * kStepFragments + index) * sizeof(uint2);
  }
  /// Lane i gets fragment i, and later lanes zeros.
  [[nodiscard]] __device__ uint2 load_fragments(uint32_t stage) const {
    return load_shared_pair_in_lanes<kStepFragments>(fragment(stage, lane_index()));
  }
  /// With a stage of the second ring.
  [[nodiscard]] __device__ uint32_t statistics(uint32_t stage, uint32_t fragment) const {
    return base + kStatisticsAt + stage * kStatisticsBytes + fragment * sizeof(QueryStatistics);
  }
  /// A stage for each warpgroup.
  [[nodiscard]] __device__ Pipeline rows() const { return {base, base + kRowBarriersAt, 2, kRowsBytes}; }
  /// A step's dS, as [key][query], which the warpgroups trade in order to add to dq.
  [[nodiscard]] __device__ Pipeline score_gradients() const {
    return {base + kGradientsAt, base + kGradientBarriersAt, 2, kGradientsBytes};
  }
  [[nodiscard]] __device__ Pipeline items() const {
    return {base + kItemsAt, base + kItemBarriersAt, kItems, sizeof(Tile)};
  }
  [[nodiscard]] __device__ Mbarrier item_wanted() const { return {base + kItemWantedAt}; }
  /// For a loader to wait for its own loads.
  [[nodiscard]] __device__ Mbarrier loaded(uint32_t operand) const { return {base + kItemWantedAt + 8 + 8 * operand}; }

  /// Called by the whole CTA, before fence_barrier_init().
  __device__ void init() const {
    rows().init(1, kAddsDq ? kAttentionRowGroups : kAttentionRowGroups / 2);
    if constexpr (kAddsDq) score_gradients().init(kAttentionRowGroups, kAttentionRowGroups);
    items().init(1, 32 * (kAttentionRowGroups + kLoaderWarps));
    if (warp_index() == 8) ring<0>().init();
    if (warp_index() == 9) ring<1>().init();
    if (warp_index() == 10 && lane_index() < 2) loaded(lane_index()).init(kStepFragments);
    if (warp_index() == 11 && lane_index() == 0) item_wanted().init(1);
  }

  /// Calls `body(tile)` for each of the CTA's work items: tiles whose spans are those of one split.
  template <typename Body>
  __device__ __forceinline__ void for_each_item(Body body) const {
#pragma unroll 1
    for (Pipeline queue = items();; queue.advance()) {
      queue.consumer_wait();
      const Tile& tile = *shared_pointer<Tile>(queue.data());
      if (warp_uniform(int{tile.splits}) == 0) return;
      body(tile);
      queue.empty().arrive();
    }
  }
};

/// The order of an item's steps in the rings: the shared ones, and then the two warpgroups' own in turn.
struct StepOrder {
  uint32_t own[2], shared;

  __device__ StepOrder(const attention::Tiling& tiling, const Tile& tile) {
    own[0] = warp_uniform(tiling.steps_in(tile.spans[attention::kFirstHalf]));
    own[1] = warp_uniform(tiling.steps_in(tile.spans[attention::kSecondHalf]));
    shared = warp_uniform(tiling.steps_in(tile.spans[attention::kBothHalves]));
  }

  [[nodiscard]] __device__ uint32_t total() const { return shared + own[0] + own[1]; }

  struct Place {
    uint32_t owner, step;  ///< The step counts from the start of its owner's span.
  };
  [[nodiscard]] __device__ Place at(uint32_t position) const {
    if (position < shared) return {attention::kBothHalves, position};
    const uint32_t later = position - shared, pairs = min(own[0], own[1]);
    if (later < 2 * pairs) return {later % 2, later / 2};
    return {own[0] > own[1] ? 0U : 1U, later - pairs};
  }
};

}  // namespace bsgemm::cuda::sm90
