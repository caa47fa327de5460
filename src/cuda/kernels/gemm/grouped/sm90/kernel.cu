// The Hopper kernel for grouped products: persistent CTAs, alone or in pairs, with tiles of 128 x 256.
#include "cuda/kernels/gemm/grouped/sm90/endings.cuh"
#include "cuda/kernels/gemm/grouped/sm90/producer.cuh"
#include "cuda/parts/sm90/wgmma_slices.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::sm90 {
namespace {

using Warps = TwoConsumers;

/// Queues one step's multiplies, but for the slices past a group's last row, which hold only zeros.
template <typename Half, bool kSumsRows, bool kBKMajor, int kSlices = kBoxFragments>
__device__ __forceinline__ void multiply(TileSums& sums, uint32_t stage, int warpgroup, int32_t terms_left, bool adds) {
  if constexpr (kSumsRows && kSlices > 1) {
    if (terms_left <= (kSlices - 1) * kFragmentSide) {
      multiply<Half, kSumsRows, kBKMajor, kSlices - 1>(sums, stage, warpgroup, terms_left, adds);
      return;
    }
  }
  const SmemSlices<!kSumsRows> a{SmemDescriptor<!kSumsRows>::at(stage + warpgroup * kBoxBytes, kBoxPitch, kBoxBytes),
                                 0};
  const SmemSlices<kBKMajor> b{
      SmemDescriptor<kBKMajor>::at(stage + kGroupedBoxesDown * kBoxBytes, kBoxPitch, kBoxBytes), 0};
  wgmma_fence();
  wgmma_slices<kGroupedCols, kSlices, Half>(sums, a, b, adds);
  wgmma_commit();
}

/// The chores of one tile, spread evenly over the steps of the next. The two warpgroups take turns.
template <typename Ending>
class Chores {
 public:
  __device__ Chores(Ending& ending, int32_t terms, int warpgroup)
      : ending_(ending), terms_(terms), wait_(terms / 2 * warpgroup) {}

  /// Does one if it is due after another step, or `at_once`. Returns whether any are left.
  __device__ __forceinline__ bool advance(const grouped::GroupedTile& tile, bool at_once) {
    if (!ending_.has_chores()) return false;
    wait_ -= ending_.most_chores() * kBoxSide;
    if (wait_ < 0 || at_once) {
      ending_.do_chore(tile);
      wait_ += terms_;
    }
    return ending_.has_chores();
  }

 private:
  Ending& ending_;
  int32_t terms_, wait_;
};

/// The stage that the warp's latest multiplies may still be reading. Either CTA of a pair writes to both, so both must
/// hear that it is free.
class StageInUse {
 public:
  __device__ StageInUse(const Pipeline& pipeline, int ranks) : empty_(pipeline.first_empty(), ranks) {}

  __device__ __forceinline__ void hold(const Pipeline& pipeline) { barrier_ = pipeline.barrier_offset(); }
  __device__ __forceinline__ void release() {
    if (barrier_ != kNone) empty_.arrive(barrier_);
    barrier_ = kNone;
  }

