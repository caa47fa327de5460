// A CTA computes up to 32 rows by 128 features of one result. It gathers 64 of its tile's columns at a time, whatever
// blocks they come from. Each thread has 4 rows, and every 16th column or feature.
#include <cmath>

#include "cuda/kernels/attention/softmax/generic/kernel.h"
#include "cuda/parts/element.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/ptx/sm80/warp.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::attention::generic {
namespace {

constexpr int kThreads = 128, kThreadRows = 4, kRowThreads = 16, kDepth = 16;
constexpr int kThreadCols = kStepCols / kRowThreads, kThreadWidth = kCtaWidth / kRowThreads;

template <typename Real>
struct SharedStorage {
  alignas(16) Real rows[kDepth][kCtaRows + 4];
  alignas(16) Real weights[kStepCols][kCtaRows + 4];
  Real cols[kDepth][kCtaWidth + 1];
  int32_t col[kStepCols];  ///< -1 for one that none of the CTA's rows sees, which is never read.
  int32_t col_head[kStepCols];
  Tiling::ColPlace col_place[kStepCols];
};

template <typename Real>
__device__ __forceinline__ Real load(const HeadView& view, int64_t offset) {
  return load_element<Real>(view.data, view.dtype, offset);
}

template <typename Real>
class Cta {
 public:
  __device__ Cta(const Params& params, SharedStorage<Real>& shared, const Tile& tile, int32_t row, int32_t feature)
      : params_(params),
        shared_(shared),
        tile_(tile),
        band_(params.tiling.band(tile.length)),
        row_(tile.row + row),
        rows_(min(kCtaRows, params.tiling.group_rows - row)),
        feature_(feature),
        scale_(params.tiling.call.scale.read<Real>()) {}

  __device__ void run() {
    for (Real& most : max_) most = -INFINITY;
    const int64_t cols = int64_t{tile_.spans[kFirstHalf].last} * params_.tiling.subblock;
    for (int64_t first = 0; first < cols; first += kStepCols) {
      if (!gather(first + thread_, cols)) continue;
      Block weights;
      multiply(params_.scores, weights);
      if (params_.weights == Weights::kOnlineSoftmax) {
        update_softmax(weights);
      } else {
        recompute_weights(weights);
      }
      accumulate(weights);
    }
    write();
  }

 private:
  using Block = Real[kThreadRows][kThreadCols];

  [[nodiscard]] __device__ int own_row(int i) const { return thread_ / kRowThreads * kThreadRows + i; }
  [[nodiscard]] __device__ int own_col(int j) const { return thread_ % kRowThreads + j * kRowThreads; }

  [[nodiscard]] __device__ bool sees(int i, int j) const {
    const int32_t row = row_ + own_row(i), col = shared_.col[own_col(j)];
    return col >= 0 && own_row(i) < rows_ && row < band_.rows && col - row >= band_.low && col - row <= band_.high;
  }

  /// Returns whether the rows see any of the step's columns.
  __device__ bool gather(int64_t position, int64_t end) const {
    const Tiling& tiling = params_.tiling;
    int32_t col = -1;
    __syncthreads();
    if (thread_ < kStepCols) {
      if (position < end) {
        const auto found =
            tiling.subblock_at(tile_, static_cast<int32_t>(position / tiling.subblock), tiling.first_col_head(tile_));
        const Band::Span seen = band_.seen_by(row_, rows_);
        col = found.col + static_cast<int32_t>(position % tiling.subblock);
        const auto place = col >= seen.first && col < seen.last ? tiling.place_of(tile_, col) : Tiling::ColPlace{-1, 0};
        if (place.page < 0) col = -1;
        shared_.col_place[thread_] = place;
        shared_.col_head[thread_] = found.head;
      }
      shared_.col[thread_] = col;
    }
    return __syncthreads_or(col >= 0 ? 1 : 0) != 0;
  }

  [[nodiscard]] __device__ Real col_element(const HeadView& view, int col, int32_t feature, int32_t features) const {
    if (shared_.col[col] < 0 || feature >= features) return 0;
    const auto [page, row] = shared_.col_place[col];
    return load<Real>(view, view.offset(page, shared_.col_head[col], row, feature));
  }

