// The SpMM kernel for fp8 operands in tiles of four strips. Promotion needs a second set of accumulators, for which
// four consumer warpgroups have no registers. So there are two, and each also stands for the one that is two later.
#include "cuda/kernels/spmm/sm90/epilogue.cuh"
#include "cuda/kernels/spmm/sm90/fp8_mainloop.cuh"
#include "cuda/kernels/spmm/sm90/kernel.cuh"
#include "cuda/parts/scales.cuh"

namespace bsgemm::cuda::sm90 {
namespace {

using Warps = TwoConsumers;

template <typename Format>
__device__ __forceinline__ void consume(const SpmmParams& params, SharedStorage<Format> smem, int warp) {
  using Weights = StoredFragments<Format, true>;
  __builtin_assume(warp >= 0 && warp < Warps::kConsumerWarps);  // Signed divisions would take registers.
  const int second_warp = warp + kSecondStripWarps;
  StepWalk walk(params, smem);
  const auto compute = [&](const OutputTile& tile) BSGEMM_INLINED {
    wait_for_prior_grid();
    SpmmEpilogue<true> epilogue(params, tile, tile.fields[0], warp, smem.addend(warp / 4));
    const LaneScales<kStripRows> row_scales({params.scales.rows, tile.entry, epilogue.first_row(), params.rows});
    // Half of the lanes have each strip's.
    const int32_t feature = current_lane() < kFragmentSide ? tile.fields[0] : tile.fields[1] - kFragmentSide;
    const LaneScales<2 * kFragmentSide> feature_scales({params.scales.cols, tile.entry, feature, params.features});
    Accumulators acc[2] = {};
    switch_fp8_types(params, [&](auto weight_type, auto input_type) BSGEMM_INLINED {
      TwoStripMainloop<Format, weight_type, input_type>(params, smem, warp).run(walk.steps_of(tile), acc);
    });
    // Gathered subblocks left no registers for the bias until now.
    if constexpr (!Weights::kInPlace)
      epilogue.continue_with({params, tile, tile.fields[0], warp, smem.addend(warp / 4)});
    const SpmmEpilogue<true> second(params, tile, tile.fields[1], second_warp, smem.addend(second_warp / 4));
    const uint32_t room = walk.end_tile(tile);
#pragma unroll 1
    for (int strip = 0;; strip++) {
      Weights::reorder_sums(params, acc[0]);
      scale_fragment_rows(acc[0], feature_scales, strip * kFragmentSide);
      scale_fragment_cols(acc[0], row_scales);
      epilogue.finish(acc[0], room);
      if (strip == 1 || !has_second_strip(params)) return;
      epilogue.continue_with(second);
#pragma unroll
      for (int i = 0; i < kWarpFragments * 8; i++) acc[0][i] = acc[1][i];
    }
  };
  for_each_tile<Weights::kInPlace ? 32 : 1>(params, compute, FirstFeature(params, warp),
                                            FirstFeature(params, second_warp));
  walk.finish();
}

template <int kSide, int kDepth>
__global__ __launch_bounds__(Warps::kThreads, 1) void two_strip_spmm(const __grid_constant__ SpmmParams params) {
  run_spmm<FixedFormat<kSide, kDepth, 1, 1>, Warps>(
      params, [&](auto smem, int warp) BSGEMM_INLINED { consume(params, smem, warp); });
}

}  // namespace

SpmmKernel load_two_strip_spmm_kernel(const schedule::SubblockFormat& format) {
  if (format.side == 32) return load_spmm_entry<Warps>(two_strip_spmm<32, 32>);
  return load_spmm_entry<Warps>(format.depth == 64 ? two_strip_spmm<64, 64> : two_strip_spmm<64, 128>);
}

}  // namespace bsgemm::cuda::sm90
