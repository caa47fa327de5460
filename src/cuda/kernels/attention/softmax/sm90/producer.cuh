// The producer warpgroup: a warp takes items from the work queue, two load the columns' operands, and one the rows'.
#pragma once

#include <cstdint>

#include "cuda/kernels/attention/softmax/sm90/shared_storage.cuh"
#include "cuda/ptx/sm90/tma.cuh"

namespace bsgemm::cuda::sm90 {

/// Of a box of 64 features.
__device__ __forceinline__ BoxCoordinates box_at(const HeadMap& operand, int32_t entry, int32_t head, int32_t row,
                                                 int box) {
  return {false, operand.map.batched, {row, 64 * box, operand.has_heads ? head : 0, entry}};
}

/// Loads one operand of each step's columns. Finding them takes a warp longer than a step lasts, so it finds those of a
/// batch of steps at once. A lane has one fragment of one step, and loads if a subblock starts there.
template <AttentionShape kShape, int kOperand>
class ColumnLoader {
 public:
  using Storage = AttentionStorage<kShape>;

  __device__ ColumnLoader(const AttentionParams& params, Storage storage)
      : params_(params), tiling_(params.tiling), storage_(storage) {}

  __device__ __forceinline__ void run() {
    storage_.for_each_item([&](const Tile& tile) BSGEMM_INLINED {
      const StepOrder order(tiling_, tile);
      ask_for_item(order.total() < kStepsToTakeItem);
#pragma unroll 1
      for (uint32_t position = 0; position < order.total();) {
        const Batch batch = find_batch(tile, order.at(position + lane_index() / kFragments));
#pragma unroll 1
        for (uint32_t lanes = kFirstStep; lanes != 0 && position < order.total(); lanes <<= kFragments, position++) {
          ask_for_item(position + kStepsToTakeItem == order.total());
          load_step(batch, lanes);
        }
      }
    });
  }

 private:
  static constexpr uint32_t kFragments = Storage::kStepFragments;
  static constexpr uint32_t kFirstStep = (1U << kFragments) - 1;  ///< Its lanes.
  /// An item is taken only when the loads of the one before are nearly all issued, so that an idle CTA can still get
  /// it.
  static constexpr uint32_t kStepsToTakeItem = kShape.pass == AttentionPass::kForward ? 3 : 5;
  static constexpr bool kLoadsStatistics = kOperand == 1 && Storage::kTransposed;
  /// An operand that the weights multiply must be finite even where they are 0. The other's scores are overwritten.
  static constexpr bool kMustBeFinite = kShape.pass != AttentionPass::kForward || kOperand == 1;

  /// What a lane knows of its fragment.
  struct Batch {
    attention::Tiling::ColPlace stored;  ///< A span's last step is padded, and a table may name no page.
    int32_t head, col;
    uint32_t row_groups, owner;
    int32_t cols_left;  ///< From the fragment's first to the last that is valid.
    bool loads;
    uint32_t absent, cut;  ///< The lanes whose fragments must be zeroed: wholly, or in part once they are loaded.

    [[nodiscard]] __device__ bool exists() const { return stored.page >= 0; }
    [[nodiscard]] __device__ uint32_t bytes() const {
      return (exists() ? Storage::kBoxes * kFragmentSide * Storage::kPitch : 0) +
             (kLoadsStatistics && cols_left > 0 ? sizeof(QueryStatistics) : 0);
    }
  };

  __device__ static uint32_t fragment() { return lane_index() % kFragments; }

  __device__ void ask_for_item(bool now) const {
    if (kOperand == 0 && now && lane_index() == 0) storage_.item_wanted().arrive();
  }

