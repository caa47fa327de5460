// The SpMM kernel: forward and backward_input on persistent CTAs that share each chunk of activations among their
// columns. Tile shape, types and operand orders are run-time values, so there is one kernel for each subblock side.
// Its registers are nearly all in use. Builds that spilled 64 bytes a thread took 2 µs longer for each call.
#include "cuda/kernels/spmm/sm90/epilogue.cuh"
#include "cuda/kernels/spmm/sm90/mainloop.cuh"
#include "cuda/kernels/spmm/sm90/producer.cuh"
#include "cuda/parts/sm90/warp_roles.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::sm90 {
namespace {

using Warps = FourConsumers;

template <int kSide>
__device__ __forceinline__ void consume(const SpmmParams& params, SharedStorage<kSide> smem, int warp) {
  uint32_t iter = 0;
  const int slice = strip_of(params, warp / 4) * 4 + warp % 4;
  const auto feature = [&](const schedule::TileHead& head) -> const int32_t& { return head.features[slice]; };
  for_each_tile<32>(params, feature, [&](const OutputTile& tile) BSGEMM_INLINED {
    const uint32_t end_iter = iter + tile.steps;
    wait_for_prior_grid();
    SpmmEpilogue epilogue(params, tile, warp, smem.addend(warp / 4));
    Accumulators acc = {};
    fence_accumulators(acc);
    static_switch(params.bfloat, !params.input_map.column_major, params.weight_map.column_major,
                  [&](auto half, auto input_order, auto weight_order) BSGEMM_INLINED {
                    Mainloop<kSide, decltype(half), input_order, weight_order>::run(params, smem, iter, end_iter, warp,
                                                                                    acc);
                  });
    fence_accumulators(acc);
    uint32_t room = smem.ring + params.ring_bytes;
    if (params.results_in_ring) {
      if (tile.steps == 0 && iter > 0) StepRelease(params, smem).after_stores(iter - 1);
      room = smem.await_room(end_iter);
    }
    iter = end_iter + (params.results_in_ring ? 1 : 0);
    epilogue.finish(acc, room);
  });
  tma_store_drain();
  if (params.results_in_ring && iter > 0) StepRelease(params, smem)(iter - 1);
}

template <int kSide>
__global__ __launch_bounds__(Warps::kThreads, 1) void spmm_kernel(const __grid_constant__ SpmmParams params) {
  const int warp = warp_index();
  if (warp == kStepsInFlight * 2) {
    prefetch_tensor_map(params.input_map);
    if (kSide > 16) prefetch_tensor_map(params.weight_map);
    if (params.boxed_output) prefetch_tensor_map(params.out_map);
  }
  const SharedStorage<kSide> smem{shared_base()};
  // A warp would initialise its lanes' barriers one after another.
  static_assert(SharedStorage<kSide>::kBarriers * 32 == Warps::kThreads);
  if (lane_index() == 0) {
    const uint32_t done_arrivals = 4 * active_warpgroups(params) * (32 + cluster_ctas(params));
    const uint32_t ring_arrivals = warp < kStepsInFlight ? Producer<kSide>::kArrivals : done_arrivals;
    smem.barrier(warp).init(warp < 2 * kStepsInFlight ? ring_arrivals : 4);
  }
  fence_barrier_init(cluster_ctas(params) > 1);
  launch_dependents();

  Warps::take_role([&](int producer) BSGEMM_INLINED { Producer<kSide>(params, smem).run(producer); },
                   [&](int consumer) BSGEMM_INLINED {
                     if (consumer < 4 * active_warpgroups(params)) consume<kSide>(params, smem, consumer);
                   });
  if (cluster_ctas(params) > 1) cluster_sync_relaxed();
}

auto* kernel_for(int side) {
  if (side == 16) return &spmm_kernel<16>;
  return side == 32 ? &spmm_kernel<32> : &spmm_kernel<64>;
}

}  // namespace

void prepare_spmm_kernel(int side) { Warps::prepare_kernel(kernel_for(side), kSpmmSharedBytes); }

void launch_spmm_kernel(int side, const SpmmParams& params, cudaStream_t stream) {
  const auto ctas = static_cast<unsigned>(cluster_ctas(params));
  const GridShape shape{params.scheduler.workers() * ctas, Warps::kThreads, kSpmmSharedBytes, ctas};
  launch_kernel(kernel_for(side), shape, stream, params);
}

}  // namespace bsgemm::cuda::sm90
