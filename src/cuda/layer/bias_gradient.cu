// Column sums. Where the columns alone cannot fill the GPU, the rows are split, and a second pass of the same kernel
// adds the parts in a fixed order.
#include <algorithm>

#include "cuda/layer/gradients.h"
#include "cuda/parts/epilogue.cuh"
#include "cuda/parts/vector.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda {
namespace {

/// A CTA is a square of threads, with x along memory.
constexpr int kSide = 16;
constexpr int kThreads = kSide * kSide;
constexpr int kCtasPerMultiprocessor = 12;
constexpr int kLeastItemsInSplit = 4 * kSide;

/// A column's sum runs over items: rows, or for a column-major input, vectors down the column.
struct ColumnSums {
  BiasGradient gradient;  ///< Its dz is transposed if `column_major`. Split s goes to row s of its output.
  bool column_major;
  int64_t items_in_entry, items;
  int cols_in_cta;

  explicit ColumnSums(const BiasGradient& given)
      : gradient(given),
        column_major(is_column_major(given.dz)),
        items_in_entry(column_major ? ceil_div(given.rows, kVectorLength) : given.rows),
        items(items_in_entry * given.batch.entries(0, given.batch.ndim)),
        cols_in_cta(column_major ? kSide : kSide * kVectorLength) {
    if (column_major) gradient.dz = transposed(given.dz);
  }

  [[nodiscard]] int64_t ctas_across() const { return ceil_div(gradient.cols, cols_in_cta); }
};

/// The thread's sums over every kSide-th item of its split: of eight columns, or eight parts of one column.
template <typename Real>
__device__ __forceinline__ Vector<Real> sum_items(const ColumnSums& work, int64_t col, int first) {
  const BiasGradient& gradient = work.gradient;
  Vector<Real> sums;
  if (col >= gradient.cols) return sums;
  for (int64_t item = blockIdx.y * kSide + first; item < work.items; item += gridDim.y * kSide) {
    const int64_t entry = item < work.items_in_entry ? 0 : item / work.items_in_entry;
    const int64_t row = (item - entry * work.items_in_entry) * (work.column_major ? kVectorLength : 1);
    const VectorPlace place = work.column_major
                                  ? VectorPlace{entry, col, row, {0, clipped(row, kVectorLength, gradient.rows)}}
                                  : VectorPlace{entry, row, col, {0, clipped(col, kVectorLength, gradient.cols)}};
    const Vector<Real> vector =
        load_vector<Real>(gradient.dz, vector_offset(gradient.dz, gradient.batch, place), place.part);
#pragma unroll
    for (int i = 0; i < kVectorLength; i++) sums.at[i] += vector.at[i];
  }
  return sums;
}

template <typename Real>
__global__ void __launch_bounds__(kThreads) column_sums(const __grid_constant__ ColumnSums work) {
  __shared__ Real parts[kSide][kSide * kVectorLength];
  launch_dependents_then_wait();
  const int thread = static_cast<int>(threadIdx.x);
  const int x = thread % kSide;
  const int y = thread / kSide;
  const int64_t first_col = int64_t{blockIdx.x} * work.cols_in_cta;
  const Vector<Real> sums =
      sum_items<Real>(work, first_col + (work.column_major ? y : x * kVectorLength), work.column_major ? x : y);
  if (work.column_major) {
    Real sum = 0;
    for (const Real part : sums.at) sum += part;
    parts[x][y] = sum;
  } else {
#pragma unroll
    for (int i = 0; i < kVectorLength; i++) parts[y][x * kVectorLength + i] = sums.at[i];
  }
  __syncthreads();
  if (thread >= clipped(first_col, work.cols_in_cta, work.gradient.cols)) return;
  Real sum = 0;
  for (const auto& part : parts) sum += part[thread];
  const ElementWriter<Real> writer(work.gradient.out, work.gradient.epilogue, Batch{}, 0, {0, blockIdx.y, first_col});
  writer.write(0, thread, sum);
}

void launch_column_sums(const ColumnSums& work, int64_t splits, cudaStream_t stream) {
  const dim3 ctas(static_cast<unsigned>(work.ctas_across()), static_cast<unsigned>(splits));
  launch_kernel(work.gradient.out.dtype == DType::kF64 ? column_sums<double> : column_sums<float>,
                {.ctas = ctas, .threads = kThreads}, stream, work);
}

}  // namespace

void launch_bias_gradient(const BiasGradient& gradient, const Gpu& gpu, WorkspacePool& pool, cudaStream_t stream) {
  if (gradient.cols == 0) return;
  ColumnSums work(gradient);
  const int64_t splits = std::min(int64_t{kCtasPerMultiprocessor} * gpu.multiprocessors / work.ctas_across(),
                                  work.items / kLeastItemsInSplit);
  if (splits <= 1) {
    launch_column_sums(work, 1, stream);
    return;
  }
  View parts{
      .dtype = compute_type(gradient.out.dtype), .row_stride = round_up(gradient.cols, kVectorLength), .col_stride = 1};
  const Workspace workspace(pool, {.stream = stream},
                            static_cast<size_t>(splits * parts.row_stride * size_of(parts.dtype)));
  parts.data = workspace.data();
  work.gradient.out = parts;
  work.gradient.epilogue = {};
  launch_column_sums(work, splits, stream);
  launch_column_sums(ColumnSums({splits, gradient.cols, Batch{}, parts, gradient.out, gradient.epilogue}), 1, stream);
}

}  // namespace bsgemm::cuda