  /// A place past the item's last step has no fragments.
  __device__ __forceinline__ Batch find_batch(const Tile& tile, StepOrder::Place place) const {
    const Band::Span span = tile.spans[place.owner];
    // A subblock is a power of two.
    const int32_t in_step = current_lane() % kFragments * kFragmentSide, offset = in_step & (tiling_.subblock - 1);
    const int32_t entry = span.first + static_cast<int32_t>(place.step) * tiling_.step_subblocks +
                          (in_step >> (__ffs(tiling_.subblock) - 1));
    attention::Tiling::Subblock found{};
    attention::Tiling::ColPlace stored{-1, 0};
    if (entry < span.last) {
      found = tiling_.subblock_at(tile, entry, tiling_.first_col_head(tile));
      stored = tiling_.place_of(tile, found.col);
    }
    const int32_t cols = tiling_.band(tile.length).cols, col = found.col + offset;
    Batch batch{stored, found.head, col, found.row_groups, place.owner, stored.page >= 0 ? cols - col : 0};
    batch.loads = batch.exists() && offset == 0;
    if constexpr (kMustBeFinite) batch.absent = ballot(!batch.exists());
    // Past the tensor's end, TMA gives zeros. Past a length it gives whatever lies there.
    if constexpr (kMustBeFinite && !Storage::kTransposed)
      batch.cut = ballot(cols < tiling_.call.keys && batch.exists() && batch.cols_left < kFragmentSide);
    return batch;
  }

  __device__ __forceinline__ void load_step(const Batch& batch, uint32_t lanes) {
    const auto ring = storage_.template ring<kOperand>();
    const bool in_step = (lanes >> lane_index() & 1) != 0;
    const bool is_cut = (batch.cut & lanes) != 0;
    const Mbarrier full = ring.full(stage_, batch.owner), arrival = is_cut ? storage_.loaded(kOperand) : full;
    const uint32_t data = ring.data(stage_);

    ring.empty(stage_).wait(parity_);
    if (kOperand == 0 && in_step) {
      store_shared(storage_.fragment(stage_, fragment()),
                   make_uint2(batch.col, batch.exists() ? batch.head << kAttentionRowGroups | batch.row_groups : 0));
    }
    zero_rows(data, batch.absent & lanes, 0);
    __syncwarp();
    if (in_step) arrival.arrive_and_expect_tx(batch.bytes());
    __syncwarp();
    if (in_step && batch.loads) load_subblock(batch, data, arrival);
    __syncwarp();
    if (is_cut) {
      storage_.loaded(kOperand).wait(cut_parity_);
      cut_parity_ ^= 1;
      zero_rows(data, batch.cut & lanes, max(batch.cols_left, 0));
      __syncwarp();
      if (in_step) full.arrive();
      __syncwarp();
    }
    if (++stage_ == ring.kStages) {
      stage_ = 0;
      parity_ ^= 1;
    }
  }

  __device__ __forceinline__ void load_subblock(const Batch& batch, uint32_t data, Mbarrier arrival) const {
    const HeadMap& operand = params_.cols[kOperand];
#pragma unroll
    for (int box = 0; box < int{Storage::kBoxes}; box++) {
      tma_load(data + box * Storage::kColBoxBytes + fragment() * kFragmentSide * Storage::kPitch,
               operand.map.descriptor, box_at(operand, batch.stored.page, batch.head, batch.stored.row, box), arrival);
    }
    if constexpr (kLoadsStatistics) {
      // Those of other fragments reach only scores that are overwritten.
      const uint32_t fragments = ceil_div(min(batch.cols_left, tiling_.subblock), kFragmentSide);
      bulk_load(storage_.statistics(stage_, fragment()),
                params_.statistics_of(batch.stored.page, batch.head, batch.col), fragments * sizeof(QueryStatistics),
                arrival);
    }
  }

  /// Zeroes the fragment of each of the `lanes`, but for the first rows, which are `kept`.
  __device__ __forceinline__ static void zero_rows(uint32_t data, uint32_t lanes, int32_t kept) {
    if (lanes == 0) return;
#pragma unroll 1
    for (; lanes != 0; lanes &= lanes - 1) {
      const int each = __ffs(static_cast<int>(lanes)) - 1;
      const uint32_t first = data + each % kFragments * kFragmentSide * Storage::kPitch;
#pragma unroll 1
      for (uint32_t at = shuffle(kept, each) * Storage::kPitch + 16 * lane_index();
           at < kFragmentSide * Storage::kPitch; at += 32 * 16) {
#pragma unroll
        for (uint32_t i = 0; i < Storage::kBoxes; i++)
          *shared_pointer<uint4>(first + i * Storage::kColBoxBytes + at) = {};
      }
      __syncwarp();
    }
    fence_proxy_async();
  }

