// Adds up the partial sums of a split backward_weights, and runs the epilogue.
#include "cuda/grid.cuh"
#include "cuda/hopper/gradient_epilogue.cuh"
#include "cuda/launch.h"

namespace bsgemm::cuda::hopper {
namespace {

__global__ __launch_bounds__(kAddingThreads, kAddingCtas) void add_splits(const __grid_constant__ GradientTarget target,
                                                                          int warps) {
  const AddingWarp warp(warps);
  const auto entry = static_cast<int32_t>(blockIdx.y);
  const bool exists = warp.fragment() < fragment_count(target);
  const int64_t fragment = exists ? warp.fragment() : 0;
  const FragmentPlace place = FragmentPlace::find(target, fragment);
  const int count = exists ? static_cast<int>(target.splits.value()) : 0;
  wait_then_let_next_grid_start();
  FloatFragment values = {};
  if (warp.add(partial_sums(target, entry, 0, fragment), fragment_count(target), count, values) && exists) {
    GradientWriter(target, entry).write(place, values);
  }
}

}  // namespace

void prepare_add_splits() { load_kernel(add_splits); }

void launch_add_splits(const GradientTarget& target, const DeviceTraits& device, cudaStream_t stream) {
  const int warps = schedule::adding_warps(static_cast<int>(target.splits.value()));
  const auto ctas = static_cast<unsigned>(ceil_div(fragment_count(target) * warps, schedule::kMostAddingWarps));
  launch_kernel(add_splits, {dim3(ctas, target.entries), kAddingThreads}, device, stream, target, warps);
}

}  // namespace bsgemm::cuda::hopper
