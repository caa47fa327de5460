#include "cuda/grid.cuh"
#include "cuda/launch.h"
#include "cuda/run_writer.cuh"
#include "cuda/split/add_parts.h"

namespace bsgemm::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kPartsAtOnce = 4;
/// More would leave too few registers for the loads in flight.
constexpr int kCtasAtOnce = 8;
constexpr int kMostLanesPerRun = 8;

/// Parts `first`, `first + step`, and so on.
__device__ Run<float> add_some_parts(const float* start, int64_t part_stride, int count, int first, int step) {
  Run<float> sum;
#pragma unroll 1
  for (int part = first; part < count;) {
    Run<float> loaded[kPartsAtOnce];
#pragma unroll
    for (Run<float>& run : loaded) {
      if (part < count) run = load_whole_run(start + part * part_stride);
      part += step;
    }
#pragma unroll
    for (const Run<float>& run : loaded) {
#pragma unroll
      for (int i = 0; i < kRunLength; i++) sum.at[i] += run.at[i];
    }
  }
  return sum;
}

/// A warp takes `runs_in_warp` neighbouring runs, and the lanes that share one take turns at its parts.
__global__ void __launch_bounds__(kThreads, kCtasAtOnce)
    add_parts(const __grid_constant__ SplitSums sums, const RunGrid grid, int runs_in_warp) {
  let_next_grid_start();
  const int lane = lane_index();
  const int64_t index = thread_in_grid() / 32 * runs_in_warp + (lane & (runs_in_warp - 1));
  const RunPlace place = grid[min(index, grid.runs - 1)];
  const float* start = sums.parts + (place.entry * sums.rows + place.row) * sums.pitch + place.col;
  const int64_t part_stride = sums.batch.entries(0, sums.batch.ndim) * sums.rows * sums.pitch;
  const int turn = lane / runs_in_warp, turns = 32 / runs_in_warp;
  wait_for_prior_grid();

  Run<float> sum = add_some_parts(start, part_stride, sums.count, turn, turns);
  for (int distance = runs_in_warp; distance < 32; distance *= 2) {
#pragma unroll
    for (float& value : sum.at) value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  if (turn != 0 || index >= grid.runs) return;
  RunWriter(sums.out, sums.epilogue)
      .write([&](const View& view) { return run_offset(view, sums.batch, place); }, place.part, sum);
}

}  // namespace

void load_add_parts() { load_kernel(add_parts); }

void launch_add_parts(const SplitSums& sums, const DeviceTraits& device, cudaStream_t stream) {
  int lanes_per_run = 1;
  while (lanes_per_run < kMostLanesPerRun && lanes_per_run * kPartsAtOnce < sums.count) lanes_per_run *= 2;
  const RunGrid grid(sums.batch, sums.rows, sums.cols);
  const auto ctas = static_cast<unsigned>(ceil_div(grid.runs * lanes_per_run, kThreads));
  launch_kernel(add_parts, {ctas, kThreads}, device, stream, sums, grid, 32 / lanes_per_run);
}

}  // namespace bsgemm::cuda
