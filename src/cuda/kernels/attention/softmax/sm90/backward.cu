// Attention's backward pass, as two kernels that each compute the probabilities P and their gradients dP again.
//
//   dq:      S = q k^T,  dP = dout v^T,  dS = P (dP - delta),  dq += dS k
//   dk, dv:  S = k q^T,  dP = v dout^T,  dS likewise,          dk += dS q,  dv += P dout
//
// That is seven products where one kernel would take five, but that kernel would add to dq in no fixed order.
#include <cmath>
#include <type_traits>

#include "cuda/kernels/attention/softmax/sm90/consumer.cuh"
#include "cuda/kernels/attention/softmax/sm90/epilogue.cuh"

namespace bsgemm::cuda::sm90 {
namespace {

/// A statistic of the query of each of a thread's elements of a fragment.
struct FragmentStatistic {
  float at[8];
};

/// The rows are queries. They stay in registers, which frees their stage for the next item's.
template <AttentionShape kShape, typename Half>
class QueryRows {
 public:
  using Consumer = AttentionConsumer<kShape, Half>;

  __device__ __forceinline__ QueryRows(Consumer& warp, const Tile& tile) {
    const AttentionParams& params = warp.params;
    const WarpRows rows(params.tiling, tile, warp.warp);
    float dlse[2] = {};
#pragma unroll
    for (int half = 0; half < 2; half++) {
      if (!rows.has(half)) continue;
      lse_[half] = *rows.in<float>(params.tiling.call.lse, half) * kLog2E;
      if (params.dlse.data != nullptr) dlse[half] = *rows.in<float>(params.dlse, half);
    }
    typename Consumer::RowOperand out;
    warp.wait_for_rows();
    warp.load_rows(0, operands_[0]);
    warp.load_rows(1, operands_[1]);
    warp.load_rows(2, out);
#pragma unroll
    for (int i = 0; i < 8 * Consumer::kRowFragments; i++)
      delta_[row_half(i)] += widen<Half>(operands_[1][i / 8], i % 8) * widen<Half>(out[i / 8], i % 8);
#pragma unroll
    for (int half = 0; half < 2; half++) delta_[half] = row_sum(delta_[half]) - dlse[half];
    warp.release_rows();

    if (rows.count <= 0 || tile.split != 0 || lane_index() % 4 != 0) return;
    QueryStatistics& statistics = *params.statistics_of(rows.batch, rows.head, rows.first);
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const int element = lane_index() / 4 % 2 + 2 * half;
      reinterpret_cast<float*>(&statistics.lse[lane_index() / 8])[element] = lse_[half];
      reinterpret_cast<float*>(&statistics.delta[lane_index() / 8])[element] = delta_[half];
    }
  }

  [[nodiscard]] __device__ const typename Consumer::RowOperand& operand(int index) const { return operands_[index]; }
  [[nodiscard]] __device__ FragmentStatistic lse(Step /*step*/, int /*fragment*/) const { return by_row(lse_); }
  [[nodiscard]] __device__ FragmentStatistic delta(Step /*step*/, int /*fragment*/) const { return by_row(delta_); }
  [[nodiscard]] __device__ bool has_gradient(const Tile& /*tile*/, int half) const { return lse_[half] != -INFINITY; }
  __device__ void release() const {}

 private:
  __device__ static FragmentStatistic by_row(const float (&rows)[2]) {
    return {{rows[0], rows[0], rows[1], rows[1], rows[0], rows[0], rows[1], rows[1]}};
  }

  typename Consumer::RowOperand operands_[2];
  float lse_[2] = {}, delta_[2] = {};
};

/// The rows are keys. Two results leave no registers for them, so wgmma reads them from shared memory.
template <AttentionShape kShape, typename Half>
class KeyRows {
 public:
  using Consumer = AttentionConsumer<kShape, Half>;

  __device__ KeyRows(Consumer& warp, const Tile& /*tile*/) : warp_(warp) { warp.wait_for_rows(); }

  [[nodiscard]] __device__ SmemSlices<true> operand(int index) const { return warp_.rows_in_place(index); }
  [[nodiscard]] __device__ FragmentStatistic lse(Step step, int fragment) const {
    return by_col(statistics(step, fragment).lse);
  }
  [[nodiscard]] __device__ FragmentStatistic delta(Step step, int fragment) const {
    return by_col(statistics(step, fragment).delta);
  }
  [[nodiscard]] __device__ bool has_gradient(const Tile& tile, int half) const {
    return warp_.params.tiling.row_of(tile, warp_.warp) + WarpRows::in_group(half) < tile.length;
  }
  __device__ void release() const { warp_.release_rows(); }

 private:
  [[nodiscard]] __device__ const QueryStatistics& statistics(Step step, int fragment) const {
    return *shared_pointer<QueryStatistics>(warp_.storage.statistics(Consumer::template stage_of<1>(step), fragment));
  }
  __device__ static FragmentStatistic by_col(const float4 (&all)[4]) {
    const float4 cols = all[lane_index() % 4];
    return {{cols.x, cols.y, cols.x, cols.y, cols.z, cols.w, cols.z, cols.w}};
  }

