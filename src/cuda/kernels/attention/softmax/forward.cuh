// The forward pass's arithmetic between and after its products: the online softmax, and a warp's results.
#pragma once

#include <cfloat>
#include <cmath>

#include "cuda/kernels/attention/softmax/epilogue.cuh"

namespace bsgemm::cuda::attention {

/// The softmax needs a positive scale, so q takes its sign, or becomes 0.
template <int kFragments>
__device__ __forceinline__ void take_sign(float scale, HalfFragment (&q)[kFragments]) {
  if (!(scale <= 0)) return;
#pragma unroll
  for (int i = 0; i < 4 * kFragments; i++) q[i / 4][i % 4] = scale == 0 ? 0 : q[i / 4][i % 4] ^ 0x80008000;
}

/// What is then left of it, to base 2.
__device__ __forceinline__ float positive_scale(float scale) { return scale == 0 ? 1 : fabsf(scale) * kLog2E; }

/// The largest of a thread's scores in each of its rows. Floats that are not negative are ordered as their bits are,
/// and integers have a maximum of three operands, which halves the instructions.
template <int kCount>
__device__ __forceinline__ float2 largest_scores(const float (&scores)[kCount]) {
  const auto reduce = [&](auto combine) {
    int32_t chains[4];
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      const int32_t first = __float_as_int(scores[i]);
      chains[i / 2 % 4] = combine(i < 8 ? first : chains[i / 2 % 4], first, __float_as_int(scores[i + 1]));
    }
    return int2{combine(chains[0], chains[2], chains[2]), combine(chains[1], chains[3], chains[3])};
  };
  int2 bits = reduce([](int32_t a, int32_t b, int32_t c) { return __vimax3_s32(a, b, c); });
  if (ballot((bits.x | bits.y) < 0) != 0) {
    const int2 least = reduce([](int32_t a, int32_t b, int32_t c) { return __vimin3_s32(a, b, c); });
    bits = {bits.x < 0 ? least.x : bits.x, bits.y < 0 ? least.y : bits.y};
  }
  return {__int_as_float(bits.x), __int_as_float(bits.y)};
}

/// The online softmax of a thread's two rows, to base 2.
struct OnlineSoftmax {
  /// How far the largest score may exceed `base` before the sums are rescaled, which most steps are thus spared.
  static constexpr float kSlack = 2;
  /// A fused multiply-add keeps the error of the rounded base, which from about here on would show.
  static constexpr float kHuge = 0x1p20F;

  float base[2] = {-FLT_MAX, -FLT_MAX};
  float sum[2] = {};  ///< Over the thread's own columns.

  /// Takes in a step's scores, whose largest are given. Returns the scale that they still need, which is positive.
  /// `rescale(factors)` is called if the sums so far must shrink.
  template <int kCount, typename Rescale>
  __device__ __forceinline__ float raise_base(float (&scores)[kCount], float2 largest, float scale, Rescale rescale) {
    const float scaled[2] = {largest.x * scale, largest.y * scale};
    const auto is_unusual = [&](int half) {
      return fmaxf(scaled[half] - base[half], fabsf(base[half]) * (kSlack / kHuge)) > kSlack;
    };
    if (ballot(is_unusual(0) || is_unusual(1)) == 0) return scale;
    float factors[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
      // Each row decides for itself, so that its bits do not depend on the other rows.
      const float most = row_max(scaled[half]), raised = most - base[half] > kSlack ? most : base[half];
      factors[half] = exp2_approx(base[half] - raised);
      sum[half] *= factors[half];
      base[half] = raised;
    }
    rescale(factors);
    const auto is_huge = [&](int half) { return fabsf(base[half]) > kHuge && base[half] != -FLT_MAX; };
    if (ballot(is_huge(0) || is_huge(1)) == 0) return scale;
    scale_rows({scale, scale}, scores);
    return 1;
  }

  template <typename Half, int kFragments>
  __device__ __forceinline__ void to_weights(float (&scores)[8 * kFragments], float scale,
                                             HalfFragment (&weights)[kFragments]) {
#pragma unroll
    for (int i = 0; i < 8 * kFragments; i++) {
      scores[i] = exp2_approx(fmaf(scores[i], scale, -base[row_half(i)]));
      sum[row_half(i)] += scores[i];
    }
    round_fragments<Half>(scores, weights);
  }
};

template <AttentionShape kShape, typename Half>
struct ForwardResults {
  using Sums = float[kShape.accumulators()];

  const AttentionWork& params;
  int warp;

  __device__ __forceinline__ void finish(const Tile& tile, OnlineSoftmax& softmax, Sums& out) const {
    const WarpRows rows(params.tiling, tile, warp);
    if (rows.count > 0 && (tile.splits == 1 || merge_splits(tile, softmax, out))) store(rows, softmax, out);
  }

  /// Returns whether this warp now has the whole tile's result.
  __device__ __forceinline__ bool merge_splits(const Tile& tile, OnlineSoftmax& softmax, Sums& out) const {
    const SplitResults<kShape> results(params, tile, warp);
    results.store_state(make_float4(softmax.base[0], softmax.base[1], softmax.sum[0], softmax.sum[1]));
    if (!results.store(out)) return false;
    softmax = {};
#pragma unroll 8
    for (int split = 0; split < tile.splits; split++) {
      const float4 state = results.state(split);
      softmax.base[0] = fmaxf(softmax.base[0], state.x);
      softmax.base[1] = fmaxf(softmax.base[1], state.y);
    }
    results.add(out, [&](int split) {
      const float4 state = results.state(split);
      const float2 weights{exp2_approx(state.x - softmax.base[0]), exp2_approx(state.y - softmax.base[1])};
      softmax.sum[0] += weights.x * state.z;
      softmax.sum[1] += weights.y * state.w;
      return weights;
    });
    return true;
  }

  __device__ __forceinline__ void store(const WarpRows& rows, const OnlineSoftmax& softmax, Sums& out) const {
    const Attention& call = params.tiling.call;
    float factors[2];
    bool blank[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const float sum = row_sum(softmax.sum[half]);
      factors[half] = __fdividef(1, sum);
      blank[half] = sum == 0;
      if (call.lse.data != nullptr && rows.has(half) && lane_index() % 4 == 0)
        *rows.in<float>(call.lse, half) = (softmax.base[half] + __log2f(sum)) * std::numbers::ln2_v<float>;
    }
    scale_rows(factors, out);
    store_rows<kShape.width, Half>(params.results[0], rows, out, blank);
  }
};

}  // namespace bsgemm::cuda::attention