  /// Adds the product of kDepth lines of `left` and of shared_.cols.
  template <int kCols>
  __device__ __forceinline__ void add_product(const Real (*left)[kCtaRows + 4],
                                              Real (&sums)[kThreadRows][kCols]) const {
    __syncthreads();
#pragma unroll 4
    for (int k = 0; k < kDepth; k++) {
#pragma unroll
      for (int i = 0; i < kThreadRows * kCols; i++)
        sums[i / kCols][i % kCols] += left[k][own_row(i / kCols)] * shared_.cols[k][own_col(i % kCols)];
    }
    __syncthreads();
  }

  __device__ __forceinline__ void multiply(const Factors& factors, Block& sums) const {
#pragma unroll
    for (int i = 0; i < kThreadRows * kThreadCols; i++) sums[i / kThreadCols][i % kThreadCols] = 0;
    const int k = thread_ % kDepth;
    for (int32_t feature = k; feature - k < factors.depth; feature += kDepth) {
#pragma unroll 4
      for (int row = thread_ / kDepth; row < kCtaRows; row += kThreads / kDepth) {
        const bool inside = row < rows_ && row_ + row < band_.rows && feature < factors.depth;
        const int64_t at = factors.rows.offset(tile_.batch, tile_.head, row_ + row, feature);
        shared_.rows[k][row] = inside ? load<Real>(factors.rows, at) : 0;
      }
#pragma unroll 4
      for (int col = thread_ / kDepth; col < kStepCols; col += kThreads / kDepth)
        shared_.cols[k][col] = col_element(factors.cols, col, feature, factors.depth);
      add_product(shared_.rows, sums);
    }
  }

  __device__ __forceinline__ void update_softmax(Block& scores) {
#pragma unroll
    for (int i = 0; i < kThreadRows; i++) {
      Real most = max_[i];
#pragma unroll
      for (int j = 0; j < kThreadCols; j++) {
        scores[i][j] = sees(i, j) ? scores[i][j] * scale_ : -INFINITY;
        most = fmax(most, scores[i][j]);
      }
      most = reduce_lanes(kRowThreads, most, [](Real a, Real b) { return fmax(a, b); });
      const Real base = most == -INFINITY ? 0 : most, rescale = exp(max_[i] - base);
      max_[i] = most;
      sum_[i] *= rescale;
#pragma unroll
      for (Real& score : scores[i]) sum_[i] += score = exp(score - base);
#pragma unroll
      for (Real& value : result_[i]) value *= rescale;
    }
  }

  __device__ __forceinline__ void recompute_weights(Block& scores) const {
    const Attention& call = params_.tiling.call;
    const bool transposed = params_.tiling.transposed, of_scores = params_.weights == Weights::kScoreGradients;
    Block gradients = {};
    if (of_scores) multiply(params_.gradients, gradients);
#pragma unroll
    for (int at = 0; at < kThreadRows * kThreadCols; at++) {
      const int i = at / kThreadCols, j = at % kThreadCols;
      Real weight = 0;
      if (sees(i, j)) {
        const int32_t head = transposed ? shared_.col_head[own_col(j)] : tile_.head;
        const int32_t query = transposed ? shared_.col[own_col(j)] : row_ + own_row(i);
        const auto* deltas =
            static_cast<const Real*>(params_.deltas) + (tile_.batch * call.heads + head) * call.queries;
        const Real lse = static_cast<const Real*>(call.lse.data)[call.lse.offset(tile_.batch, head, query)];
        weight = exp(scores[i][j] * scale_ - lse);
        if (of_scores) weight *= (gradients[i][j] - deltas[query]) * scale_;
      }
      scores[i][j] = weight;
    }
  }

  __device__ __forceinline__ void accumulate(const Block& weights) {
#pragma unroll
    for (int at = 0; at < kThreadRows * kThreadCols; at++) {
      shared_.weights[own_col(at % kThreadCols)][own_row(at / kThreadCols)] =
          weights[at / kThreadCols][at % kThreadCols];
    }
    static_assert(kThreads == kCtaWidth);
    for (int first = 0; first < kStepCols; first += kDepth) {
#pragma unroll 4
      for (int k = 0; k < kDepth; k++)
        shared_.cols[k][thread_] = col_element(params_.values, first + k, feature_ + thread_, params_.width);
      add_product(shared_.weights + first, result_);
    }
  }