  Consumer& warp_;
};

template <AttentionShape kShape, typename Half>
class Backward {
 public:
  __device__ Backward(const AttentionParams& params, AttentionStorage<kShape> storage, int warp)
      : warp_(params, storage, warp), scale_(params.tiling.call.scale.read<float>()) {}

  __device__ __forceinline__ void run(const Tile& tile) {
    const WarpgroupSteps steps = warp_.steps_of(tile);
    const WarpBand band = warp_.band_of(tile);
    const Rows rows(warp_, tile);
    Sums sums;
    clear(sums);
    if (steps.count() > 0) {
      mainloop(steps, band, rows, sums);
    } else {
      rows.release();
    }
    store(tile, rows, sums);
  }

 private:
  using Consumer = AttentionConsumer<kShape, Half>;
  static constexpr bool kHasDv = kShape.pass == AttentionPass::kDkDv;
  using Rows = std::conditional_t<kHasDv, KeyRows<kShape, Half>, QueryRows<kShape, Half>>;
  using Sums = float[kShape.accumulators()];  ///< dq, or dk and then dv.
  static constexpr int kDvAt = kShape.width / 2;

  using Scores = typename Consumer::Scores;

  __device__ __forceinline__ static void to_probabilities(const Rows& rows, Step step, float scale, Scores& scores) {
#pragma unroll
    for (int i = 0; i < 8 * Consumer::kStepFragments; i++)
      scores[i] = exp2_approx(fmaf(scores[i], scale, -rows.lse(step, i / 8).at[i % 8]));
  }

  __device__ __forceinline__ static void to_score_gradients(const Rows& rows, Step step, const Scores& p, Scores& dp) {
#pragma unroll
    for (int i = 0; i < 8 * Consumer::kStepFragments; i++) dp[i] = p[i] * (dp[i] - rows.delta(step, i / 8).at[i % 8]);
  }

  /// dP starts only once the last step's products are done, as it needs their operands' registers.
  __device__ __forceinline__ void mainloop(const WarpgroupSteps& steps, const WarpBand& band, const Rows& rows,
                                           Sums& sums) {
    const float scale = scale_ * kLog2E;
    typename Consumer::Weights rounded_p, rounded_ds;
    Step last{};
    const auto start_sums = [&]() BSGEMM_INLINED {
      fence_accumulators(sums);
      wgmma_fence();
      warp_.template accumulate<0>(rounded_ds, last, sums);
      if constexpr (kHasDv) warp_.template accumulate<1>(rounded_p, last, sums + kDvAt);
      wgmma_commit();
    };
    const auto release_last = [&]() BSGEMM_INLINED {
      fence_accumulators(sums);
      warp_.template release<0>(last);
      if constexpr (kHasDv) warp_.template release<1>(last);
    };
    const auto take_step = [&](uint32_t index, auto follows) BSGEMM_INLINED {
      const Step step = steps[index];
      Scores p, ds;
      if constexpr (follows) start_sums();
      warp_.template wait_for<0>(step);
      wgmma_fence();
      warp_.template multiply<0>(rows.operand(0), step, p);
      wgmma_commit();
      if constexpr (follows) {
        wgmma_wait<1>();
        release_last();
      }
      warp_.template wait_for<1>(step);
      wgmma_fence();
      warp_.template multiply<1>(rows.operand(1), step, ds);
      wgmma_commit();
      const auto mask = warp_.mask_of(step, band);

      wgmma_wait<1>();
      fence_accumulators(p);
      to_probabilities(rows, step, scale, p);
      mask.fill(0, p);

      wgmma_wait();
      fence_accumulators(ds);
      if constexpr (!kHasDv) warp_.template release<1>(step);
      to_score_gradients(rows, step, p, ds);
      if constexpr (kHasDv) mask.fill(0, ds);  // A key that no query sees may have a NaN in v, and so in dP.
      round_fragments<Half>(ds, rounded_ds);
      if constexpr (kHasDv) round_fragments<Half>(p, rounded_p);
      last = step;
    };
    take_step(0, std::false_type{});
#pragma unroll 1
    for (uint32_t index = 1; index < steps.count(); index++) take_step(index, std::true_type{});
    rows.release();
    start_sums();
    wgmma_wait();
    release_last();
  }

  __device__ __forceinline__ void store(const Tile& tile, const Rows& rows, Sums& sums) const {
    const AttentionParams& params = warp_.params;
    const WarpRows stored(params.tiling, tile, warp_.warp);
    if (stored.count <= 0) return;
    if (tile.splits > 1) {
      const SplitResults<kShape> results(params, tile, warp_.warp);
      if (!results.store(sums)) return;
      results.add(sums, [](int /*split*/) { return float2{1, 1}; });
    }
    const auto store_result = [&](int index, float factor) BSGEMM_INLINED {
      const float factors[] = {rows.has_gradient(tile, 0) ? factor : 0, rows.has_gradient(tile, 1) ? factor : 0};
      store_rows<kShape.width, Half>(params.results[index], stored, sums + index * kDvAt, factors);
    };
    store_result(0, scale_);
    if constexpr (kHasDv) store_result(1, 1);
  }

  Consumer warp_;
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
  } else {
    launch_pass<AttentionPass::kDkDv>(shape.width, params, stream);
  }
}

}  // namespace bsgemm::cuda::sm90
