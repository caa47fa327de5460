// What the attention kernels for sm_80 are launched with.
#pragma once

#include <algorithm>

#include "cuda/kernels/attention/sm80/token_rows.h"
#include "cuda/kernels/attention/softmax/params.h"

namespace bsgemm::cuda::sm80 {

using namespace attention;

struct AttentionParams : AttentionWork {
  TokenRows rows[3], cols[2];
};

/// A stage has a step's tiles of the first operand, those of the second, and if transposed their statistics.
constexpr int stage_bytes(const AttentionShape& shape) {
  return 2 * 2 * shape.step_cols() * shape.width +
         (shape.transposed() ? shape.step_cols() / 16 * static_cast<int>(sizeof(QueryStatistics)) : 0);
}

/// A step takes longer than its loads do. More CTAs hide more latency than more stages would.
inline constexpr int kAttentionStages = 2;

/// The rows pass through the ring's memory too.
constexpr int ring_bytes(const AttentionShape& shape) {
  return std::max(kAttentionStages * stage_bytes(shape),
                  shape.row_operands() * shape.row_groups() * 2 * 16 * shape.width);
}

/// After the ring come four words for each stage, and the CTA's item.
constexpr int shared_bytes(const AttentionShape& shape) {
  return ring_bytes(shape) + 16 * kAttentionStages + static_cast<int>(sizeof(Tile));
}

/// That a multiprocessor has registers for.
constexpr int most_ctas(AttentionPass pass, int width) {
  return pass == AttentionPass::kForward || width == 64 ? 3 : 2;
}

void launch_attention(const AttentionShape& shape, const AttentionParams& params, cudaStream_t stream);

}  // namespace bsgemm::cuda::sm80
