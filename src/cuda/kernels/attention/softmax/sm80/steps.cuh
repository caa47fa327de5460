// A CTA's way through one item of any pass: its rows go to the registers, and its columns then stream past them.
#pragma once

#include <cstdint>

#include "cuda/kernels/attention/sm80/token_tile.cuh"
#include "cuda/kernels/attention/softmax/epilogue.cuh"
#include "cuda/kernels/attention/softmax/mask.cuh"
#include "cuda/kernels/attention/softmax/sm80/params.h"
#include "cuda/parts/sm80/ring.cuh"
#include "cuda/parts/static_switch.cuh"

namespace bsgemm::cuda::sm80 {

/// A warp loads one tile of 16 columns in each step: of both operands, or if a step has only two, of one. Its lanes
/// look up a run of 32 steps at a time.
template <AttentionShape kShape, typename Half>
class AttentionSteps {
 public:
  using Tiles = TokenTile<Half, kShape.width>;
  static constexpr int kFragments = kShape.step_cols() / kFragmentSide, kWarps = kShape.row_groups();
  static constexpr uint32_t kSecondAt = kFragments * Tiles::kBytes, kStatisticsAt = 2 * kSecondAt;

  int steps = 0;  ///< For the ring.

  __device__ AttentionSteps(const AttentionParams& params, const Tile& tile, uint32_t memory, int warp)
      : params_(params), tile_(tile), memory_(memory), warp_(warp) {
    open();
  }

  /// Through the ring's memory, before it is filled.
  __device__ __forceinline__ void load_rows(Tiles::Rows (&rows)[kShape.row_operands()]) const {
    const WarpRows own(params_.tiling, tile_, warp_);
    const auto tile_of = [&](int operand) { return memory_ + (operand * kWarps + warp_) * Tiles::kBytes; };
#pragma unroll 1
    for (int i = 0; i < kShape.row_operands(); i++)
      Tiles::copy(tile_of(i), params_.rows[i], params_.rows[i].at(own.batch, own.head, own.first), own.count);
    cp_async_wait_all();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kShape.row_operands(); i++) Tiles::load(tile_of(i), rows[i]);
    __syncthreads();
  }

  /// Calls `body(stage, word)` for each step, where `word` is for mask_of().
  template <typename Body>
  __device__ __forceinline__ void for_each(Body body) {
    const auto fetch = [&](uint32_t stage) BSGEMM_INLINED { fetch_step(stage); };
    Ring ring(memory_, kAttentionStages, kStageBytes);
    ring.fill(*this, fetch);
    Ring::for_each_run(warp_uniform(params_.tiling.steps_in(tile_.spans[kBothHalves])), *this,
                       [&](int count) BSGEMM_INLINED {
#pragma unroll 1
                         do {
                           const uint32_t stage = ring.acquire();
                           const uint32_t word = load_shared(words_of(stage) + 4 * (lane_index() % kFragments));
                           ring.refill(fetch);
                           body(stage, word);
                           ring.advance();
                         } while (--count > 0);
                       });
  }

  /// For kCount of a step's fragments, from `first` on.
  template <int kCount>
  [[nodiscard]] __device__ StepMask<kCount> mask_of(uint32_t word, const WarpBand& band, int first = 0) const {
    if (kCount < kFragments) word = shuffle(word, first + lane_index() % kCount);
    return {band, static_cast<int32_t>(word >> kWarps), (word >> warp_ & 1) != 0};
  }

  __device__ __forceinline__ void open() {
    const Tiling& tiling = params_.tiling;
    const Band::Span span = tile_.spans[kBothHalves];
    const int32_t in_step = fragment() * kFragmentSide, offset = in_step & (tiling.subblock - 1);
    const int32_t entry =
        span.first + (fetched_ + lane_index()) * tiling.step_subblocks + (in_step >> (__ffs(tiling.subblock) - 1));
    steps = 32;
    word_ = 0;
    tokens_ = 0;
    if (entry >= span.last) return;
    const Tiling::Subblock found = tiling.subblock_at(tile_, entry, tiling.first_col_head(tile_));
    const Tiling::ColPlace stored = tiling.place_of(tile_, found.col);
    if (stored.page < 0) return;  // A table may name no page.
    word_ = static_cast<uint32_t>(found.col + offset) << kWarps | found.row_groups;
    tokens_ = tiling.band(tile_.length).cols - found.col - offset;
#pragma unroll
    for (int i = 0; i < kOperands; i++)
      firsts_[i] = params_.cols[operand(i)].at(stored.page, found.head, stored.row + offset);
    if constexpr (kShape.transposed()) {
      statistics_ =
          static_cast<uint32_t>(params_.statistics_of(0, found.head, found.col + offset) - params_.statistics);
    }
  }

 private:
  static constexpr uint32_t kStageBytes = stage_bytes(kShape);
  static constexpr int kOperands = 2 * kFragments / kWarps;  ///< That a warp loads.

  [[nodiscard]] __device__ int operand(int i) const { return kOperands == 2 ? i : warp_ / kFragments; }
  [[nodiscard]] __device__ int fragment() const { return warp_ % kFragments; }
  /// A fragment's word is its first column, over a bit for each row group that sees it.
  [[nodiscard]] __device__ uint32_t words_of(uint32_t stage) const {
    return memory_ + ring_bytes(kShape) + (stage == memory_ ? 0 : 16);
  }

  __device__ __forceinline__ void fetch_step(uint32_t stage) {
    const int lane = fetched_++ % 32;
    const int32_t tokens = shuffle(tokens_, lane);
    if (warp_ < kFragments && lane_index() == lane) store_shared(words_of(stage) + 4 * warp_, word_);
    if constexpr (kShape.transposed()) {
      const QueryStatistics* statistics = params_.statistics_of(tile_.batch, 0, 0) + shuffle(statistics_, lane);
      const uint32_t at = kVectorBytes * lane_index();
      cp_async_if(warp_ < kFragments && tokens > 0 && at < sizeof(QueryStatistics),
                  stage + kStatisticsAt + warp_ * sizeof(QueryStatistics) + at,
                  reinterpret_cast<const std::byte*>(statistics) + at);
    }
#pragma unroll
    for (int i = 0; i < kOperands; i++) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): a shuffle takes no pointer.
      const auto* first = reinterpret_cast<const std::byte*>(shuffle(reinterpret_cast<uint64_t>(firsts_[i]), lane));
      Tiles::copy(stage + operand(i) * kSecondAt + fragment() * Tiles::kBytes, params_.cols[operand(i)], first, tokens);
    }
  }

  const AttentionParams& params_;
  const Tile& tile_;
  uint32_t memory_;
  int warp_, fetched_ = 0;
  // Lane i has these for the run's i-th step.
  uint32_t word_ = 0, statistics_ = 0;  ///< The latter counts from the batch entry's first.
  int32_t tokens_ = 0;
  const std::byte* firsts_[kOperands] = {};
};

}  // namespace bsgemm::cuda::sm80
