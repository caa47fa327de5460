// Adds up the partial sums of a split backward_weights, and runs the epilogue.
#include "cuda/kernels/sddmm/epilogue.cuh"

namespace bsgemm::cuda {
namespace {

/// For reduce_splits(), whose grid is fragments x batch entries. See launch_zero_fill() for why it waits first.
struct FragmentSum {
  using Turns = WarpTurns;
  static constexpr bool kWaitsFirst = true;
  int64_t stride;
  int count;
  FragmentPlace place;
  const PartialSums* first;

  __device__ FragmentSum(const SddmmOutput& target, int64_t fragment)
      : stride(fragment_count(target)),
        count(fragment < stride ? static_cast<int>(target.splits.value()) : 0),
        place(FragmentPlace::find(target, fragment < stride ? fragment : 0)),
        first(partial_sums(target, static_cast<int32_t>(blockIdx.y), 0, fragment)) {}

  __device__ void write(const SddmmOutput& target, FloatFragment& values) const {
    SddmmEpilogue(target, static_cast<int32_t>(blockIdx.y)).write(place, values);
  }
};

}  // namespace

void prepare_sddmm_reduce() { load_kernel(reduce_splits<FragmentSum, SddmmOutput>); }

void launch_sddmm_reduce(const SddmmOutput& target, cudaStream_t stream) {
  launch_reduce<FragmentSum>(target, fragment_count(target), make_uint2(target.entries, 1),
                             schedule::adding_warps(static_cast<int>(target.splits.value())), stream);
}

}  // namespace bsgemm::cuda
