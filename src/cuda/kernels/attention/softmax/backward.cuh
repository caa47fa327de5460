// The backward pass's arithmetic between and after its products. Two kernels each compute the probabilities P
// and their gradients dP again.
//
//   dq:      S = q k^T,  dP = dout v^T,  dS = P (dP - delta) scale,  dq += dS k
//   dk, dv:  S = k q^T,  dP = v dout^T,  dS likewise,                dk += dS q,  dv += P dout
//
// That is seven products where one kernel would take five, but that kernel adds to dq in no fixed order.
#pragma once

#include <cmath>

#include "cuda/kernels/attention/softmax/epilogue.cuh"

namespace bsgemm::cuda::attention {

/// A statistic for each of a thread's scores, where that depends on the row.
struct RowStatistic {
  float rows[2];

  __device__ float operator[](int score) const { return rows[row_half(score)]; }
};

/// Likewise for the column.
template <int kFragments>
struct ColumnStatistic {
  float4 fragments[kFragments];

  /// From the address of one member of the first fragment's QueryStatistics.
  __device__ static ColumnStatistic load(uint32_t address) {
    ColumnStatistic loaded;
#pragma unroll
    for (int i = 0; i < kFragments; i++)
      loaded.fragments[i] = load_shared_floats(address + i * sizeof(QueryStatistics) + lane_index() % 4 * 16);
    return loaded;
  }

  __device__ float operator[](int score) const {
    const float4& cols = fragments[score / 8];
    if (score % 8 < 4) return score % 2 == 0 ? cols.x : cols.y;
    return score % 2 == 0 ? cols.z : cols.w;
  }
};

/// Those of a warp's queries, which the pass for dq works out.
struct RowStatistics {
  WarpRows rows;
  RowStatistic lse{}, delta{};
  float dlse[2] = {};

  __device__ __forceinline__ RowStatistics(const AttentionWork& params, const Tile& tile, int warp)
      : rows(params.tiling, tile, warp) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      if (!rows.has(half)) continue;
      lse.rows[half] = *rows.in<float>(params.tiling.call.lse, half) * kLog2E;
      if (params.dlse.data != nullptr) dlse[half] = *rows.in<float>(params.dlse, half);
    }
  }

  template <typename Half, int kFragments>
  __device__ __forceinline__ void find_delta(const HalfFragment (&dout)[kFragments],
                                             const HalfFragment (&out)[kFragments], float scale) {
#pragma unroll
    for (int i = 0; i < 8 * kFragments; i++)
      delta.rows[row_half(i)] += widen<Half>(dout[i / 8], i % 8) * widen<Half>(out[i / 8], i % 8);
#pragma unroll
    for (int half = 0; half < 2; half++) delta.rows[half] = (row_sum(delta.rows[half]) - dlse[half]) * scale;
  }

  /// For the pass for dk and dv.
  __device__ void store(const AttentionWork& params, const Tile& tile) const {
    if (rows.count > 0 && tile.split == 0)
      store_statistics(lse.rows, delta.rows, *params.statistics_of(rows.batch, rows.head, rows.first));
  }

  [[nodiscard]] __device__ bool sees_a_key(int half) const { return lse.rows[half] != -INFINITY; }
};

/// For one of a thread's two rows in a transposed tile.
__device__ __forceinline__ bool is_valid_key(const Tiling& tiling, const Tile& tile, int warp, int half) {
  return tiling.row_of(tile, warp) + WarpRows::in_group(half) < tile.length;
}

/// `scale` is to base 2.
template <typename Statistic, int kCount>
__device__ __forceinline__ void to_probabilities(const Statistic& lse, float scale, float (&scores)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; i++) scores[i] = exp2_approx(fmaf(scores[i], scale, -lse[i]));
}

template <typename Statistic, int kCount>
__device__ __forceinline__ void to_score_gradients(const Statistic& delta, float scale, const float (&p)[kCount],
                                                   float (&dp)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; i++) dp[i] = p[i] * fmaf(dp[i], scale, -delta[i]);
}

/// `sums` are dq, or dk and then dv. A row gets zeros unless it `has_gradient(half)`.
template <AttentionShape kShape, typename Half, typename HasGradient>
__device__ __forceinline__ void store_gradients(const AttentionWork& params, const Tile& tile, int warp,
                                                float (&sums)[kShape.accumulators()], HasGradient has_gradient) {
  const WarpRows stored(params.tiling, tile, warp);
  if (stored.count <= 0) return;
  if (tile.splits > 1) {
    const SplitResults<kShape> results(params, tile, warp);
    if (!results.store(sums)) return;
    results.add(sums, [](int /*split*/) { return float2{1, 1}; });
  }
  const bool blank[] = {!has_gradient(0), !has_gradient(1)};
  store_rows<kShape.width, Half>(params.results[0], stored, sums, blank);
  if constexpr (kShape.transposed())
    store_rows<kShape.width, Half>(params.results[1], stored, sums + kShape.width / 2, blank);
}

}  // namespace bsgemm::cuda::attention