  __device__ __forceinline__ void write() const {
    const Attention& call = params_.tiling.call;
    const HeadView& result = params_.result;
    const bool normalises = params_.weights == Weights::kOnlineSoftmax;
#pragma unroll
    for (int i = 0; i < kThreadRows; i++) {
      const Real sum = normalises ? reduce_lanes(kRowThreads, sum_[i], [](Real a, Real b) { return a + b; }) : 1;
      const int32_t row = row_ + own_row(i);
      if (own_row(i) >= rows_ || row >= (params_.tiling.transposed ? call.keys : call.queries)) continue;
      if (normalises && call.lse.data != nullptr && feature_ + own_col(0) == 0)
        static_cast<Real*>(call.lse.data)[call.lse.offset(tile_.batch, tile_.head, row)] = max_[i] + log(sum);
#pragma unroll
      for (int j = 0; j < kThreadWidth; j++) {
        const int32_t feature = feature_ + own_col(j);
        if (feature >= params_.width) break;
        store_element(result.data, result.dtype, result.offset(tile_.batch, tile_.head, row, feature),
                      sum == 0 ? Real{0} : result_[i][j] / sum);
      }
    }
  }

  const Params& params_;
  SharedStorage<Real>& shared_;
  const Tile& tile_;
  const Band band_;
  const int thread_ = static_cast<int>(threadIdx.x);
  const int32_t row_, rows_, feature_;
  const Real scale_;
  Real max_[kThreadRows] = {}, sum_[kThreadRows] = {}, result_[kThreadRows][kThreadWidth] = {};
};

BSGEMM_PORTABLE int32_t ctas_down(const Params& params) { return ceil_div(params.tiling.group_rows, kCtaRows); }
/// With no features, there is still the log-sum-exp to write.
BSGEMM_PORTABLE int32_t ctas_across(const Params& params) { return params.width > kCtaWidth ? 2 : 1; }
BSGEMM_PORTABLE int64_t cta_count(const Params& params) {
  return int64_t{params.tiling.tiles} * ctas_down(params) * ctas_across(params);
}
static_assert(kMaxHeadSize <= int64_t{2} * kCtaWidth);

template <typename Real>
__global__ void __launch_bounds__(kThreads) attention_pass(const __grid_constant__ Params params) {
  __shared__ SharedStorage<Real> shared;
  launch_dependents_then_wait();
  const int32_t down = ctas_down(params), across = ctas_across(params);
  for (int64_t cta = blockIdx.x; cta < cta_count(params); cta += gridDim.x) {
    Cta<Real>(params, shared, params.tiles[cta / across / down], static_cast<int32_t>(cta / across % down) * kCtaRows,
              static_cast<int32_t>(cta % across) * kCtaWidth)
        .run();
  }
}

template <typename Real>
__global__ void __launch_bounds__(kThreads)
    attention_deltas(const __grid_constant__ AttentionBackward backward, void* deltas) {
  launch_dependents_then_wait();
  const Attention& call = backward.forward;
  for (int64_t at = thread_in_grid() / 32; at < call.batch * call.heads * call.queries; at += threads_in_grid() / 32) {
    const auto element = [&](const HeadView& view, int feature) {
      const int64_t head = at / call.queries;
      return load<Real>(view, view.offset(head / call.heads, head % call.heads, at % call.queries, feature));
    };
    Real sum = 0;
    for (int feature = lane_index(); feature < call.value_size; feature += 32)
      sum += element(backward.dout, feature) * element(call.out, feature);
    sum = reduce_lanes(32, sum, [](Real a, Real b) { return a + b; });
    if (lane_index() == 0) static_cast<Real*>(deltas)[at] = backward.dlse.data ? sum - element(backward.dlse, 0) : sum;
  }
}

}  // namespace

void launch_pass(const Params& params, cudaStream_t stream) {
  launch_kernel(params.tiling.call.q.dtype == DType::kF64 ? attention_pass<double> : attention_pass<float>,
                strided_grid(cta_count(params), kThreads), stream, params);
}

void launch_deltas(const AttentionBackward& backward, void* deltas, cudaStream_t stream) {
  const Attention& call = backward.forward;
  launch_kernel(call.q.dtype == DType::kF64 ? attention_deltas<double> : attention_deltas<float>,
                strided_grid(ceil_div(call.batch * call.heads * call.queries, kThreads / 32), kThreads), stream,
                backward, deltas);
}

}  // namespace bsgemm::cuda::attention::generic
