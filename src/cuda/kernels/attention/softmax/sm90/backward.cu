// Attention's backward pass on Hopper. With atomic_dq.cuh, the kernel for dk and dv also adds to dq.
#include <cstddef>
#include <type_traits>

#include "cuda/kernels/attention/softmax/backward.cuh"
#include "cuda/kernels/attention/softmax/sm90/atomic_dq.cuh"
#include "cuda/kernels/attention/softmax/sm90/consumer.cuh"

namespace bsgemm::cuda::sm90 {
namespace {

/// The rows are queries. They stay in registers, which frees their stage for the next item's.
template <AttentionShape kShape, typename Half>
class QueryRows {
 public:
  using Consumer = AttentionConsumer<kShape, Half>;

  __device__ __forceinline__ QueryRows(Consumer& warp, const Tile& tile, float scale)
      : statistics_(warp.params, tile, warp.warp) {
    typename Consumer::RowOperand out;
    warp.wait_for_rows();
    warp.load_rows(0, operands_[0]);
    warp.load_rows(1, operands_[1]);
    warp.load_rows(2, out);
    statistics_.find_delta<Half>(operands_[1], out, scale);
    warp.release_rows();
    statistics_.store(warp.params, tile);
  }

  [[nodiscard]] __device__ const Consumer::RowOperand& operand(int index) const { return operands_[index]; }
  [[nodiscard]] __device__ RowStatistic lse(const Step& /*step*/) const { return statistics_.lse; }
  [[nodiscard]] __device__ RowStatistic delta(const Step& /*step*/) const { return statistics_.delta; }
  [[nodiscard]] __device__ bool has_gradient(const Tile& /*tile*/, int half) const {
    return statistics_.sees_a_key(half);
  }
  __device__ void release() const {}

 private:
  Consumer::RowOperand operands_[2];
  RowStatistics statistics_;
};

/// The rows are keys. Two results leave no registers for them, so wgmma reads them from shared memory.
template <AttentionShape kShape, typename Half>
class KeyRows {
 public:
  using Consumer = AttentionConsumer<kShape, Half>;

  __device__ KeyRows(Consumer& warp, const Tile& /*tile*/, float /*scale*/) : warp_(warp) { warp.wait_for_rows(); }

  [[nodiscard]] __device__ SmemSlices<true> operand(int index) const { return warp_.rows_in_place(index); }
  [[nodiscard]] __device__ auto lse(const Step& step) const { return load(step, offsetof(QueryStatistics, lse)); }
  [[nodiscard]] __device__ auto delta(const Step& step) const { return load(step, offsetof(QueryStatistics, delta)); }
  [[nodiscard]] __device__ bool has_gradient(const Tile& tile, int half) const {
    return is_valid_key(warp_.params.tiling, tile, warp_.warp, half);
  }
  __device__ void release() const { warp_.release_rows(); }

 private:
  [[nodiscard]] __device__ ColumnStatistic<Consumer::kStepFragments> load(const Step& step, uint32_t offset) const {
    return ColumnStatistic<Consumer::kStepFragments>::load(warp_.storage.statistics(step.operands[1].stage, 0) +
                                                           offset);
  }

  Consumer& warp_;
};

template <AttentionShape kShape, typename Half>
class Backward {
 public:
  __device__ Backward(const AttentionParams& params, AttentionStorage<kShape> storage, int warp)
      : warp_(params, storage, warp),
        turns_(warp_.warpgroup()),
        dq_(params, storage, warp),
        scale_(params.tiling.call.scale.read<float>()) {}

  __device__ __forceinline__ void run(const Tile& tile) {
    const WarpgroupSteps steps = warp_.steps_of(tile);
    const WarpBand band = warp_.band_of(tile);
    const Rows rows(warp_, tile, scale_);
    Sums sums;
    clear(sums);
    if (steps.count() > 0) {
      mainloop(tile, steps, band, rows, sums);
    } else {
      rows.release();
    }
    store_gradients<kShape, Half>(warp_.params, tile, warp_.warp, sums,
                                  [&](int half) { return rows.has_gradient(tile, half); });
  }

 private:
  using Consumer = AttentionConsumer<kShape, Half>;
  static constexpr bool kHasDv = kShape.transposed(), kAddsDq = kShape.adds_dq();
  using Rows = std::conditional_t<kHasDv, KeyRows<kShape, Half>, QueryRows<kShape, Half>>;
  using Sums = float[kShape.accumulators()];  ///< dq, or dk and then dv.

  using Scores = Consumer::Scores;

