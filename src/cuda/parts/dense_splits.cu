#include "cuda/parts/dense_splits.h"
#include "cuda/parts/epilogue.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kPartsAtOnce = 4;
/// More would leave too few registers for the loads in flight.
constexpr int kCtasAtOnce = 8;
constexpr int kMostLanesPerRun = 8;

/// Parts `first`, `first + step`, and so on.
__device__ Vector<float> add_some_parts(const float* start, int64_t part_stride, int count, int first, int step) {
  Vector<float> sum;
#pragma unroll 1
  for (int part = first; part < count;) {
    Vector<float> loaded[kPartsAtOnce];
#pragma unroll
    for (Vector<float>& run : loaded) {
      if (part < count) run = load_aligned(start + part * part_stride);
      part += step;
    }
#pragma unroll
    for (const Vector<float>& run : loaded) {
#pragma unroll
      for (int i = 0; i < kVectorLength; i++) sum.at[i] += run.at[i];
    }
  }
  return sum;
}

/// A warp takes `runs_in_warp` neighbouring runs, and the lanes that share one take turns at its parts.
__global__ void __launch_bounds__(kThreads, kCtasAtOnce)
    add_parts(const __grid_constant__ SplitSums sums, const VectorGrid grid, int runs_in_warp) {
  launch_dependents();
  const int lane = lane_index();
  const int64_t index = thread_in_grid() / 32 * runs_in_warp + (lane & (runs_in_warp - 1));
  const VectorPlace place = grid[min(index, grid.vectors - 1)];
  const float* start = sums.parts + (place.entry * sums.rows + place.row) * sums.pitch + place.col;
  const int64_t part_stride = sums.batch.entries(0, sums.batch.ndim) * sums.rows * sums.pitch;
  const int turn = lane / runs_in_warp, turns = 32 / runs_in_warp;
  wait_for_prior_grid();

  Vector<float> sum = add_some_parts(start, part_stride, sums.count, turn, turns);
  for (int distance = runs_in_warp; distance < 32; distance *= 2) {
#pragma unroll
    for (float& value : sum.at) value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  if (turn != 0 || index >= grid.vectors) return;
  VectorWriter(sums.out, sums.epilogue)
      .write([&](const View& view) { return vector_offset(view, sums.batch, place); }, place.part, sum);
}

}  // namespace

void load_add_parts() { load_kernel(add_parts); }

void launch_add_parts(const SplitSums& sums, cudaStream_t stream) {
  int lanes_per_run = 1;
  while (lanes_per_run < kMostLanesPerRun && lanes_per_run * kPartsAtOnce < sums.count) lanes_per_run *= 2;
  const VectorGrid grid(sums.batch, sums.rows, sums.cols);
  const auto ctas = static_cast<unsigned>(ceil_div(grid.vectors * lanes_per_run, kThreads));
  launch_kernel(add_parts, {ctas, kThreads}, stream, sums, grid, 32 / lanes_per_run);
}

}  // namespace bsgemm::cuda
