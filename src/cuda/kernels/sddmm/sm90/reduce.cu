// Adds up the partial sums of a split backward_weights, and runs the epilogue.
#include "cuda/kernels/sddmm/sm90/epilogue.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::sm90 {
namespace {

__global__ __launch_bounds__(kAddingThreads, kAddingCtas) void add_splits(const __grid_constant__ SddmmOutput target,
                                                                          int warps) {
  const AddingWarp warp(warps);
  const auto entry = static_cast<int32_t>(blockIdx.y);
  const bool exists = warp.fragment() < fragment_count(target);
  const int64_t fragment = exists ? warp.fragment() : 0;
  const FragmentPlace place = FragmentPlace::find(target, fragment);
  const int count = exists ? static_cast<int>(target.splits.value()) : 0;
  wait_then_launch_dependents();
  FloatFragment values = {};
  if (warp.add(partial_sums(target, entry, 0, fragment), fragment_count(target), count, values) && exists) {
    SddmmEpilogue(target, entry).write(place, values);
  }
}

}  // namespace

void prepare_sddmm_reduce() { load_kernel(add_splits); }

void launch_sddmm_reduce(const SddmmOutput& target, cudaStream_t stream) {
  const int warps = schedule::adding_warps(static_cast<int>(target.splits.value()));
  const auto ctas = static_cast<unsigned>(ceil_div(fragment_count(target) * warps, schedule::kMostAddingWarps));
  launch_kernel(add_splits, {dim3(ctas, target.entries), kAddingThreads}, stream, target, warps);
}

}  // namespace bsgemm::cuda::sm90
