// What Hopper's attention kernels are launched with.
#pragma once

#include "cuda/kernels/attention/head_map.h"
#include "cuda/kernels/attention/softmax/params.h"

namespace bsgemm::cuda::sm90 {

using namespace attention;

inline constexpr int kAttentionRowGroups = AttentionShape{}.row_groups();

/// Of the ring for the first operand of the columns, or the second: what shared memory has room for.
constexpr int ring_stages(const AttentionShape& shape, int operand) {
  if (shape.pass == AttentionPass::kForward) return shape.width == 64 ? 6 : 3;
  if (shape.width == 64) return 8;
  if (shape.adds_dq()) return 4;
  if (operand == 0) return 5;
  return shape.pass == AttentionPass::kDq ? 3 : 4;
}

struct AttentionMaps {
  HeadMap rows[3], cols[2];
};

// NOLINTNEXTLINE(misc-multiple-inheritance): plain data, with the aligned maps first.
struct AttentionParams : AttentionMaps, AttentionWork {};

void launch_attention_forward(int width, const AttentionParams& params, cudaStream_t stream);
void launch_attention_backward(const AttentionShape& shape, const AttentionParams& params, cudaStream_t stream);

/// Before the pass that adds to dq: writes the statistics, and clears the sums.
void launch_prepare_dq(const AttentionBackward& backward, QueryStatistics* statistics, QuerySums* sums,
                       cudaStream_t stream);
/// After it: rounds the sums.
void launch_store_dq(const Attention& call, const QuerySums* sums, const AttentionResult& dq, cudaStream_t stream);

}  // namespace bsgemm::cuda::sm90
