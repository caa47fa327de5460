// Attention's forward pass. A warpgroup keeps its 64 rows of q in registers. In each step it starts the scores of 128
// keys and the product of the last step's probabilities with v, and takes the softmax while that product runs. The
// two warpgroups fall into turns at the tensor cores by themselves; barriers to enforce that (ping-pong) gain nothing.
#include <cfloat>
#include <cmath>

#include "cuda/kernels/attention/softmax/sm90/consumer.cuh"
#include "cuda/kernels/attention/softmax/sm90/epilogue.cuh"

namespace bsgemm::cuda::sm90 {
namespace {

/// The online softmax of a thread's two rows, to base 2.
struct OnlineSoftmax {
  /// How far the largest score may exceed `base` before the sums are rescaled, which most steps are thus spared.
  static constexpr float kSlack = 2;

  float base[2] = {-FLT_MAX, -FLT_MAX};
  float sum[2] = {};  ///< Over the thread's own columns.

  struct Rescale {
    bool needed;
    float factors[2];

    template <int kCount>
    __device__ __forceinline__ void apply(float (&sums)[kCount]) const {
#pragma unroll
      for (int i = 0; i < kCount; i++) sums[i] *= factors[row_half(i)];
    }
  };

  /// Turns scores into weights. `scale` is positive.
  template <int kCount>
  __device__ __forceinline__ Rescale update(float (&scores)[kCount], float scale) {
    float most[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
    for (int i = 4; i < kCount; i++) most[i % 4] = fmaxf(most[i % 4], scores[i]);
    const float scaled[2] = {fmaxf(most[0], most[1]) * scale, fmaxf(most[2], most[3]) * scale};
    Rescale rescale{ballot(scaled[0] > base[0] + kSlack || scaled[1] > base[1] + kSlack) != 0, {1, 1}};
    if (rescale.needed) {
#pragma unroll
      for (int half = 0; half < 2; half++) {
        // Each row decides for itself, so that its bits do not depend on the other rows.
        const float largest = row_max(scaled[half]), raised = largest > base[half] + kSlack ? largest : base[half];
        rescale.factors[half] = exp2_approx(base[half] - raised);
        sum[half] *= rescale.factors[half];
        base[half] = raised;
      }
    }
#pragma unroll
    for (int i = 0; i < kCount; i++) {
      scores[i] = exp2_approx(fmaf(scores[i], scale, -base[row_half(i)]));
      sum[row_half(i)] += scores[i];
    }
    return rescale;
  }
};

template <AttentionShape kShape, typename Half>
class Forward {
 public:
  __device__ Forward(const AttentionParams& params, AttentionStorage<kShape> storage, int warp)
      : warp_(params, storage, warp), scale_(params.tiling.call.scale.read<float>()) {}

  __device__ __forceinline__ void run(const Tile& tile) {
    const WarpgroupSteps steps = warp_.steps_of(tile);
    const WarpBand band = warp_.band_of(tile);
    typename Consumer::RowOperand q;
    load_q(q);
    Sums out;
    clear(out);
    OnlineSoftmax softmax;
    if (steps.count() > 0) mainloop(steps, band, q, softmax, out);
    const WarpRows rows(warp_.params.tiling, tile, warp_.warp);
    if (rows.count > 0 && (tile.splits == 1 || merge_splits(tile, softmax, out))) store(rows, softmax, out);
  }

 private:
  using Consumer = AttentionConsumer<kShape, Half>;
  using Sums = float[kShape.accumulators()];
  static constexpr int kK = 0, kV = 1;

  /// The softmax needs a positive scale, so q takes its sign, or becomes 0.
  __device__ __forceinline__ void load_q(typename Consumer::RowOperand& q) {
    warp_.wait_for_rows();
    warp_.load_rows(0, q);
    warp_.release_rows();
    if (!(scale_ <= 0)) return;
#pragma unroll
    for (int i = 0; i < 4 * Consumer::kRowFragments; i++)
      q[i / 4][i % 4] = scale_ == 0 ? 0 : q[i / 4][i % 4] ^ 0x80008000;
  }

