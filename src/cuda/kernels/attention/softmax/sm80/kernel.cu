// Attention for sm_80 and later. A CTA's four warps each keep 16 rows in their registers. Several CTAs share a
// multiprocessor, so one's softmax overlaps another's products.
#include <cstddef>

#include "cuda/kernels/attention/softmax/backward.cuh"
#include "cuda/kernels/attention/softmax/forward.cuh"
#include "cuda/kernels/attention/softmax/sm80/steps.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::sm80 {
namespace {

constexpr int kThreads = 128;

/// A warp's part in one item.
template <AttentionShape kShape, typename Half>
class AttentionItem {
 public:
  __device__ AttentionItem(const AttentionParams& params, const Tile& tile, uint32_t memory, int warp)
      : params_(params),
        tile_(tile),
        warp_(warp),
        steps_(params, tile, memory, warp),
        band_(params.tiling.band(tile.length), params.tiling.row_of(tile, warp)),
        scale_(params.tiling.call.scale.read<float>()) {}

  __device__ __forceinline__ void run() {
    clear(sums_);
    if constexpr (kShape.pass == AttentionPass::kForward) {
      forward();
    } else if constexpr (kShape.pass == AttentionPass::kDq) {
      find_dq();
    } else {
      find_dk_dv();
    }
  }

 private:
  using Steps = AttentionSteps<kShape, Half>;
  using Tiles = Steps::Tiles;
  static constexpr int kFragments = Steps::kFragments;

  __device__ __forceinline__ void forward() {
    steps_.load_rows(rows_);
    take_sign(scale_, rows_[0]);
    OnlineSoftmax softmax;
    steps_.for_each([&, scale = positive_scale(scale_)](uint32_t stage, uint32_t word) BSGEMM_INLINED {
      const auto mask = steps_.template mask_of<kFragments>(word, band_);
      if (mask.hides_all()) return;
      float scores[8 * kFragments];
      Tiles::multiply(rows_[0], stage, scores);
      mask.fill(-INFINITY, scores);
      const float scale_left = softmax.raise_base(scores, largest_scores(scores), scale,
                                                  [&](const float (&factors)[2]) { scale_rows(factors, sums_); });
      HalfFragment weights[kFragments];
      softmax.to_weights<Half>(scores, scale_left, weights);
      Tiles::accumulate(weights, stage + Steps::kSecondAt, sums_);
    });
    ForwardResults<kShape, Half>{params_, warp_}.finish(tile_, softmax, sums_);
  }

  /// Adds what kCount fragments of a step's columns give, from `tiles` on. `lse()` and `delta()` load their statistics.
  template <int kCount, typename Lse, typename Delta>
  __device__ __forceinline__ void add_gradients(uint32_t tiles, const StepMask<kCount>& mask, Lse lse, Delta delta) {
    if (mask.hides_all()) return;
    float p[8 * kCount], ds[8 * kCount];
    Tiles::multiply(rows_[0], tiles, p);
    Tiles::multiply(rows_[1], tiles + Steps::kSecondAt, ds);
    to_probabilities(lse(), scale_ * kLog2E, p);
    to_score_gradients(delta(), scale_, p, ds);
    mask.fill(0, ds);
    HalfFragment rounded[kCount];
    if constexpr (kShape.transposed()) {
      mask.fill(0, p);
      round_fragments<Half>(p, rounded);
      Tiles::accumulate(rounded, tiles + Steps::kSecondAt, sums_ + kShape.width / 2);
    }
    round_fragments<Half>(ds, rounded);
    Tiles::accumulate(rounded, tiles, sums_);
  }

