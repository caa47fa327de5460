// What the attention kernels on tensor cores are launched with, on every architecture.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "cuda/kernels/attention/softmax/lists/work_queue.h"

namespace bsgemm::cuda::attention {

/// Only the last adds to another CTA's results. The others give the same bits every time.
enum class AttentionPass : uint8_t {
  kForward,  ///< Rows: q. Columns: k and v.
  kDq,       ///< Rows: q, dout and out. Columns: k and v.
  kDkDv,     ///< Rows: k and v. Columns: q and dout.
  kDkDvDq,   ///< The same, and it adds to dq with atomics. Only for a width of 128.
};

inline constexpr int kAttentionWidest = 128;

struct AttentionShape {
  AttentionPass pass;
  int width;  ///< 64 or 128, which covers both head sizes.
  bool for_sm80 = false;

  /// In a tile: one for each warp that multiplies, of up to 16 rows.
  [[nodiscard]] constexpr int row_groups() const { return for_sm80 ? 4 : 8; }
  [[nodiscard]] constexpr bool transposed() const { return pass >= AttentionPass::kDkDv; }
  [[nodiscard]] constexpr bool adds_dq() const { return pass == AttentionPass::kDkDvDq; }
  [[nodiscard]] constexpr int step_cols() const {
    if (for_sm80) return width == 64 && !transposed() ? 64 : 32;
    return pass == AttentionPass::kForward ? 128 : 64;
  }
  [[nodiscard]] constexpr int row_operands() const {
    if (pass == AttentionPass::kForward) return 1;
    return pass == AttentionPass::kDq ? 3 : 2;
  }
  [[nodiscard]] constexpr int accumulators() const { return transposed() ? width : width / 2; }
  /// In a thread's share of a split's result: its accumulators, and the state of the softmax.
  [[nodiscard]] constexpr int partial_vectors() const {
    return accumulators() / 4 + (pass == AttentionPass::kForward ? 1 : 0);
  }
};

/// What the pass for dq leaves about 16 queries, for the one for dk and dv. Element i is for the lanes whose number is
/// i modulo 4, and has their four columns of a fragment.
struct QueryStatistics {
  float4 lse[4];    ///< To base 2.
  float4 delta[4];  ///< (dout . out - dlse) * scale.
};

/// The sums for dq of 16 queries, as a warp's accumulators hold them.
struct QuerySums {
  float4 vectors[kAttentionWidest / 8][32];
};

struct AttentionResult {
  HeadView view;
  int32_t features;
  bool has_whole_vectors;  ///< Whether its rows are made of aligned runs of 16 bytes.
};

struct AttentionWork {
  Tiling tiling;
  const Tile* tiles;
  WorkQueue queue;
  float4* partials;             ///< [split][row group][vector][lane]
  QueryStatistics* statistics;  ///< [batch][head][queries / 16]
  QuerySums* dq_sums;           ///< Likewise.
  HeadView dlse;
  AttentionResult results[2];  ///< out; dq; or dk and dv.

  [[nodiscard]] BSGEMM_PORTABLE QueryStatistics* statistics_of(int32_t batch, int32_t head, int32_t query) const {
    return statistics + (batch * tiling.call.heads + head) * ceil_div(tiling.call.queries, 16) + query / 16;
  }

  /// Its spans are those of the item's split.
  [[nodiscard]] BSGEMM_PORTABLE Tile tile_of(const WorkItem item) const {
    Tile tile = tiles[item.tile];
    if (item.splits == 1) return tile;
    tile.first_partial = item.first_partial;
    tile.split = static_cast<int16_t>(item.split);
    tile.splits = static_cast<int16_t>(item.splits);
    const auto cut = [&](Band::Span& span) {
      const int32_t steps = tiling.steps_in(span);
      const auto start = [&](int32_t split) {
        const int32_t first = span.first + steps * split / item.splits * tiling.step_subblocks;
        return first < span.last ? first : span.last;
      };
      span = {start(item.split), start(item.split + 1)};
    };
    cut(tile.spans[kFirstHalf]);
    cut(tile.spans[kSecondHalf]);
    cut(tile.spans[kBothHalves]);
    return tile;
  }
};

}  // namespace bsgemm::cuda::attention