  __device__ __forceinline__ void mainloop(const WarpgroupSteps& steps, const WarpBand& band,
                                           const typename Consumer::RowOperand& q, OnlineSoftmax& softmax, Sums& out) {
    const float scale = scale_ == 0 ? 1 : fabsf(scale_) * kLog2E;
    typename Consumer::Weights weights;
    Step last{};
    const auto start_values = [&]() BSGEMM_INLINED {
      warp_.template wait_for<kV>(last);
      wgmma_fence();
      warp_.template accumulate<kV>(weights, last, out);
      wgmma_commit();
    };
    const auto finish_values = [&]() BSGEMM_INLINED {
      wgmma_wait();
      fence_accumulators(out);
      warp_.template release<kV>(last);
    };
    const auto take_step = [&](uint32_t index, auto follows) BSGEMM_INLINED {
      const Step step = steps[index];
      typename Consumer::Scores scores;
      warp_.template wait_for<kK>(step);
      wgmma_fence();
      warp_.template multiply<kK>(q, step, scores);
      wgmma_commit();
      if constexpr (follows) start_values();
      const auto mask = warp_.mask_of(step, band);
      wgmma_wait<follows ? 1 : 0>();
      fence_accumulators(scores);
      warp_.template release<kK>(step);

      mask.fill(-INFINITY, scores);
      const OnlineSoftmax::Rescale rescale = softmax.update(scores, scale);
      fence_accumulators(scores);
      if constexpr (follows) {
        // With a wait in each branch, the assembler cannot move it up above the exponentials.
        if (rescale.needed) {
          finish_values();
          rescale.apply(out);
        } else {
          finish_values();
        }
      }
      round_fragments<Half>(scores, weights);
      fence_accumulators(out);
      last = step;
    };
    take_step(0, std::false_type{});
#pragma unroll 1
    for (uint32_t index = 1; index < steps.count(); index++) take_step(index, std::true_type{});
    start_values();
    finish_values();
  }

  /// Returns whether this warp now has the whole tile's result.
  __device__ __forceinline__ bool merge_splits(const Tile& tile, OnlineSoftmax& softmax, Sums& out) const {
    const SplitResults<kShape> results(warp_.params, tile, warp_.warp);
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

  __device__ __forceinline__ void store(const WarpRows& rows, const OnlineSoftmax& softmax, const Sums& out) const {
    const Attention& call = warp_.params.tiling.call;
    float factors[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const float sum = row_sum(softmax.sum[half]);
      factors[half] = sum == 0 ? 0 : __fdividef(1, sum);
      if (call.lse.data != nullptr && rows.has(half) && lane_index() % 4 == 0)
        *rows.in<float>(call.lse, half) = (softmax.base[half] + __log2f(sum)) * std::numbers::ln2_v<float>;
    }
    store_rows<kShape.width, Half>(warp_.params.results[0], rows, out, factors);
  }

  Consumer warp_;
  float scale_;
};

template <AttentionPass kPass, int kWidth, typename Half>
__global__ __launch_bounds__(TwoConsumers::kThreads,
                             1) void attention_forward(const __grid_constant__ AttentionParams params) {
  constexpr AttentionShape kShape{kPass, kWidth};
  run_attention<kShape, Forward<kShape, Half>>(params);
}

}  // namespace

void launch_attention_forward(int width, const AttentionParams& params, cudaStream_t stream) {
  constexpr AttentionPass kPass = AttentionPass::kForward;
  launch_attention<kPass>(width, params, stream, []<typename Half, typename Width>(Half, Width) {
    return &attention_forward<kPass, Width::value, Half>;
  });
}

}  // namespace bsgemm::cuda::sm90
