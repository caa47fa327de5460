// The SpMM kernel for 8-bit weights and row-major 16-bit activations: forward only. The weights stay narrow as far as
// shared memory, and each warp widens its own in registers.
#include "cuda/kernels/spmm/sm90/epilogue.cuh"
#include "cuda/kernels/spmm/sm90/kernel.cuh"
#include "cuda/kernels/spmm/sm90/mainloop.cuh"
#include "cuda/parts/scales.cuh"

namespace bsgemm::cuda::sm90 {
namespace {

using Warps = FourConsumers;

template <typename Format>
__device__ __forceinline__ void consume(const SpmmParams& params, SharedStorage<Format> smem, int warp) {
  StepWalk walk(params, smem);
  const auto compute = [&](const OutputTile& tile) BSGEMM_INLINED {
    wait_for_prior_grid();
    SpmmEpilogue<false> epilogue(params, tile, tile.fields[0], warp, smem.addend(warp / 4));
    const LaneScales<kFragmentSide> feature_scales({params.scales.cols, tile.entry, tile.fields[0], params.features});
    Accumulators acc = {};
    fence_accumulators(acc);
    switch_half_type(params.input_type, [&](auto half) BSGEMM_INLINED {
      switch_8_bit_type(params.weight_type, [&](auto type) BSGEMM_INLINED {
        using Weights = WidenedFragments<Format, decltype(half), type>;
        Mainloop<Format, decltype(half), true, Weights>::run(params, smem, walk, tile, warp, acc);
      });
    });
    fence_accumulators(acc);
    scale_fragment_rows(acc, feature_scales);
    // Only activations that had 8 bits have these, which is too rare to keep registers for.
    if (params.scales.rows.data != nullptr) {
      scale_fragment_cols(acc,
                          LaneScales<kStripRows>({params.scales.rows, tile.entry, epilogue.first_row(), params.rows}));
    }
    epilogue.finish(acc, walk.end_tile(tile));
  };
  for_each_tile<32>(params, compute, FirstFeature(params, warp));
  walk.finish();
}

template <int kSide>
__global__ __launch_bounds__(Warps::kThreads, 1) void widening_spmm(const __grid_constant__ SpmmParams params) {
  run_spmm<FixedFormat<kSide, kSide, 1>, Warps>(
      params, [&](auto smem, int warp) BSGEMM_INLINED { consume(params, smem, warp); });
}

}  // namespace

SpmmKernel load_widening_spmm_kernel(const schedule::SubblockFormat& format) {
  if (format.side == 16) return load_spmm_entry<Warps>(widening_spmm<16>);
  return load_spmm_entry<Warps>(format.side == 32 ? widening_spmm<32> : widening_spmm<64>);
}

}  // namespace bsgemm::cuda::sm90
