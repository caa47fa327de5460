#include "cuda/kernels/attention/chain/middle.h"
#include "cuda/parts/epilogue.cuh"
#include "cuda/parts/vector.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda {
namespace {

constexpr int kThreads = 256;

/// A bit for each element of the vector that lies in a block.
__device__ uint32_t present_elements(const MiddleTile& tile, const VectorPlace& place) {
  if (!tile.masked) return ~0U;
  const Geometry& geometry = tile.mask.geometry;
  const int32_t block_row = static_cast<int32_t>(tile.first_row + place.row) / geometry.block_rows;
  const auto first_col = static_cast<int32_t>(tile.first_col + place.col);
  uint32_t present = 0;
  for (int i = 0; i < place.part.last;) {
    const int count = min(geometry.block_cols - (first_col + i) % geometry.block_cols, kVectorLength);
    if (tile.mask.find({block_row, (first_col + i) / geometry.block_cols}) != kAbsentBlock) {
      present |= ((1U << count) - 1) << i;
    }
    i += count;
  }
  return present;
}

template <typename Real>
__global__ void __launch_bounds__(kThreads)
    middle_kernel(const __grid_constant__ MiddleTile tile, const VectorGrid grid) {
  launch_dependents_then_wait();
  const Real slope = tile.slope.read<Real>();
  for (int64_t index = thread_in_grid(); index < grid.vectors; index += threads_in_grid()) {
    const VectorPlace place = grid[index];
    Vector<Real> vector = load_vector<Real>(tile.from, vector_offset(tile.from, tile.batch, place), place.part);
    const uint32_t present = present_elements(tile, place);
#pragma unroll
    for (int i = 0; i < kVectorLength; i++) {
      vector.at[i] = (present >> i & 1) == 0 ? 0 : activate_out_of_line(tile.activation, vector.at[i], slope);
    }
    store_vector(tile.to, vector_offset(tile.to, tile.batch, place), place.part, vector);
  }
}

}  // namespace

void launch_middle(const MiddleTile& tile, cudaStream_t stream) {
  const VectorGrid grid(tile.batch, tile.rows, tile.cols);
  launch_kernel(tile.to.dtype == DType::kF64 ? middle_kernel<double> : middle_kernel<float>,
                strided_grid(ceil_div(grid.vectors, kThreads), kThreads), stream, tile, grid);
}

}  // namespace bsgemm::cuda