  __device__ __forceinline__ void find_dq() {
    RowStatistics statistics(params_, tile_, warp_);
    steps_.load_rows(rows_);
    statistics.find_delta<Half>(rows_[1], rows_[2], scale_);
    statistics.store(params_, tile_);
    steps_.for_each([&](uint32_t stage, uint32_t word) BSGEMM_INLINED {
      add_gradients(
          stage, steps_.template mask_of<kFragments>(word, band_), [&] { return statistics.lse; },
          [&] { return statistics.delta; });
    });
    store_gradients<kShape, Half>(params_, tile_, warp_, sums_, [&](int half) { return statistics.sees_a_key(half); });
  }

  __device__ __forceinline__ void find_dk_dv() {
    // Two wide results leave registers for the scores of only one fragment.
    constexpr int kCount = kShape.width == 64 ? kFragments : 1;
    steps_.load_rows(rows_);
    steps_.for_each([&](uint32_t stage, uint32_t word) BSGEMM_INLINED {
#pragma unroll 1
      for (int first = 0; first < kFragments; first += kCount) {
        const uint32_t statistics = stage + Steps::kStatisticsAt + first * sizeof(QueryStatistics);
        add_gradients(
            stage + first * Tiles::kBytes, steps_.template mask_of<kCount>(word, band_, first),
            [&] { return ColumnStatistic<kCount>::load(statistics + offsetof(QueryStatistics, lse)); },
            [&] { return ColumnStatistic<kCount>::load(statistics + offsetof(QueryStatistics, delta)); });
      }
    });
    store_gradients<kShape, Half>(params_, tile_, warp_, sums_,
                                  [&](int half) { return is_valid_key(params_.tiling, tile_, warp_, half); });
  }

  const AttentionParams& params_;
  const Tile& tile_;
  int warp_;
  Steps steps_;
  WarpBand band_;
  float scale_;
  Tiles::Rows rows_[kShape.row_operands()];
  float sums_[kShape.accumulators()];
};

template <AttentionPass kPass, int kWidth, typename Half>
__global__ __launch_bounds__(kThreads,
                             most_ctas(kPass,
                                       kWidth)) void attention_kernel(const __grid_constant__ AttentionParams params) {
  constexpr AttentionShape kShape{kPass, kWidth, true};
  const uint32_t memory = shared_base();
  Tile& tile = *shared_pointer<Tile>(memory + shared_bytes(kShape) - sizeof(Tile));
  launch_dependents_then_wait();
#pragma unroll 1
  for (bool is_first = true;; is_first = false) {
    if (threadIdx.x == 0) {
      const uint32_t index = is_first ? blockIdx.x : atomicAdd(&params.queue.cursor->next, 1);
      tile = index < params.queue.cursor->end ? params.tile_of(params.queue.items[index]) : Tile{.splits = 0};
    }
    __syncthreads();
    if (warp_uniform(int{tile.splits}) == 0) return;
    AttentionItem<kShape, Half>(params, tile, memory, warp_index()).run();
    __syncthreads();
  }
}

template <AttentionPass kPass>
auto* kernel_for(int width, DType dtype) {
  if (dtype == DType::kF16)
    return width == 64 ? &attention_kernel<kPass, 64, __half> : &attention_kernel<kPass, 128, __half>;
  return width == 64 ? &attention_kernel<kPass, 64, __nv_bfloat16> : &attention_kernel<kPass, 128, __nv_bfloat16>;
}

}  // namespace

void launch_attention(const AttentionShape& shape, const AttentionParams& params, cudaStream_t stream) {
  const DType dtype = params.tiling.call.q.dtype;
  auto* kernel = kernel_for<AttentionPass::kForward>(shape.width, dtype);
  if (shape.pass == AttentionPass::kDq) kernel = kernel_for<AttentionPass::kDq>(shape.width, dtype);
  if (shape.pass == AttentionPass::kDkDv) kernel = kernel_for<AttentionPass::kDkDv>(shape.width, dtype);
  const size_t bytes = shared_bytes(shape);
  launch_kernel(kernel, {static_cast<unsigned>(params.queue.ctas), kThreads, bytes}, stream, params);
}

}  // namespace bsgemm::cuda::sm80
