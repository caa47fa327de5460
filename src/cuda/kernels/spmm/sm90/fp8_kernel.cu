// The SpMM kernel for fp8 weights and row-major fp8 activations: forward only. Promotion needs a second set of
// accumulators, so there are registers for only three consumer warpgroups.
#include "cuda/kernels/spmm/sm90/epilogue.cuh"
#include "cuda/kernels/spmm/sm90/fp8_mainloop.cuh"
#include "cuda/kernels/spmm/sm90/kernel.cuh"
#include "cuda/parts/scales.cuh"

namespace bsgemm::cuda::sm90 {
namespace {

using Warps = WarpRoles<3, 32, 160>;

template <typename Format>
__device__ __forceinline__ void consume(const SpmmParams& params, SharedStorage<Format> smem, int warp) {
  using Weights = StoredFragments<Format, true>;
  __builtin_assume(warp >= 0);  // Signed divisions would take registers.
  StepWalk walk(params, smem);
  const auto compute = [&](const OutputTile& tile) BSGEMM_INLINED {
    wait_for_prior_grid();
    SpmmEpilogue<false> epilogue(params, tile, tile.fields[0], warp, smem.addend(warp / 4));
    const ScaleLine rows{params.scales.rows, tile.entry, epilogue.first_row(), params.rows};
    const ScaleLine features{params.scales.cols, tile.entry, tile.fields[0], params.features};
    LaneScales<kStripRows> row_scales(rows);
    LaneScales<kFragmentSide> feature_scales(features);
    if constexpr (!Weights::kInPlace) {
      const int lane = current_lane();
      const float* own = lane < 16 ? rows.address(8 * lane) : features.address(lane - 16);
      if (own != nullptr) prefetch_to_l1(own);
    }
    Accumulators acc = {};
    switch_fp8_types(params, [&](auto weight_type, auto input_type) BSGEMM_INLINED {
      OneStripMainloop<Format, weight_type, input_type>::run(params, smem, walk.steps_of(tile), warp, acc);
    });
    if constexpr (!Weights::kInPlace) {
      // Gathered subblocks left no registers for these until now.
      row_scales = LaneScales<kStripRows>(rows);
      feature_scales = LaneScales<kFragmentSide>(features);
      epilogue.continue_with({params, tile, tile.fields[0], warp, smem.addend(warp / 4)});
    }
    Weights::reorder_sums(params, acc);
    scale_fragment_rows(acc, feature_scales);
    scale_fragment_cols(acc, row_scales);
    epilogue.finish(acc, walk.end_tile(tile));
  };
  for_each_tile<Weights::kInPlace ? 32 : 1>(params, compute, FirstFeature(params, warp));
  walk.finish();
}

template <int kSide>
__global__ __launch_bounds__(Warps::kThreads, 1) void fp8_spmm(const __grid_constant__ SpmmParams params) {
  run_spmm<FixedFormat<kSide, kSide, 1, 1>, Warps>(
      params, [&](auto smem, int warp) BSGEMM_INLINED { consume(params, smem, warp); });
}

}  // namespace

SpmmKernel load_fp8_spmm_kernel(const schedule::SubblockFormat& format) {
  return load_spmm_entry<Warps>(format.side == 32 ? fp8_spmm<32> : fp8_spmm<64>);
}

}  // namespace bsgemm::cuda::sm90
