// The producer warps: they follow a CTA's tiles through their tables, and copy each step's activations and subblocks.
#pragma once

#include <cstdint>

#include "cuda/kernels/spmm/sm80/tiles.cuh"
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

/// A run is a tile. Each thread copies part of one slot and of a subblock or two, whose words it reads a step ahead.
template <MmaSpmmShape kShape>
class SpmmLoader {
 public:
  int steps = 0;

  __device__ explicit SpmmLoader(const SpmmParams& params) : params_(params) { open(); }

  __device__ __forceinline__ void open() {
    const OpenedTile tile(params_, round_++, step_length(), kAhead * step_length());
    const RowTile rows(params_, tile.row_tile, kShape.rows);
    steps = tile.steps;
    row_ = rows.row;
    input_ = params_.input.entry(rows.entry);
    weights_ = params_.weights.entry(rows.entry);
    words_ = tile.words;
    read_step();
  }

  __device__ __forceinline__ void fetch(uint32_t stage, const SpmmTiles<kShape>& tiles) {
    static_assert(sizeof(uint32_t) * kShape.strips() == kVectorBytes, "The strips' words are one vector.");
    cp_async_if(producer_thread() == 0, stage, words_);
    // The next step's words are asked for first, or they would queue behind this one's copies.
    const Step step = next_;
    words_ += step_length();
    read_step();
    const TileCopy<kShape.input_bytes() / kVectorBytes / kProducerThreads> input(
        tiles.input, producer_thread(), tiles.input.k_major ? 1 : kShape.slots);
    const int slot = input.k() / static_cast<int>(tiles.subblock.depth);
    const int32_t origin = step.depth_of(slot) - slot * static_cast<int>(tiles.subblock.depth);
    input.copy(stage + tiles.kInputAt, input_, params_.input.line_stride, {row_, origin},
               {params_.output.rows - row_, params_.depth - origin}, params_.input.has_whole_vectors);
#pragma unroll
    for (int round = 0; round < kRounds; round++) {
      const auto [block, word] = step.subblocks[round];
      const int32_t k = step.depth_of(static_cast<int>(word & mma_step::kSlot));
      if (static_cast<int32_t>(block) < 0) continue;
      fetch_subblock(stage + tiles.kSubblocksAt + place(round) * kShape.subblock_bytes(), tiles.subblock,
                     static_cast<int32_t>(block), {static_cast<int32_t>(word & ~mma_step::kSlot), k});
    }
  }

 private:
  static constexpr int kVectors = 4, kSubblockThreads = kShape.subblock_bytes() / kVectorBytes / kVectors;
  static constexpr int kRounds = kShape.most_subblocks() * kSubblockThreads / kProducerThreads;
  static constexpr int kAhead = 3;  ///< The steps whose words are on their way to L1.

  struct Step {
    uint32_t word = 0;  ///< Lane i has the i-th.
    uint2 subblocks[kRounds] = {};

    [[nodiscard]] __device__ int32_t depth_of(int slot) const {
      return static_cast<int32_t>(shuffle(word, mma_step::kSlotsAt + slot));
    }
  };

  __device__ static int place(int round) {
    return static_cast<int>(round * kProducerThreads + producer_thread()) / kSubblockThreads;
  }
  [[nodiscard]] __device__ int step_length() const { return mma_step::words(params_.step_subblocks); }

  __device__ __forceinline__ void read_step() {
    next_.word = __ldg(words_ + lane_index() % mma_step::kSubblocksAt);
#pragma unroll
    for (int round = 0; round < kRounds; round++) {
      next_.subblocks[round] = {~0U, 0};
      if (place(round) < params_.step_subblocks)
        next_.subblocks[round] = __ldg(reinterpret_cast<const uint2*>(words_ + mma_step::words(place(round))));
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
  Step next_;
};

template <MmaSpmmShape kShape>
__device__ __forceinline__ void produce(const SpmmParams& params, ProducerRing& ring) {
  SpmmLoader<kShape> loader(params);
  wait_then_launch_dependents();
  // Both 16-bit types load alike.
  const DType dtype = params.dtype == DType::kF32 ? DType::kF32 : DType::kF16;
  switch_forms(
      dtype, {dtype, params.input, params.weights}, [&](auto /*element*/, const OperandForms& forms) BSGEMM_INLINED {
        ring.produce(loader, [&](uint32_t stage) BSGEMM_INLINED { loader.fetch(stage, SpmmTiles<kShape>(forms)); });
      });
}

}  // namespace bsgemm::cuda::sm80