  /// dP starts only once the last step's products are done, as it needs their operands' registers.
  __device__ __forceinline__ void mainloop(const Tile& tile, const WarpgroupSteps& steps, const WarpBand& band,
                                           const Rows& rows, Sums& sums) {
    const float scale = scale_ * kLog2E;
    typename Consumer::Weights rounded_p, rounded_ds;
    Step last{}, step = warp_.step(steps, 0);
    const auto start_sums = [&]() BSGEMM_INLINED {
      fence_accumulators(sums);
      wgmma_fence();
      warp_.template accumulate<0>(rounded_ds, last, sums);
      if constexpr (kHasDv) warp_.template accumulate<1>(rounded_p, last, sums + kShape.width / 2);
      wgmma_commit();
    };
    const auto release_last = [&]() BSGEMM_INLINED {
      fence_accumulators(sums);
      warp_.template release<0>(last);
      if constexpr (kHasDv) warp_.template release<1>(last);
    };
    const auto take_step = [&](uint32_t index, auto follows) BSGEMM_INLINED {
      const Step taken = step;
      Scores p, ds;
      turns_.wait(taken);
      if constexpr (follows) start_sums();
      warp_.template wait_for<0>(step);
      wgmma_fence();
      warp_.template multiply<0>(rows.operand(0), step, p);
      wgmma_commit();
      warp_.template wait_for<1>(step);
      const auto mask = warp_.mask_of(step, band);
      if constexpr (follows) {
        wgmma_wait<1>();
        release_last();
      }
      // wgmma keeps shared memory so busy that a load must start long before it is needed.
      const auto lse = rows.lse(step);
      const auto start_dp = [&]() BSGEMM_INLINED {
        wgmma_fence();
        warp_.template multiply<1>(rows.operand(1), taken, ds);
        wgmma_commit();
      };
      if constexpr (kAddsDq && follows) {
        dq_.multiply(ds);  // In the registers of dP, which waits.
      } else {
        start_dp();
      }
      turns_.pass(taken);

      wgmma_wait<1>();
      fence_accumulators(p);
      to_probabilities(lse, scale, p);
      const auto delta = rows.delta(step);
      last = step;
      step = warp_.step(steps, index + 1);
      mask.fill(0, p);
      if constexpr (kAddsDq && follows) {
        wgmma_wait();
        dq_.add(ds);
        start_dp();
      }

      wgmma_wait();
      fence_accumulators(ds);
      if constexpr (!kHasDv) warp_.template release<1>(last);
      to_score_gradients(delta, scale_, p, ds);
      if constexpr (kHasDv) mask.fill(0, ds);  // A key that no query sees may have a NaN in v, and so in dP.
      round_fragments<Half>(ds, rounded_ds);
      if constexpr (kHasDv) round_fragments<Half>(p, rounded_p);
      if constexpr (kAddsDq) dq_.share(tile, last, rounded_ds);
    };
    take_step(0, std::false_type{});
#pragma unroll 1
    for (uint32_t index = 1; index < steps.count(); index++) take_step(index, std::true_type{});
    if constexpr (!kAddsDq) rows.release();
    start_sums();
    wgmma_wait();
    release_last();
    if constexpr (kAddsDq) {
      Scores dq;
      dq_.multiply(dq);
      wgmma_wait();
      rows.release();
      dq_.add(dq);
    }
  }

  Consumer warp_;
  Turns<kHasDv && !kAddsDq> turns_;
  AtomicDq<kShape, Half> dq_;
  float scale_;
};

template <AttentionPass kPass, int kWidth, typename Half>
__global__ __launch_bounds__(TwoConsumers::kThreads,
                             1) void attention_backward(const __grid_constant__ AttentionParams params) {
  constexpr AttentionShape kShape{kPass, kWidth};
  run_attention<kShape, Backward<kShape, Half>>(params);
}

template <AttentionPass kPass>
void launch_pass(int width, const AttentionParams& params, cudaStream_t stream) {
  launch_attention<kPass>(width, params, stream, []<typename Half, typename Width>(Half, Width) {
    return &attention_backward<kPass, Width::value, Half>;
  });
}

}  // namespace

void launch_attention_backward(const AttentionShape& shape, const AttentionParams& params, cudaStream_t stream) {
  if (shape.pass == AttentionPass::kDq) {
    launch_pass<AttentionPass::kDq>(shape.width, params, stream);
  } else if (shape.adds_dq()) {
    launch_pass<AttentionPass::kDkDvDq>(shape.width, params, stream);
  } else {
    launch_pass<AttentionPass::kDkDv>(shape.width, params, stream);
  }
}

}  // namespace bsgemm::cuda::sm90
