// Adds each token's results, in the order of its choices. A warp has a segment of one token's columns, and a lane a few
// vectors of it: with only one, the instructions around the loads would take longer than memory does.
#include "cuda/kernels/gemm/experts/element_types.cuh"
#include "cuda/kernels/gemm/experts/steps.h"
#include "cuda/parts/element.cuh"
#include "cuda/parts/vector.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/ptx/sm80/warp.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::experts {
namespace {

constexpr int kWarps = 4;
constexpr int kLaneVectors = 2, kVectorSpacing = 32 * kVectorLength, kSegmentCols = kLaneVectors * kVectorSpacing;

/// Adds `count` results, of which lane k has the k-th's row and weight. The other lanes have row -1. The rows are
/// padded, so a last vector can be read whole.
template <typename T>
__device__ __forceinline__ void add_results(const Combination& work, int32_t own_row, RealOf<T> own_weight, int count,
                                            int64_t col, Vector<RealOf<T>> (&sums)[kLaneVectors]) {
  constexpr int kInFlight = 8 / static_cast<int>(sizeof(T));
#pragma unroll 1
  for (int first = 0; first < count; first += kInFlight) {
    LoadedVector<T> results[kInFlight][kLaneVectors];
#pragma unroll
    for (int k = 0; k < kInFlight; k++) {
      const int32_t row = shuffle(own_row, first + k);
      const T* start = static_cast<const T*>(work.rows.data) + row * work.rows.row_stride + col;
#pragma unroll
      for (int j = 0; j < kLaneVectors; j++) {
        if (row >= 0 && col + j * kVectorSpacing < work.width) results[k][j].load_aligned(start + j * kVectorSpacing);
      }
    }
#pragma unroll
    for (int n = 0; n < kInFlight * kLaneVectors; n++) {
      const RealOf<T> weight = shuffle(own_weight, first + n / kLaneVectors);
      const auto result = results[n / kLaneVectors][n % kLaneVectors].widened();
      auto& sum = sums[n % kLaneVectors];
#pragma unroll
      for (int i = 0; i < kVectorLength; i++) sum.at[i] = fma(weight, result.at[i], sum.at[i]);
    }
  }
}

/// The grid's x is for tokens, and its y for segments.
template <typename T>
__global__ void __launch_bounds__(32 * kWarps) combine(const __grid_constant__ Combination work) {
  using Real = RealOf<T>;
  launch_dependents_then_wait();
  const int64_t token = blockIdx.x;
  const int64_t first_segment = blockIdx.y * kWarps + warp_index();
#pragma unroll 1
  for (int64_t start = first_segment * kSegmentCols; start < work.width;
       start += int64_t{gridDim.y} * kWarps * kSegmentCols) {
    const int64_t col = start + lane_index() * kVectorLength;
    Vector<Real> sums[kLaneVectors];
#pragma unroll 1
    for (int64_t first = 0; first < work.top; first += 32) {
      const int64_t k = first + lane_index();
      const int32_t row = k < work.top ? work.row_of_slot[token * work.top + k] : -1;
      const bool has_weight = k < work.top && work.weights.data != nullptr;
      const Real weight = has_weight ? load_element<Real>(work.weights, place_offset(work.weights, {0, token, k})) : 1;
      add_results<T>(work, row, row < 0 ? 0 : weight, clipped(first, 32, work.top), col, sums);
    }
#pragma unroll
    for (int j = 0; j < kLaneVectors; j++) {
      const int64_t at = col + j * kVectorSpacing;
      store_vector(work.out, place_offset(work.out, {0, token, at}), {0, clipped(at, kVectorLength, work.width)},
                   sums[j]);
    }
  }
}

}  // namespace

void launch_combination(const Combination& combination, cudaStream_t stream) {
  constexpr int64_t kMostCtasInY = 65535;
  const dim3 ctas(static_cast<unsigned>(combination.tokens),
                  static_cast<unsigned>(std::min(ceil_div(combination.width, kWarps * kSegmentCols), kMostCtasInY)));
  launch_kernel(kernel_for(combination.rows.dtype, []<typename T>(T) { return &combine<T>; }), {ctas, 32 * kWarps},
                stream, combination);
}

}  // namespace bsgemm::cuda::experts
