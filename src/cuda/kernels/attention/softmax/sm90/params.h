// What Hopper's attention kernels are launched with.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "cuda/kernels/attention/head_map.h"
#include "cuda/kernels/attention/softmax/lists/work_queue.h"

namespace bsgemm::cuda::sm90 {

/// Only the last adds to another CTA's results. The others give the same bits every time.
enum class AttentionPass : uint8_t {
  kForward,  ///< Rows: q. Columns: k and v.
  kDq,       ///< Rows: q, dout and out. Columns: k and v.
  kDkDv,     ///< Rows: k and v. Columns: q and dout.
  kDkDvDq,   ///< The same, and it adds to dq with atomics. Only for a width of 128.
};

inline constexpr int kAttentionRowGroups = 8;  ///< In a tile: one for each consumer warp, of up to 16 rows.
inline constexpr int kAttentionWidest = 128;

struct AttentionShape {
  AttentionPass pass;
  int width;  ///< 64 or 128, which covers both head sizes.

  [[nodiscard]] constexpr bool transposed() const { return pass >= AttentionPass::kDkDv; }
  [[nodiscard]] constexpr bool adds_dq() const { return pass == AttentionPass::kDkDvDq; }
  [[nodiscard]] constexpr int step_cols() const { return pass == AttentionPass::kForward ? 128 : 64; }
  [[nodiscard]] constexpr int row_operands() const {
    if (pass == AttentionPass::kForward) return 1;
    return pass == AttentionPass::kDq ? 3 : 2;
  }
  /// Of the ring for the first operand of the columns, or the second: what shared memory has room for.
  [[nodiscard]] constexpr int stages(int operand) const {
    if (pass == AttentionPass::kForward) return width == 64 ? 6 : 3;
    if (width == 64) return 8;
    if (adds_dq()) return 4;
    if (operand == 0) return 5;
    return pass == AttentionPass::kDq ? 3 : 4;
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

struct AttentionParams {
  HeadMap rows[3], cols[2];
  attention::Tiling tiling;
  const attention::Tile* tiles;
  attention::WorkQueue queue;
  float4* partials;             ///< [split][row group][vector][lane]
  QueryStatistics* statistics;  ///< [batch][head][queries / 16]
  QuerySums* dq_sums;           ///< Likewise.
  HeadView dlse;
  AttentionResult results[2];  ///< out; dq; or dk and dv.

  [[nodiscard]] BSGEMM_PORTABLE QueryStatistics* statistics_of(int32_t batch, int32_t head, int32_t query) const {
    return statistics + (batch * tiling.call.heads + head) * ceil_div(tiling.call.queries, 16) + query / 16;
  }
};

void launch_attention_forward(int width, const AttentionParams& params, cudaStream_t stream);
void launch_attention_backward(const AttentionShape& shape, const AttentionParams& params, cudaStream_t stream);

/// Before the pass that adds to dq: writes the statistics, and clears the sums.
void launch_prepare_dq(const AttentionBackward& backward, QueryStatistics* statistics, QuerySums* sums,
                       cudaStream_t stream);
/// After it: rounds the sums.
void launch_store_dq(const Attention& call, const QuerySums* sums, const AttentionResult& dq, cudaStream_t stream);

}  // namespace bsgemm::cuda::sm90
