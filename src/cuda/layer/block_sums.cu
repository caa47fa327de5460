// The gate's gradient and the block norms: a team of threads sums each block, in a fixed order.
#include <algorithm>
#include <bit>

#include "cuda/layer/gradients.h"
#include "cuda/parts/epilogue.cuh"
#include "cuda/parts/vector.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kVectorsPerThread = 4;

struct SumsWork {
  BlockSums sums;
  DevicePattern pattern;
  VectorGrid block_vectors;  ///< Of one block, over the batch.
  int team;                  ///< Threads on one block: a power of two.
};

template <typename Real>
__device__ __forceinline__ Real sum_share(const SumsWork& work, int32_t block, int member) {
  const BlockSums& sums = work.sums;
  const Geometry& geometry = work.pattern.geometry;
  const BlockPosition position = work.pattern.position(block);
  const int64_t row = int64_t{position.row} * geometry.block_rows;
  const int64_t col = int64_t{position.col} * geometry.block_cols;
  const Place corner = sums.storage == Storage::kPacked ? Place{block, 0, 0} : Place{0, row, col};
  Real sum = 0;
  for (int64_t index = member; index < work.block_vectors.vectors; index += work.team) {
    const VectorPlace place = work.block_vectors[index];
    if (row + place.row >= geometry.rows) continue;
    const VectorPart live{0, clipped(col + place.col, place.part.last, geometry.cols)};
    const auto load = [&](const View& view) {
      return load_vector<Real>(view, place_offset(view, corner) + vector_offset(view, sums.batch, place), live);
    };
    const Vector<Real> a = load(sums.a);
    const Vector<Real> b = sums.norms ? a : load(sums.b);
#pragma unroll
    for (int i = 0; i < kVectorLength; i++) sum += a.at[i] * b.at[i];
  }
  return sum;
}

template <typename Real>
__global__ void __launch_bounds__(kThreads, 3) block_sums(const __grid_constant__ SumsWork work) {
  __shared__ Real shares[kThreads];
  launch_dependents_then_wait();
  const int thread = static_cast<int>(threadIdx.x);
  const int member = thread % work.team;
  const int64_t block = thread_in_grid() / work.team;
  const bool has_block = block < work.pattern.blocks;
  shares[thread] = has_block ? sum_share<Real>(work, static_cast<int32_t>(block), member) : Real{0};
  for (int half = work.team / 2; half > 0; half /= 2) {
    __syncthreads();
    if (member < half) shares[thread] += shares[thread + half];
  }
  if (member != 0 || !has_block) return;
  const ElementWriter<Real> writer(work.sums.out, work.sums.epilogue, Batch{}, 0, {0, 0, block});
  writer.write(0, 0, work.sums.norms ? sqrt(shares[thread]) : shares[thread]);
}

}  // namespace

void launch_block_sums(BlockSums sums, DevicePattern pattern, cudaStream_t stream) {
  if (pattern.blocks == 0) return;
  if (is_column_major(sums.a)) {
    sums.a = transposed(sums.a);
    sums.b = transposed(sums.b);
    pattern = transposed(pattern);
  }
  const VectorGrid vectors(sums.batch, pattern.geometry.block_rows, pattern.geometry.block_cols);
  const int team = static_cast<int>(
      std::bit_floor(static_cast<unsigned>(std::clamp<int64_t>(vectors.vectors / kVectorsPerThread, 1, kThreads))));
  const auto ctas = static_cast<unsigned>(ceil_div(pattern.blocks, kThreads / team));
  launch_kernel(sums.out.dtype == DType::kF64 ? block_sums<double> : block_sums<float>,
                {.ctas = ctas, .threads = kThreads}, stream, SumsWork{sums, pattern, vectors, team});
}

}  // namespace bsgemm::cuda