 private:
  static constexpr uint32_t kNone = ~0U;
  ClusterMbarrier empty_;
  uint32_t barrier_ = kNone;
};

/// As multiply(), for b in either order.
template <typename Half, bool kSumsRows>
__device__ __forceinline__ void multiply_step(const GroupedParams& params, TileSums& sums, uint32_t stage,
                                              int warpgroup, int32_t terms_left, bool adds) {
  if (!kSumsRows && params.b_map.column_major) {
    multiply<Half, kSumsRows, true>(sums, stage, warpgroup, terms_left, adds);
  } else {
    multiply<Half, kSumsRows, false>(sums, stage, warpgroup, terms_left, adds);
  }
}

/// The loop over a tile's steps goes on until the chores are done too, so that their code stands once.
template <typename Half, bool kSumsRows, typename Ending>
__device__ __forceinline__ void consume(const GroupedParams& params, Pipeline pipeline, int warp) {
  wait_for_prior_grid();
  const int warpgroup = warp / 4;
  StageInUse in_use(pipeline, params.ranks);
  Ending ending(params, {pipeline.memory, warp});
  TileSums sums = {};
#pragma unroll 1
  for (TileSlot slot;; slot.advance()) {
    pipeline.consumer_wait();
    const int32_t terms = warp_uniform(slot.in(pipeline.memory).terms);
    const bool has_rows = warp_uniform(slot.in(pipeline.memory).rows) > warpgroup * kBoxSide;
    Chores chores(ending, terms, warpgroup);
    fence_accumulators(sums);
#pragma unroll 1
    for (int32_t left = terms;;) {
      if (left > 0) {
        if (left < terms) pipeline.consumer_wait();
        if (has_rows) multiply_step<Half, kSumsRows>(params, sums, pipeline.data(), warpgroup, left, left < terms);
        wgmma_wait<1>();
        in_use.release();
        in_use.hold(pipeline);
        pipeline.advance();
        left -= kBoxSide;
      }
      if (!chores.advance(slot.previous().in(pipeline.memory), left <= 0) && left <= 0) break;
    }
    wgmma_wait();
    fence_accumulators(sums);
    if (terms == 0) break;
    in_use.release();
    if (has_rows) ending.take(slot.in(pipeline.memory), sums);
  }
  tma_store_drain();
}

template <typename Half, bool kSumsRows, typename Ending>
__global__ __launch_bounds__(Warps::kThreads, 1) void grouped_kernel(const __grid_constant__ GroupedParams params) {
  const uint32_t base = shared_base();
  const Pipeline pipeline{base, base + GroupedSmem::kBarriers, GroupedSmem::kStages, GroupedSmem::kStageBytes};
  pipeline.init(kProducerWarps, Warps::kConsumerWarps * params.ranks);
  if (threadIdx.x < kGroupedBoxesDown) Mbarrier{base + GroupedSmem::kBufferBarriers + 8 * threadIdx.x}.init(1);
  if (threadIdx.x == 0) prefetch_tensor_map(params.b_map);
  fence_barrier_init(params.ranks > 1);
  launch_dependents();

  Warps::take_role([&](int warp) BSGEMM_INLINED { GroupedProducer<kSumsRows>(params, pipeline, warp).run(); },
                   [&](int warp) BSGEMM_INLINED { consume<Half, kSumsRows, Ending>(params, pipeline, warp); });
  if (params.ranks > 1) cluster_sync_relaxed();
}

template <typename Half>
auto* kernel_for(bool sums_rows, GroupedEnding ending) {
  if (ending == GroupedEnding::kGate) return &grouped_kernel<Half, false, GateEnding<Half>>;
  if (ending == GroupedEnding::kGradient) return &grouped_kernel<Half, false, GradientEnding<Half>>;
  if (ending == GroupedEnding::kGeneral) {
    return sums_rows ? &grouped_kernel<Half, true, GeneralEnding> : &grouped_kernel<Half, false, GeneralEnding>;
  }
  return sums_rows ? &grouped_kernel<Half, true, RoundEnding<Half, true>>
                   : &grouped_kernel<Half, false, RoundEnding<Half, false>>;
}

}  // namespace

void prepare_grouped_kernels() {
  using enum GroupedEnding;
  for (const bool sums_rows : {false, true}) {
    for (const GroupedEnding ending : {kRound, kGate, kGradient, kGeneral}) {
      Warps::prepare_kernel(kernel_for<__half>(sums_rows, ending), GroupedSmem::kBytes);
      Warps::prepare_kernel(kernel_for<__nv_bfloat16>(sums_rows, ending), GroupedSmem::kBytes);
    }
  }
}

void launch_grouped_kernel(GroupedEnding ending, const GroupedParams& params, unsigned ctas, cudaStream_t stream) {
  const grouped::GroupedGemm& gemm = params.gemm;
  launch_kernel(gemm.a.view.dtype == DType::kF16 ? kernel_for<__half>(gemm.sums_rows, ending)
                                                 : kernel_for<__nv_bfloat16>(gemm.sums_rows, ending),
                {ctas, Warps::kThreads, GroupedSmem::kBytes, static_cast<unsigned>(params.ranks)}, stream, params);
}

}  // namespace bsgemm::cuda::sm90
