// Attention's forward pass. A warpgroup keeps its 64 rows of q in registers. In each step it starts the scores of 128
// keys and the product of the last step's probabilities with v, and finds the largest scores while that product runs.
// The two warpgroups fall into turns at the tensor cores by themselves; barriers to enforce that (ping-pong) gain
// nothing.
#include <cmath>

#include "cuda/kernels/attention/softmax/forward.cuh"
#include "cuda/kernels/attention/softmax/sm90/consumer.cuh"

namespace bsgemm::cuda::sm90 {
namespace {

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
    ForwardResults<kShape, Half>{warp_.params, warp_.warp}.finish(tile, softmax, out);
  }

 private:
  using Consumer = AttentionConsumer<kShape, Half>;
  using Sums = float[kShape.accumulators()];
  static constexpr int kK = 0, kV = 1;

  __device__ __forceinline__ void load_q(Consumer::RowOperand& q) {
    warp_.wait_for_rows();
    warp_.load_rows(0, q);
    warp_.release_rows();
    take_sign(scale_, q);
  }

  __device__ __forceinline__ void mainloop(const WarpgroupSteps& steps, const WarpBand& band,
                                           const Consumer::RowOperand& q, OnlineSoftmax& softmax, Sums& out) {
    const float scale = positive_scale(scale_);
    typename Consumer::Weights weights;
    Step last{}, step = warp_.step(steps, 0);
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
      typename Consumer::Scores scores;
      warp_.template wait_for<kK>(step);
      wgmma_fence();
      warp_.template multiply<kK>(q, step, scores);
      wgmma_commit();
      const auto mask = warp_.mask_of(step, band);
      if constexpr (follows) start_values();
      wgmma_wait<follows ? 1 : 0>();
      fence_accumulators(scores);
      warp_.template release<kK>(step);
      mask.fill(-INFINITY, scores);
      const float2 largest = largest_scores(scores);
      if constexpr (follows) finish_values();
      const float scale_left = softmax.raise_base(scores, largest, scale, [&](const float (&factors)[2]) {
        if constexpr (follows) scale_rows(factors, out);
      });
      last = step;
      step = warp_.step(steps, index + 1);
      softmax.to_weights<Half>(scores, scale_left, weights);
      fence_accumulators(out);
    };
    take_step(0, std::false_type{});
#pragma unroll 1
    for (uint32_t index = 1; index < steps.count(); index++) take_step(index, std::true_type{});
    start_values();
    finish_values();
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
