// The producer warps: they follow a CTA's tiles through their tables, and copy each step's activations and subblocks.
#pragma once

#include <cstdint>

#include "cuda/kernels/spmm/sm80/params.h"
#include "cuda/parts/sm80/producer_ring.cuh"
#include "cuda/parts/sm80/warp_mma.cuh"
#include "cuda/ptx/sm80/grid.cuh"

namespace bsgemm::cuda::sm80 {

using schedule::MmaSpmmShape;
namespace mma_step = schedule::mma_step;

template <MmaSpmmShape kShape>
struct SpmmTiles {
  static constexpr uint32_t kInputAt = schedule::MmaSpmmFormat::kWordsBytes,
                            kSubblocksAt = kInputAt + kShape.input_bytes();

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

/// A run is a tile. Each thread copies part of one slot and of a subblock or two, whose words it reads a step ahead.
template <MmaSpmmShape kShape>
class SpmmLoader {
 public:
  int steps = 0;

  __device__ explicit SpmmLoader(const SpmmParams& params) : params_(params) { open(); }

  /// Lanes also look at the next two tiles, so that no tile starts by waiting for its head and then for its first step.
  __device__ __forceinline__ void open() {
    const int ahead = lane_index() < 4 ? 2 * (lane_index() % 2) : 1;
    const schedule::WorkTile tile = params_.scheduler.tile(blockIdx.x, round_++ + ahead);
    const schedule::TileHead* head = params_.heads + max(tile.col_tile, 0);
    if (ahead == 2) prefetch_to_l1(head);
    const int32_t first_step = ahead == 2 ? 0 : __ldg(&head->first_step);
    if (ahead == 1) prefetch_to_l1(words_of(first_step) + min(8 * (lane_index() - 4), kAhead * step_length()));

    const RowTile rows(params_, warp_uniform(tile.row_tile), kShape.rows);
    steps = warp_uniform(ahead == 2 || tile.col_tile < 0 ? 0 : __ldg(&head->steps));
    row_ = rows.row;
    input_ = params_.input.entry(rows.entry);
    weights_ = params_.weights.entry(rows.entry);
    words_ = words_of(warp_uniform(first_step));
    read_step();
  }

  __device__ __forceinline__ void fetch(uint32_t stage, const SpmmTiles<kShape>& tiles) {
    if (producer_thread() < kShape.strips()) store_shared(stage + 4 * producer_thread(), word_);
    const TileCopy<kShape.input_bytes() / kVectorBytes / kProducerThreads> input(
        tiles.input, producer_thread(), tiles.input.k_major ? 1 : kShape.slots);
    const int slot = input.k() / static_cast<int>(tiles.subblock.depth);
    const int32_t origin = depth_of(slot) - slot * static_cast<int>(tiles.subblock.depth);
    input.copy(stage + tiles.kInputAt, input_, params_.input.line_stride, {row_, origin},
               {params_.output.rows - row_, params_.depth - origin}, params_.input.has_whole_vectors);
#pragma unroll
    for (int round = 0; round < kRounds; round++) {
      const auto [block, word] = subblocks_[round];
      const int32_t k = depth_of(static_cast<int>(word & mma_step::kSlot));
      if (static_cast<int32_t>(block) < 0) continue;
      fetch_subblock(stage + tiles.kSubblocksAt + place(round) * kShape.subblock_bytes(), tiles.subblock,
                     static_cast<int32_t>(block), {static_cast<int32_t>(word & ~mma_step::kSlot), k});
    }
    words_ += step_length();
    read_step();
  }

 private:
  static constexpr int kVectors = 4, kSubblockThreads = kShape.subblock_bytes() / kVectorBytes / kVectors;
  static constexpr int kRounds = kShape.most_subblocks() * kSubblockThreads / kProducerThreads;
  static constexpr int kAhead = 3;  ///< The steps whose words are on their way to L1.

  __device__ static int place(int round) {
    return static_cast<int>(round * kProducerThreads + producer_thread()) / kSubblockThreads;
  }
  [[nodiscard]] __device__ int step_length() const { return mma_step::words(params_.step_subblocks); }
  [[nodiscard]] __device__ const uint32_t* words_of(int32_t step) const {
    return params_.words + int64_t{step} * step_length();
  }
  [[nodiscard]] __device__ int32_t depth_of(int slot) const {
    return static_cast<int32_t>(shuffle(word_, mma_step::kSlotsAt + slot));
  }

  __device__ __forceinline__ void read_step() {
    word_ = __ldg(words_ + lane_index() % mma_step::kSubblocksAt);
#pragma unroll
    for (int round = 0; round < kRounds; round++) {
      subblocks_[round] = {~0U, 0};
      if (place(round) < params_.step_subblocks)
        subblocks_[round] = __ldg(reinterpret_cast<const uint2*>(words_ + mma_step::words(place(round))));
    }
    if (producer_thread() < mma_step::words(kShape.most_subblocks()) / 8 + 1)
      prefetch_to_l1(words_ + kAhead * step_length() + 8 * producer_thread());
  }

  /// `at` is its place in W.
  __device__ __forceinline__ void fetch_subblock(uint32_t tile, const TileLayout& layout, int32_t block,
                                                 TilePlace at) const {
    const TileCopy<kVectors> share(layout, producer_thread() % kSubblockThreads);
    const Operand& weights = params_.weights;
    if (!params_.packed) {
      share.copy(tile, weights_, weights.line_stride, at, {params_.output.cols - at.side, params_.depth - at.k},
                 weights.has_whole_vectors);
      return;
    }
    const TilePlace corner{static_cast<int32_t>(params_.block_width.remainder(at.side)),
                           static_cast<int32_t>(params_.block_depth.remainder(at.k))};
    share.copy_whole(tile, share.source(weights_ + int64_t{block} * weights.block_stride, weights.line_stride, corner));
  }

  const SpmmParams& params_;
  uint32_t round_ = 0;
  const std::byte *input_ = nullptr, *weights_ = nullptr;
  int32_t row_ = 0;
  const uint32_t* words_ = nullptr;
  uint32_t word_ = 0;  ///< Lane i has the step's i-th.
  uint2 subblocks_[kRounds] = {};
};

template <MmaSpmmShape kShape>
__device__ __forceinline__ void produce(const SpmmParams& params) {
  SpmmLoader<kShape> loader(params);
  wait_then_launch_dependents();
  // Both 16-bit types load alike.
  const DType dtype = params.dtype == DType::kF32 ? DType::kF32 : DType::kF16;
  switch_forms(dtype, {dtype, params.input, params.weights},
               [&](auto /*element*/, const OperandForms& forms) BSGEMM_INLINED {
                 ProducerRing(params.stages, params.stage_bytes).produce(loader, [&](uint32_t stage) BSGEMM_INLINED {
                   loader.fetch(stage, SpmmTiles<kShape>(forms));
                 });
               });
}

}  // namespace bsgemm::cuda::sm80
