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

/// Loads one operand of each step's columns. A lane has a fragment of the columns and a box of their features, and
/// loads if a subblock starts there.
template <AttentionShape kShape, int kOperand>
class ColumnLoader {
 public:
  using Storage = AttentionStorage<kShape>;

  __device__ ColumnLoader(const AttentionParams& params, Storage storage)
      : params_(params),
        tiling_(params.tiling),
        storage_(storage),
        subblock_(fragment() * kFragmentSide / tiling_.subblock),
        offset_(fragment() * kFragmentSide % tiling_.subblock) {}

  __device__ __forceinline__ void run() {
    storage_.for_each_item([&](const Tile& tile) BSGEMM_INLINED {
      const StepOrder order(tiling_, tile);
      ask_for_item(order.total() < kStepsToTakeItem);
#pragma unroll 1
      for (uint32_t position = 0; position < order.total(); position++) {
        ask_for_item(position + kStepsToTakeItem == order.total());
        load_step(tile, order.at(position));
      }
    });
  }

 private:
  /// An item is taken only when the loads of the one before are nearly all issued, so that an idle CTA can still get
  /// it.
  static constexpr uint32_t kStepsToTakeItem = 3;
  static constexpr uint32_t kStatisticsBytes = kOperand == 1 ? Storage::kStatisticsBytes : 0;
  /// An operand that the weights multiply must be finite even where they are 0. The other's scores are overwritten.
  static constexpr bool kMustBeFinite = kShape.pass != AttentionPass::kForward || kOperand == 1;

  __device__ static int fragment() { return lane_index() % Storage::kStepFragments; }
  __device__ static uint32_t box() { return lane_index() / Storage::kStepFragments; }

  __device__ void ask_for_item(bool now) const {
    if (kOperand == 0 && now && lane_index() == 0) storage_.item_wanted().arrive();
  }

  __device__ __forceinline__ void load_step(const Tile& tile, StepOrder::Place place) {
    const auto ring = storage_.template ring<kOperand>();
    const Band::Span span = tile.spans[place.owner];
    const int32_t entry = span.first + static_cast<int32_t>(place.step) * tiling_.step_subblocks + subblock_;
    attention::Tiling::Subblock found{};
    attention::Tiling::ColPlace stored{-1, 0};
    if (entry < span.last) {
      found = tiling_.subblock_at(tile, entry, tiling_.first_col_head(tile));
      stored = tiling_.place_of(tile, found.col);
    }
    // A span's last step is padded, and a table may name no page.
    const bool exists = stored.page >= 0, loads = exists && offset_ == 0 && box() < Storage::kBoxes;
    const int32_t cols = tiling_.band(tile.length).cols, col = found.col + offset_;
    const int32_t valid = exists ? min(cols - col, kFragmentSide) : 0;
    // Past the tensor's end, TMA gives zeros. Past a length it gives whatever lies there.
    const bool is_cut = kMustBeFinite && !tiling_.transposed && cols < tiling_.call.keys &&
                        ballot(exists && valid < kFragmentSide) != 0;
    const uint32_t bytes = __popc(ballot(loads)) * tiling_.subblock * Storage::kPitch + kStatisticsBytes;
    const Mbarrier full = ring.full(stage_, place.owner), arrival = is_cut ? storage_.loaded(kOperand) : full;
    const uint32_t data = ring.data(stage_);

    ring.empty(stage_).wait(parity_);
    if (kOperand == 0 && box() == 0) {
      store_shared(storage_.fragment(stage_, fragment()),
                   make_uint2(col, exists ? found.head << kAttentionRowGroups | found.row_groups : 0));
    }
    if (kMustBeFinite) zero_rows(data, exists ? kFragmentSide : 0);
    __syncwarp();
    if (lane_index() == 0) arrival.arrive_and_expect_tx(bytes);
    __syncwarp();
    if (loads) {
      const HeadMap& operand = params_.cols[kOperand];
      tma_load(data + box() * Storage::kColBoxBytes + fragment() * kFragmentSide * Storage::kPitch,
               operand.map.descriptor, box_at(operand, stored.page, found.head, stored.row, static_cast<int>(box())),
               arrival);
    }
    if (kStatisticsBytes > 0 && box() == 0) {
      bulk_load(storage_.statistics(stage_, fragment()),
                params_.statistics_of(tile.batch, found.head, min(col, cols - 1)), sizeof(QueryStatistics), arrival);
    }
    __syncwarp();
    if (is_cut) {
      arrival.wait(cut_parity_);
      cut_parity_ ^= 1;
      zero_rows(data, max(valid, 0));
      full.arrive_for_warp();
    }
    if (++stage_ == ring.kStages) {
      stage_ = 0;
      parity_ ^= 1;
    }
  }

  /// Zeroes each fragment but for its first `kept` rows.
  __device__ __forceinline__ static void zero_rows(uint32_t data, int32_t kept) {
    uint32_t fragments = ballot(kept < kFragmentSide && box() == 0);
    if (fragments == 0) return;
#pragma unroll 1
    for (; fragments != 0; fragments &= fragments - 1) {
      const int each = __ffs(static_cast<int>(fragments)) - 1;
      const uint32_t first = data + each * kFragmentSide * Storage::kPitch;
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
  int32_t subblock_, offset_;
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