  const AttentionParams& params_;
  const attention::Tiling& tiling_;
  Storage storage_;
  uint32_t stage_ = 0, parity_ = 1, cut_parity_ = 0;
};

template <AttentionShape kShape>
class AttentionProducer {
 public:
  using Storage = AttentionStorage<kShape>;

  __device__ AttentionProducer(const AttentionParams& params, Storage storage)
      : params_(params), tiling_(params.tiling), storage_(storage) {}

  __device__ __forceinline__ void run(int warp) const {
    if (warp == 0) {
      if (lane_index() == 0) take_items();
    } else if (warp == 1) {
      ColumnLoader<kShape, 0>(params_, storage_).run();
    } else if (warp == 2) {
      ColumnLoader<kShape, 1>(params_, storage_).run();
    } else {
      load_rows();
    }
  }

 private:
  __device__ __forceinline__ void take_items() const {
    const attention::WorkQueue& queue = params_.queue;
    const uint32_t end = queue.cursor->end;
    Pipeline items = storage_.items();
#pragma unroll 1
    for (uint32_t index = blockIdx.x, parity = 0;; parity ^= 1) {
      Tile tile{.splits = 0};
      if (index < end) tile = params_.tile_of(queue.items[index]);
      items.producer_acquire();
      *shared_pointer<Tile>(items.data()) = tile;
      items.full().arrive();
      items.advance();
      if (index >= end) return;
      storage_.item_wanted().wait(parity);
      index = atomicAdd(&queue.cursor->next, 1);
    }
  }

  /// A lane has one of a warpgroup's row groups, a box of features and an operand. A box may have more rows than its
  /// group, or rows past a length; no other row's result depends on them, and theirs are not stored.
  __device__ __forceinline__ void load_rows() const {
    const int group = lane_index() % 4, box = lane_index() / 4 % Storage::kBoxes;
    const uint32_t operand = lane_index() / 4 / Storage::kBoxes;
    const bool loads = operand < Storage::kRowOperands;
    const HeadMap& from = params_.rows[loads ? operand : 0];
    Pipeline rows = storage_.rows();
    storage_.for_each_item([&](const Tile& tile) {
      const auto coordinates = [&](int warpgroup) {
        const int row_group = 4 * warpgroup + group;
        return box_at(from, tile.batch, tiling_.head_of(tile, row_group), tiling_.row_of(tile, row_group), box);
      };
      if (const int32_t row = tiling_.row_of(tile, lane_index() / 4) + lane_index() % 4 * 4;
          kShape.pass == AttentionPass::kDq && row < tiling_.call.queries) {
        const HeadView& lse = tiling_.call.lse;
        prefetch_to_l1(static_cast<const float*>(lse.data) +
                       lse.offset(tile.batch, tiling_.head_of(tile, lane_index() / 4), row));
      }
      if (Storage::kTransposed && loads) {
        // Here the rows stay in shared memory until the item before ends, which leaves little time to load them.
        tma_prefetch(from.map.descriptor, coordinates(0));
        tma_prefetch(from.map.descriptor, coordinates(1));
      }
#pragma unroll 1
      for (int warpgroup = 0; warpgroup < 2; warpgroup++, rows.advance()) {
        rows.producer_acquire();
        if (lane_index() == 0) rows.full().arrive_and_expect_tx(Storage::kRowsBytes);
        __syncwarp();
        if (loads) {
          tma_load(rows.data() + lane_index() * kFragmentSide * Storage::kPitch, from.map.descriptor,
                   coordinates(warpgroup), rows.full());
        }
        __syncwarp();
      }
    });
  }

  const AttentionParams& params_;
  const attention::Tiling& tiling_;
  Storage storage_;
};

}  // namespace bsgemm::cuda::sm90
