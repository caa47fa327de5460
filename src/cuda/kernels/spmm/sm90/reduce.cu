// Adds up the partial sums of the SpMM kernel's splits, and runs the epilogue.
#include "cuda/kernels/spmm/sm90/params.h"
#include "cuda/parts/epilogue.cuh"
#include "cuda/parts/fragment_io.cuh"
#include "cuda/parts/split_k.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::sm90 {
namespace {

/// A fragment's rows are the output's features. Each lane gets the whole column of the quarter that held its value
/// number lane / 4.
__device__ Vector<float> transpose_to_vector(const FloatFragment& values) {
  uint32_t bits[kVectorLength];
#pragma unroll
  for (int i = 0; i < kVectorLength; i++) bits[i] = __float_as_uint(values[i]);
#pragma unroll
  for (int bit = 1; bit < kVectorLength; bit *= 2) {
#pragma unroll
    for (int i = 0; i < kVectorLength; i++) {
      if ((i & bit) == 0) shuffle_swap(4 * bit, bits[i], bits[i | bit]);
    }
  }
  Vector<float> run;
#pragma unroll
  for (int i = 0; i < kVectorLength; i++) run.at[i] = __uint_as_float(bits[i]);
  return run;
}

/// The grid is slices of the output x fragments of rows x batch entries.
__global__ __launch_bounds__(kAddingThreads, kAddingCtas) void add_splits(const __grid_constant__ SpmmSplits sums,
                                                                          int warps) {
  launch_dependents();
  const AddingWarp warp(warps);
  const int64_t feature = warp.fragment() * kFragmentSide;
  const int32_t* partials = sums.first_partials + (feature < sums.features ? warp.fragment() : 0);
  const int32_t first_partial = __ldg(partials);
  const int count = feature < sums.features ? __ldg(partials + 1) - first_partial : 0;
  const auto entry = static_cast<int32_t>(blockIdx.z);
  const PartialSums* first =
      sums.partials.first + sums.partials.index(entry, static_cast<int32_t>(blockIdx.y), first_partial);
  const int own = lane_index() / 4;
  const Place place{0, int64_t{blockIdx.y} * kFragmentSide + fragment_col(own), feature + fragment_row(own) - own};
  const VectorPart part{0, place.row < sums.rows ? clipped(place.col, kVectorLength, sums.features) : 0};
  const auto offset_of_run = [&](const View& view) { return offset_in(view, entry, place); };
  const int64_t out_offset = offset_of_run(sums.out);
  // The condition keeps the compiler from putting the look-up after the wait.
  if (count > 0) wait_for_prior_grid();

  FloatFragment values = {};
  if (!warp.add(first, 1, count, values)) return;
  const Vector<float> run = transpose_to_vector(values);
  if (part.last == 0) return;
  if (sums.only_rounds) {
    store_vector(sums.out, out_offset, part, run);
  } else {
    VectorWriter(sums.out, sums.epilogue).write(offset_of_run, part, run);
  }
}

}  // namespace

void prepare_spmm_reduce() { load_kernel(add_splits); }

void launch_spmm_reduce(const SpmmSplits& sums, cudaStream_t stream) {
  const int warps = schedule::adding_warps(sums.most_parts);
  const int64_t ctas = ceil_div(ceil_div(sums.features, kFragmentSide) * warps, schedule::kMostAddingWarps);
  const dim3 grid(static_cast<unsigned>(ctas), sums.partials.row_fragments, sums.entries);
  launch_kernel(add_splits, {grid, kAddingThreads}, stream, sums, warps);
}

}  // namespace bsgemm::cuda::sm90
