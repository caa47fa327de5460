// Adds each token's results, in the order of its choices. A thread has one vector of the token.
#include "cuda/kernels/gemm/experts/element_types.cuh"
#include "cuda/kernels/gemm/experts/steps.h"
#include "cuda/parts/vector.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::experts {
namespace {

constexpr int kThreads = 128;

/// 1 for a choice that is skipped, whose result is zeros. It takes no branch, so several can be in flight.
template <typename T>
__device__ __forceinline__ RealOf<T> weight_of(const Combination& work, int64_t token, int64_t k, bool is_routed) {
  const View& view = work.weights;
  const int64_t offset = place_offset(view, {0, token, k});
  const bool is_given = is_routed && view.data != nullptr, is_wide = view.dtype != work.rows.dtype;
  const T narrow = is_given && !is_wide ? static_cast<const T*>(view.data)[offset] : T{1};
  return is_given && is_wide ? static_cast<const RealOf<T>*>(view.data)[offset] : static_cast<RealOf<T>>(narrow);
}

template <typename T>
__global__ void __launch_bounds__(kThreads) combine(const __grid_constant__ Combination work, const VectorGrid grid) {
  using Real = RealOf<T>;
  constexpr int kInFlight = 8 / static_cast<int>(sizeof(T));
  launch_dependents_then_wait();
  for (int64_t index = thread_in_grid(); index < grid.vectors; index += threads_in_grid()) {
    const VectorPlace place = grid[index];
    Vector<Real> sum;
#pragma unroll 1
    for (int64_t first = 0; first < work.top; first += kInFlight) {
      int32_t rows[kInFlight];
      LoadedVector<T> results[kInFlight];
#pragma unroll
      for (int k = 0; k < kInFlight; k++) {
        rows[k] = first + k < work.top ? work.row_of_slot[place.row * work.top + first + k] : -1;
      }
#pragma unroll
      for (int k = 0; k < kInFlight; k++) {
        if (rows[k] < 0) continue;
        results[k].load(static_cast<const T*>(work.rows.data) + rows[k] * work.rows.row_stride + place.col, 1,
                        place.part);
      }
      Real weights[kInFlight];
#pragma unroll
      for (int k = 0; k < kInFlight; k++) weights[k] = weight_of<T>(work, place.row, first + k, rows[k] >= 0);
#pragma unroll
      for (int k = 0; k < kInFlight; k++) {
        const Vector<Real> result = results[k].widened();
#pragma unroll
        for (int i = 0; i < kVectorLength; i++) sum.at[i] = fma(weights[k], result.at[i], sum.at[i]);
      }
    }
    store_vector(work.out, place_offset(work.out, {0, place.row, place.col}), place.part, sum);
  }
}

}  // namespace

void launch_combination(const Combination& combination, cudaStream_t stream) {
  const VectorGrid grid({}, combination.tokens, combination.width);
  launch_kernel(kernel_for(combination.rows.dtype, []<typename T>(T) { return &combine<T>; }),
                strided_grid(ceil_div(grid.vectors, kThreads), kThreads), stream, combination, grid);
}

}  // namespace bsgemm::cuda::experts
