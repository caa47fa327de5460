// The panel kernel: forward and backward_input on persistent CTAs that share each chunk of activations among their
// columns. Tile shape, types and operand orders are run-time values, so there is one kernel for each cell side.
// Its registers are nearly all in use. Builds that spilled 64 bytes a thread took 2 µs longer for each call.
#include "cuda/grid.cuh"
#include "cuda/hopper/panel_epilogue.cuh"
#include "cuda/hopper/panel_loader.cuh"
#include "cuda/hopper/panel_multiply.cuh"
#include "cuda/hopper/roles.cuh"
#include "cuda/launch.h"

namespace bsgemm::cuda::hopper {
namespace {

using Warps = FourMultipliers;

template <int kSide>
__device__ __forceinline__ void compute_tiles(const PanelParams& params, PanelMemory<kSide> memory, int warp) {
  uint32_t turn = 0;
  const int slice = strip_of(params, warp / 4) * 4 + warp % 4;
  const auto feature = [&](const schedule::PanelHead& head) -> const int32_t& { return head.features[slice]; };
  for_each_tile<32>(params, feature, [&](const PanelTile& tile) BSGEMM_INLINED {
    const uint32_t last_turn = turn + tile.steps;
    wait_for_prior_grid();
    PanelEpilogue epilogue(params, tile, warp, memory.addend(warp / 4));
    Accumulators sums = {};
    pin(sums);
    with_constants(params.bfloat, !params.input_map.column_major, params.weight_map.column_major,
                   [&](auto half, auto input_order, auto weight_order) BSGEMM_INLINED {
                     PanelMultiplier<kSide, decltype(half), input_order, weight_order>::run(params, memory, turn,
                                                                                            last_turn, warp, sums);
                   });
    pin(sums);
    uint32_t room = memory.ring + params.ring_bytes;
    if (params.results_in_ring) {
      if (tile.steps == 0 && turn > 0) StepRelease(params, memory).after_stores(turn - 1);
      room = memory.await_room(last_turn);
    }
    turn = last_turn + (params.results_in_ring ? 1 : 0);
    epilogue.finish(sums, room);
  });
  drain_stores();
  if (params.results_in_ring && turn > 0) StepRelease(params, memory)(turn - 1);
}

template <int kSide>
__global__ __launch_bounds__(Warps::kThreads, 1) void panel_kernel(const __grid_constant__ PanelParams params) {
  const int warp = warp_index();
  if (warp == kStepsInFlight * 2) {
    prefetch_map(params.input_map);
    if (kSide > 16) prefetch_map(params.weight_map);
    if (params.boxed_output) prefetch_map(params.out_map);
  }
  const PanelMemory<kSide> memory{shared_base()};
  // A warp would initialise its lanes' barriers one after another.
  static_assert(PanelMemory<kSide>::kBarriers * 32 == Warps::kThreads);
  if (lane_index() == 0) {
    const uint32_t done_arrivals = 4 * active_warpgroups(params) * (32 + cluster_ctas(params));
    const uint32_t ring_arrivals = warp < kStepsInFlight ? PanelLoader<kSide>::kArrivals : done_arrivals;
    memory.barrier(warp).init(warp < 2 * kStepsInFlight ? ring_arrivals : 4);
  }
  publish_barriers(cluster_ctas(params) > 1);
  let_next_grid_start();

  Warps::take_role([&](int loader) BSGEMM_INLINED { PanelLoader<kSide>(params, memory).run(loader); },
                   [&](int consumer) BSGEMM_INLINED {
                     if (consumer < 4 * active_warpgroups(params)) compute_tiles<kSide>(params, memory, consumer);
                   });
  if (cluster_ctas(params) > 1) meet_cluster();
}

auto* kernel_for(int side) {
  if (side == 16) return &panel_kernel<16>;
  return side == 32 ? &panel_kernel<32> : &panel_kernel<64>;
}

}  // namespace

void prepare_panel_kernel(int side) { Warps::prepare_kernel(kernel_for(side), kPanelSharedBytes); }

void launch_panel_kernel(int side, const PanelParams& params, const DeviceTraits& device, cudaStream_t stream) {
  const auto ctas = static_cast<unsigned>(cluster_ctas(params));
  const GridShape shape{params.order.workers() * ctas, Warps::kThreads, kPanelSharedBytes, ctas};
  launch_kernel(kernel_for(side), shape, device, stream, params);
}

}  // namespace bsgemm::cuda::hopper
