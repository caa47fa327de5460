// The SpMM kernel for fp8 weights and row-major fp8 activations: forward only. Promotion needs a second set of
// accumulators, for which four consumer warpgroups have no registers. So there are two, and each also stands for the
// one that is two later: the two strips have the same rows, and take turns at the second set.
#include "cuda/kernels/spmm/sm90/epilogue.cuh"
#include "cuda/kernels/spmm/sm90/kernel.cuh"
#include "cuda/kernels/spmm/sm90/weight_fragments.cuh"
#include "cuda/parts/scales.cuh"
#include "cuda/parts/sm90/promotion.cuh"

namespace bsgemm::cuda::sm90 {
namespace {

using Warps = TwoConsumers;

__device__ __forceinline__ bool has_second_strip(const SpmmParams& params) {
  return active_warpgroups(params) == kSpmmWarpgroups;
}

template <typename Format, DType kWeights, DType kInput>
class Fp8Mainloop {
 public:
  __device__ __forceinline__ static void run(const SpmmParams& params, SharedStorage<Format> smem,
                                             const StepWalk<Format>& walk, const OutputTile& tile, int warp,
                                             Accumulators (&acc)[2]) {
    const Weights weights(params, smem.ring, warp);
    walk.for_each_step(tile, [&](uint32_t iter) BSGEMM_INLINED {
      const ListAddresses at[] = {{smem, iter, warp}, {smem, iter, warp + Warps::kConsumerWarps}};
      smem.full(iter).wait(smem.parity(iter));
      const MmaOps lists[] = {{at[0], 0}, {at[1], 0}};
#pragma unroll
      for (int strip = 0; strip < 2; strip++) {
        if (strip == 1 && !has_second_strip(params)) break;
        for_each_list<Format>(lists[strip], at[strip],
                              [&](const MmaOps& list) BSGEMM_INLINED { multiply<0>(list, weights, acc[strip]); });
      }
    });
  }

 private:
  using Weights = StoredFragments<Format, true>;
  using Operand = SmemDescriptor<true>;
  static constexpr int kSlices = Format::kSlices, kAtOnce = kPromotedSlices / kSlices;

  /// The MMA ops from kFirst on.
  template <int kFirst>
  __device__ __forceinline__ static void multiply(const MmaOps& list, const Weights& weights, Accumulators& acc) {
    Accumulators partial;
    HalfFragment gathered[kAtOnce][kSlices] = {};
    if constexpr (!Weights::kInPlace) gather_fragments<kFirst>(weights, list, gathered);
#pragma unroll
    for (int i = 0; i < kAtOnce; i++) {
      if (i > 0 && !list.has(kFirst + i, mma_op::kMade)) break;
      const Operand right = list.input<true>(kFirst + i);
      wgmma_fence();
#pragma unroll
      for (int k = 0; k < kSlices; k++) {
        const auto multiply_by = [&](const auto& left) BSGEMM_INLINED {
          wgmma_fp8<128, kWeights, kInput>(partial, left, right.moved(k * Operand::kSliceBytes), i + k > 0);
        };
        if constexpr (Weights::kInPlace) {
          multiply_by(weights.in_place(list.subblock_offset(kFirst + i)).moved(k * Operand::kSliceBytes));
        } else {
          multiply_by(gathered[i][k]);
        }
      }
      wgmma_commit();
    }
    wgmma_wait();
    promote(partial, acc);
    if constexpr (kFirst + kAtOnce < Format::kMostMmaOps) {
      if (list.has(kFirst + kAtOnce, mma_op::kMade)) multiply<kFirst + kAtOnce>(list, weights, acc);
    }
  }
};

template <typename Format>
__device__ __forceinline__ void consume(const SpmmParams& params, SharedStorage<Format> smem, int warp) {
  using Weights = StoredFragments<Format, true>;
  const int second_warp = warp + Warps::kConsumerWarps;
  StepWalk walk(params, smem);
  const auto compute = [&](const OutputTile& tile) BSGEMM_INLINED {
    wait_for_prior_grid();
    SpmmEpilogue<true> epilogue(params, tile, tile.fields[0], warp, smem.addend(warp / 4));
    const LaneScales<kStripRows> row_scales({params.scales.rows, tile.entry, epilogue.first_row(), params.rows});
    // Half of the lanes have each strip's.
    const int32_t feature = current_lane() < kFragmentSide ? tile.fields[0] : tile.fields[1] - kFragmentSide;
    const LaneScales<2 * kFragmentSide> feature_scales({params.scales.cols, tile.entry, feature, params.features});
    Accumulators acc[2] = {};
    switch_fp8_type(params.weight_type, [&](auto weight_type) BSGEMM_INLINED {
      switch_fp8_type(params.input_type, [&](auto input_type) BSGEMM_INLINED {
        Fp8Mainloop<Format, decltype(weight_type)::value, input_type>::run(params, smem, walk, tile, warp, acc);
      });
    });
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
  for_each_tile<32>(params, compute, FirstFeature(params, warp), FirstFeature(params, second_warp));
  walk.finish();
}

template <int kSide, int kDepth>
__global__ __launch_bounds__(Warps::kThreads, 1) void fp8_spmm(const __grid_constant__ SpmmParams params) {
  run_spmm<FixedFormat<kSide, kDepth, 1, 1>, Warps>(
      params, [&](auto smem, int warp) BSGEMM_INLINED { consume(params, smem, warp); });
}

}  // namespace

SpmmKernel load_fp8_spmm_kernel(const schedule::SubblockFormat& format) {
  if (format.side == 32) return load_spmm_entry<Warps>(fp8_spmm<32, 32>);
  return load_spmm_entry<Warps>(format.depth == 64 ? fp8_spmm<64, 64> : fp8_spmm<64, 128>);
}

}  // namespace bsgemm::cuda::sm90
