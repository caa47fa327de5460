// Follows a CTA's tiles through their tables, and copies each step's activations and subblocks.
#pragma once

#include <cstdint>

#include "cuda/kernels/spmm/sm80/params.h"
#include "cuda/parts/sm80/ring.cuh"
#include "cuda/parts/sm80/warp_mma.cuh"

namespace bsgemm::cuda::sm80 {

using schedule::MmaSpmmShape;
namespace mma_step = schedule::mma_step;

inline constexpr int kSpmmThreads = 256;

template <MmaSpmmShape kShape>
struct SpmmTiles {
  TileLayout input, subblock;

  __device__ explicit SpmmTiles(const OperandForms& forms)
      : input(TileLayout::of(forms.element_bytes, forms.left_k_major, kShape.rows, kShape.slots * kShape.slot_bytes)),
        subblock(TileLayout::of(forms.element_bytes, forms.right_k_major, kShape.width, kShape.slot_bytes)) {}
};

/// Where a tile lies in the batch.
struct RowTile {
  int32_t entry, row;

  __device__ RowTile(const SpmmParams& params, int32_t row_tile, int rows)
      : entry(static_cast<int32_t>(params.row_tiles_per_entry.divide(row_tile))),
        row(static_cast<int32_t>(params.row_tiles_per_entry.remainder(row_tile)) * rows) {}
};

__device__ __forceinline__ const uint32_t* step_words(const SpmmParams& params, int32_t step) {
  return params.words + int64_t{step} * mma_step::words(params.step_subblocks);
}

/// A run is a tile. Each thread copies part of one slot, and part of one subblock, whose words it reads a step ahead.
template <MmaSpmmShape kShape>
class SpmmLoader {
 public:
  int steps = 0;

  __device__ explicit SpmmLoader(const SpmmParams& params) : params_(params) {}

  /// Lanes also look at the next two tiles, so that no tile starts by waiting for its head and then for its first step.
  __device__ __forceinline__ void open() {
    const int ahead = lane_index() < 4 ? 2 * (lane_index() % 2) : 1;
    const schedule::WorkTile tile = params_.scheduler.tile(blockIdx.x, round_++ + ahead);
    const schedule::TileHead* head = params_.heads + max(tile.col_tile, 0);
    if (ahead == 2) prefetch_to_l1(head);
    const int32_t first_step = ahead == 2 ? 0 : __ldg(&head->first_step);
    if (ahead == 1)
      prefetch_to_l1(step_words(params_, first_step) + min(8 * (lane_index() - 4), kAhead * step_length()));

    const bool exists = warp_uniform(tile.col_tile) >= 0;
    const RowTile rows(params_, warp_uniform(tile.row_tile), kShape.rows);
    steps = exists ? warp_uniform(ahead == 2 ? 0 : __ldg(&head->steps)) : Ring::kEndless;
    row_ = exists ? rows.row : round_up(params_.output.rows, 8);
    entry_ = rows.entry;
    words_ = step_words(params_, warp_uniform(first_step));
    read_step();
  }

  __device__ __forceinline__ void fetch(uint32_t stage, const SpmmTiles<kShape>& tiles) {
    const int subblocks = __popc(shuffle(word_, mma_step::kMasksAt)) + __popc(shuffle(word_, mma_step::kMasksAt + 1));
    const auto k =
        static_cast<int32_t>(shuffle(word_, static_cast<int>(mma_step::kSlotsAt + (subblock_.y & mma_step::kSlot))));
    const auto feature = static_cast<int32_t>(subblock_.y & ~mma_step::kSlot);
    const std::byte* block =
        params_.weights.entry(entry_) + int64_t{static_cast<int32_t>(subblock_.x)} * params_.weights.block_stride;

    const TileCopy<kShape.input_bytes() / kVectorBytes / kSpmmThreads> input(tiles.input, threadIdx.x,
                                                                             tiles.input.k_major ? 1 : kShape.slots);
    const int slot = input.k() / static_cast<int>(tiles.subblock.depth);
    const auto origin = static_cast<int32_t>(shuffle(word_, mma_step::kSlotsAt + slot) - slot * tiles.subblock.depth);

    const int32_t rows = params_.output.rows - row_;
    if (rows > 0) words_ += step_length();
    read_step();
    input.copy(stage, params_.input.entry(entry_), params_.input.line_stride, {row_, origin},
               {rows, params_.depth - origin});
    if (own_subblock() >= subblocks || rows <= 0) return;
    const TilePlace corner{static_cast<int32_t>(params_.block_width.remainder(feature)),
                           static_cast<int32_t>(params_.block_depth.remainder(k))};
    TileCopy<kShape.subblock_bytes() / kVectorBytes / kSubblockThreads>(tiles.subblock, threadIdx.x % kSubblockThreads)
        .copy(stage + kShape.input_bytes() + own_subblock() * kShape.subblock_bytes(), block,
              params_.weights.line_stride, corner, {params_.output.cols - feature, params_.depth - k});
  }

 private:
  static constexpr int kSubblockThreads = kSpmmThreads / kShape.most_subblocks();
  static constexpr int kAhead = 3;  ///< The steps whose words are on their way to L1.

  __device__ static int own_subblock() { return static_cast<int>(threadIdx.x) / kSubblockThreads; }
  [[nodiscard]] __device__ int step_length() const { return mma_step::words(params_.step_subblocks); }

  __device__ __forceinline__ void read_step() {
    const uint32_t* own = words_ + mma_step::kSubblocksAt + 2 * min(own_subblock(), params_.step_subblocks - 1);
    word_ = __ldg(words_ + lane_index() % mma_step::kSubblocksAt);
    subblock_ = __ldg(reinterpret_cast<const uint2*>(own));
    prefetch_to_l1((threadIdx.x == 1 ? words_ : own) + kAhead * step_length());
  }

  const SpmmParams& params_;
  uint32_t round_ = 0;
  int32_t entry_ = 0, row_ = 0;  ///< After the last tile, the row is past the last.
  const uint32_t* words_ = nullptr;
  uint32_t word_ = 0;  ///< Lane i has the step's i-th.
  uint2 subblock_{};
};

}  // namespace bsgemm::cuda::sm80
