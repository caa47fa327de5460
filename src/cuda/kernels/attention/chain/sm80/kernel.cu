// The fused chain for sm_80 and later. Each of eight warps keeps 16 rows of a in its registers, and in every step loads
// 16 rows of b or of c.
#include <algorithm>

#include "cuda/kernels/attention/chain/sm80/params.h"
#include "cuda/kernels/attention/chain/steps.cuh"
#include "cuda/kernels/attention/sm80/token_tile.cuh"
#include "cuda/parts/sm80/ring.cuh"
#include "cuda/parts/sm80/warp_epilogue.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::sm80 {
namespace {

constexpr int kWarps = kChainRows / kFragmentSide, kStepRows = schedule::kBoxSide,
              kStepTiles = kStepRows / kFragmentSide;

/// Its one run is the item's steps, and then empty ones.
struct ChainLoader {
  int steps = Ring::kEndless;
  EveryStep<kStepRows> every;
  MaskedSteps masked;

  __device__ static void open() {}
};

template <typename Half, int kWidth>
__device__ __forceinline__ void multiply_item(const ChainParams& params, const ChainItem& item, int warp, float* sums) {
  using Tiles = TokenTile<Half, kWidth>;
  constexpr uint32_t kStepAt = kWarps * Tiles::kBytes;
  const uint32_t memory = shared_base(), own_tile = warp * Tiles::kBytes;
  const auto copy = [&](uint32_t stage, const TokenRows& from, int32_t row, int32_t rows) {
    Tiles::copy(stage + own_tile, from, from.at(item.entry, item.head, row), rows - row);
  };
  typename Tiles::Rows a;
  copy(memory, params.a, item.row + warp * kFragmentSide, params.rows);
  ChainLoader loader{.every = {params, item}, .masked = {params, item}};
  cp_async_wait_all();
  __syncwarp();
  Tiles::load(memory + own_tile, a);
  __syncthreads();

  const auto fetch = [&](uint32_t stage) BSGEMM_INLINED {
    const ChainStep step = params.masked ? loader.masked.next() : ChainStep{loader.every.next().cols_left, ~0U};
    if (threadIdx.x == 0) step.store(stage + kStepAt);
    copy(stage, warp < kStepTiles ? params.b : params.c,
         params.middle - step.cols_left + warp % kStepTiles * kFragmentSide, params.middle);
  };
  const auto scale = params.scale.read<float>();
  Ring ring(memory, params.stages, chain_stage_bytes(kWidth));
#pragma unroll 1
  for (ring.fill(loader, fetch);; ring.advance()) {
    const uint32_t stage = ring.acquire();
    const ChainStep step = ChainStep::load<true>(stage + kStepAt);
    if (step.cols_left == 0) return;
    ring.refill(fetch);
    if ((step.fragments >> kStepTiles * warp & ((1 << kStepTiles) - 1)) == 0) continue;
    float middle[8 * kStepTiles];
    HalfFragment rounded[kStepTiles];
    Tiles::multiply(a, stage, middle);
    round_middle<Half, true>(params, scale, step, warp, middle, rounded);
    Tiles::accumulate(rounded, stage + kStepTiles * Tiles::kBytes, sums);
  }
}

template <int kWidth>
__global__ __launch_bounds__(32 * kWarps, 1) void chain_kernel(const __grid_constant__ ChainParams params) {
  const int warp = warp_index();
  launch_dependents_then_wait();
#pragma unroll 1
  for (uint32_t index = blockIdx.x; index < params.items; index += gridDim.x) {
    const ChainItem item(params, index);
    float sums[kWidth / 2] = {};
    switch_half_type(params.bfloat ? DType::kBF16 : DType::kF16, [&](auto half) BSGEMM_INLINED {
      multiply_item<decltype(half), kWidth>(params, item, warp, sums);
    });
    const WarpTarget target{item.out_entry, item.row + warp * kFragmentSide, lane_index() * kFragmentSide, item.head};
    write_warp_tile<1, kWidth / kFragmentSide>(params.output, target, sums);
    __syncthreads();
  }
}

}  // namespace

void launch_chain_kernel(int width, const ChainParams& params, const Gpu& gpu, cudaStream_t stream) {
  const unsigned ctas = std::min<unsigned>(params.items, gpu.multiprocessors);
  launch_kernel(width == 64 ? &chain_kernel<64> : &chain_kernel<128>,
                {ctas, 32 * kWarps, size_t{params.stages} * chain_stage_bytes(width)}, stream, params);
}

}  // namespace bsgemm::cuda::sm80
