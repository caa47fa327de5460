// The SpMM kernel for 16-bit operands: forward and backward_input. Tile shape, types and operand orders are run-time
// values, so there is one kernel for each subblock side. Its registers are nearly all in use. Builds that spilled 64
// bytes a thread took 2 µs longer for each call.
#include "cuda/kernels/spmm/sm90/epilogue.cuh"
#include "cuda/kernels/spmm/sm90/kernel.cuh"
#include "cuda/kernels/spmm/sm90/mainloop.cuh"

namespace bsgemm::cuda::sm90 {
namespace {

using Warps = FourConsumers;

template <typename Format>
__device__ __forceinline__ void consume(const SpmmParams& params, SharedStorage<Format> smem, int warp) {
  StepWalk walk(params, smem);
  const auto compute = [&](const OutputTile& tile) BSGEMM_INLINED {
    wait_for_prior_grid();
    SpmmEpilogue<false> epilogue(params, tile, tile.fields[0], warp, smem.addend(warp / 4));
    Accumulators acc = {};
    fence_accumulators(acc);
    static_switch(params.bfloat, !params.input_map.column_major, params.weight_map.column_major,
                  [&](auto half, auto input_order, auto weight_order) BSGEMM_INLINED {
                    using Weights = StoredFragments<Format, weight_order>;
                    Mainloop<Format, decltype(half), input_order, Weights>::run(params, smem, walk, tile, warp, acc);
                  });
    fence_accumulators(acc);
    epilogue.finish(acc, walk.end_tile(tile));
  };
  for_each_tile<32>(params, compute, FirstFeature(params, warp));
  walk.finish();
}

template <int kSide>
__global__ __launch_bounds__(Warps::kThreads, 1) void spmm_kernel(const __grid_constant__ SpmmParams params) {
  run_spmm<FixedFormat<kSide>, Warps>(params, [&](auto smem, int warp) BSGEMM_INLINED { consume(params, smem, warp); });
}

}  // namespace

SpmmKernel load_spmm_kernel(const schedule::SubblockFormat& format) {
  if (format.side == 16) return load_spmm_entry<Warps>(spmm_kernel<16>);
  return load_spmm_entry<Warps>(format.side == 32 ? spmm_kernel<32> : spmm_kernel<64>);
}

void launch_spmm_kernel(const SpmmKernel& kernel, const SpmmParams& params, cudaStream_t stream) {
  const auto ctas = static_cast<unsigned>(cluster_ctas(params));
  launch_kernel(kernel.entry, {params.scheduler.workers() * ctas, kernel.threads, kSpmmSharedBytes, ctas}, stream,
                params);
}

}  // namespace bsgemm::cuda::sm90
