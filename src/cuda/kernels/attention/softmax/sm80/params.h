// What the attention kernels for sm_80 are launched with.
#pragma once

#include "cuda/kernels/attention/sm80/token_rows.h"
#include "cuda/kernels/attention/softmax/params.h"

namespace bsgemm::cuda::sm80 {

using namespace attention;

struct AttentionParams : AttentionWork {
  TokenRows rows[3], cols[2];
  uint32_t stages;
};

/// A stage has a step's tiles of the first operand, those of the second, and if transposed their statistics.
constexpr int stage_bytes(const AttentionShape& shape) {
  return 2 * 2 * shape.step_cols() * shape.width +
         (shape.transposed() ? shape.step_cols() / 16 * static_cast<int>(sizeof(QueryStatistics)) : 0);
}

/// After the ring: four words for each stage, and the CTA's next item.
inline constexpr int kAttentionExtraBytes = 256;

/// That a multiprocessor has registers for.
constexpr int most_ctas(AttentionPass pass, int width) {
  return pass == AttentionPass::kForward || width == 64 ? 3 : 2;
}

void launch_attention(const AttentionShape& shape, const AttentionParams& params, cudaStream_t stream);

}  // namespace bsgemm::cuda::sm80
