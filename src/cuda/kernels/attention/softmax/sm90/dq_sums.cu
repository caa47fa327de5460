// The kernels before and after the pass that adds to dq with atomics. A warp has 16 queries.
#include <cmath>

#include "cuda/kernels/attention/softmax/sm90/consumer.cuh"
#include "cuda/parts/vector.cuh"

namespace bsgemm::cuda::sm90 {
namespace {

constexpr int kThreads = 128;

BSGEMM_PORTABLE int64_t query_groups(const Attention& call) {
  return call.batch * call.heads * ceil_div(call.queries, kFragmentSide);
}

GridShape grid_for(const Attention& call) {
  return {static_cast<unsigned>(ceil_div(query_groups(call), kThreads / 32)), kThreads};
}

__device__ WarpRows rows_of(const Attention& call, uint32_t group) {
  const auto each_head = static_cast<uint32_t>(ceil_div(call.queries, kFragmentSide)),
             heads = static_cast<uint32_t>(call.heads);
  const auto first = static_cast<int32_t>(group % each_head * kFragmentSide);
  return {static_cast<int32_t>(group / each_head / heads), static_cast<int32_t>(group / each_head % heads), first,
          min(kFragmentSide, static_cast<int32_t>(call.queries) - first)};
}

template <typename Half>
__global__ void __launch_bounds__(kThreads)
    prepare_dq(const __grid_constant__ AttentionBackward backward, QueryStatistics* statistics, QuerySums* sums) {
  launch_dependents_then_wait();
  const Attention& call = backward.forward;
  const int64_t group = thread_in_grid() / 32;
  if (group >= query_groups(call)) return;
  for (auto& vectors : sums[group].vectors) vectors[lane_index()] = {};
  const WarpRows rows = rows_of(call, group);
  float lse[2] = {}, delta[2] = {};
#pragma unroll
  for (int half = 0; half < 2; half++) {
    if (rows.has(half)) {
      lse[half] = *rows.in<float>(call.lse, half) * kLog2E;
      if (backward.dlse.data != nullptr && lane_index() % 4 == 0) delta[half] = -*rows.in<float>(backward.dlse, half);
      for (int first = lane_index() % 4 * kVectorLength; first < call.value_size; first += 4 * kVectorLength) {
        const auto load = [&](const HeadView& view) {
          return converted<float>(load_strided(rows.in<Half>(view, half) + first * view.col_stride, view.col_stride,
                                               {0, clipped(first, kVectorLength, call.value_size)}));
        };
        const Vector<float> dout = load(backward.dout), out = load(call.out);
#pragma unroll
        for (int i = 0; i < kVectorLength; i++) delta[half] += dout.at[i] * out.at[i];
      }
    }
    delta[half] = row_sum(delta[half]) * call.scale.read<float>();
  }
  store_statistics(lse, delta, statistics[group]);
}

template <typename Half>
__global__ void __launch_bounds__(kThreads) store_dq(const __grid_constant__ Attention call, const QuerySums* sums,
                                                     const __grid_constant__ AttentionResult dq) {
  launch_dependents_then_wait();
  const int64_t group = thread_in_grid() / 32;
  if (group >= query_groups(call)) return;
  float values[kAttentionWidest / 2];
#pragma unroll
  for (int i = 0; i < kAttentionWidest / 8; i++) {
    const float4 vector = sums[group].vectors[i][lane_index()];
    memcpy(values + 4 * i, &vector, sizeof(vector));
  }
  const WarpRows rows = rows_of(call, group);
  const auto sees_no_key = [&](int half) { return rows.has(half) && *rows.in<float>(call.lse, half) == -INFINITY; };
  store_rows<kAttentionWidest, Half>(dq, rows, values, {sees_no_key(0), sees_no_key(1)});
}

}  // namespace

void launch_prepare_dq(const AttentionBackward& backward, QueryStatistics* statistics, QuerySums* sums,
                       cudaStream_t stream) {
  const Attention& call = backward.forward;
  launch_kernel(call.q.dtype == DType::kF16 ? prepare_dq<__half> : prepare_dq<__nv_bfloat16>, grid_for(call), stream,
                backward, statistics, sums);
}

void launch_store_dq(const Attention& call, const QuerySums* sums, const AttentionResult& dq, cudaStream_t stream) {
  launch_kernel(call.q.dtype == DType::kF16 ? store_dq<__half> : store_dq<__nv_bfloat16>, grid_for(call), stream, call,
                sums, dq);
}

}  // namespace bsgemm::cuda::sm90
