// Adds up the partial sums of the panel kernel's segments, and runs the epilogue.
#include "cuda/grid.cuh"
#include "cuda/hopper/panel_params.h"
#include "cuda/hopper/partial_sums.cuh"
#include "cuda/hopper/scalar_epilogue.cuh"
#include "cuda/launch.h"
#include "cuda/run_writer.cuh"

namespace bsgemm::cuda::hopper {
namespace {

/// A fragment's rows are the output's features. Each lane gets the whole column of the quarter that held its value
/// number lane / 4.
__device__ Run<float> turn_into_run(const FloatFragment& values) {
  uint32_t bits[kRunLength];
#pragma unroll
  for (int i = 0; i < kRunLength; i++) bits[i] = __float_as_uint(values[i]);
#pragma unroll
  for (int bit = 1; bit < kRunLength; bit *= 2) {
#pragma unroll
    for (int i = 0; i < kRunLength; i++) {
      if ((i & bit) == 0) trade(4 * bit, bits[i], bits[i | bit]);
    }
  }
  Run<float> run;
#pragma unroll
  for (int i = 0; i < kRunLength; i++) run.at[i] = __uint_as_float(bits[i]);
  return run;
}

/// The grid is slices of the output x fragments of rows x batch entries.
__global__ __launch_bounds__(kAddingThreads, kAddingCtas) void add_segments(const __grid_constant__ SegmentSums sums,
                                                                            int warps) {
  let_next_grid_start();
  const AddingWarp warp(warps);
  const int64_t feature = warp.fragment() * kFragmentSide;
  const int32_t* slots = sums.first_slots + (feature < sums.features ? warp.fragment() : 0);
  const int32_t first_slot = __ldg(slots);
  const int count = feature < sums.features ? __ldg(slots + 1) - first_slot : 0;
  const auto entry = static_cast<int32_t>(blockIdx.z);
  const PartialSums* first =
      sums.partials.first + sums.partials.index(entry, static_cast<int32_t>(blockIdx.y), first_slot);
  const int own = lane_index() / 4;
  const Place place{0, int64_t{blockIdx.y} * kFragmentSide + fragment_col(own), feature + fragment_row(own) - own};
  const RunPart part{0, place.row < sums.rows ? clipped(place.col, kRunLength, sums.features) : 0};
  const auto offset_of_run = [&](const View& view) { return offset_in(view, entry, place); };
  const int64_t out_offset = offset_of_run(sums.out);
  // The condition keeps the compiler from putting the look-up after the wait.
  if (count > 0) wait_for_prior_grid();

  FloatFragment values = {};
  if (!warp.add(first, 1, count, values)) return;
  const Run<float> run = turn_into_run(values);
  if (part.last == 0) return;
  if (sums.only_rounds) {
    store_run(sums.out, out_offset, part, run);
  } else {
    RunWriter(sums.out, sums.epilogue).write(offset_of_run, part, run);
  }
}

}  // namespace

void prepare_add_segments() { load_kernel(add_segments); }

void launch_add_segments(const SegmentSums& sums, const DeviceTraits& device, cudaStream_t stream) {
  const int warps = schedule::adding_warps(sums.most_parts);
  const int64_t ctas = ceil_div(ceil_div(sums.features, kFragmentSide) * warps, schedule::kMostAddingWarps);
  const dim3 grid(static_cast<unsigned>(ctas), sums.partials.row_fragments, sums.entries);
  launch_kernel(add_segments, {grid, kAddingThreads}, device, stream, sums, warps);
}

}  // namespace bsgemm::cuda::hopper
