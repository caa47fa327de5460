// What the SpMM kernels share: persistent CTAs that load each chunk of activations once for all of their columns.
#pragma once

#include "cuda/kernels/spmm/sm90/producer.cuh"
#include "cuda/parts/sm90/warp_roles.cuh"
#include "cuda/ptx/sm80/grid.cuh"

namespace bsgemm::cuda::sm90 {

/// A whole kernel. Each consumer warp that has a strip calls `consume(smem, warp)`.
template <typename Format, typename Warps, typename Consume>
__device__ __forceinline__ void run_spmm(const SpmmParams& params, Consume consume) {
  constexpr int kWarps = Warps::kThreads / 32, kBarriers = SharedStorage<Format>::kBarriers;
  const auto consumer_warps = [&] {
    return Warps::kConsumerWarps > 8 ? 4 * active_warpgroups(params) : Warps::kConsumerWarps;
  };
  const int warp = warp_index();
  if (warp == kWarps - 4) {
    prefetch_tensor_map(params.input_map);
    if (Format::kSide > 16) prefetch_tensor_map(params.weight_map);
    if (params.boxed_output) prefetch_tensor_map(params.out_map);
  }
  const SharedStorage<Format> smem{shared_base()};
  // A warp would initialise its lanes' barriers one after another.
#pragma unroll
  for (int first = 0; first < kBarriers; first += kWarps) {
    const int index = first + warp;
    if (lane_index() != 0 || (first + kWarps > kBarriers && index >= kBarriers)) continue;
    const uint32_t done_arrivals = consumer_warps() * (32 + cluster_ctas(params));
    const uint32_t ring_arrivals = index < kStepsInFlight ? Producer<Format>::kArrivals : done_arrivals;
    smem.barrier(index).init(index < 2 * kStepsInFlight ? ring_arrivals : 4);
  }
  fence_barrier_init(cluster_ctas(params) > 1);
  launch_dependents();

  Warps::take_role([&](int producer) BSGEMM_INLINED { Producer<Format>(params, smem).run(producer); },
                   [&](int consumer) BSGEMM_INLINED {
                     if (consumer < consumer_warps()) consume(smem, consumer);
                   });
  if (cluster_ctas(params) > 1) cluster_sync_relaxed();
}

template <typename Warps>
SpmmKernel load_spmm_entry(void (*entry)(SpmmParams)) {
  Warps::prepare_kernel(entry, kSpmmSharedBytes);
  return {entry, Warps::kThreads};
}

}  // namespace bsgemm::cuda::sm90
