// The gemm kernel for fp8 operands that are contiguous along the sum.
#include "cuda/kernels/gemm/sm90/kernel.cuh"
#include "cuda/parts/scales.cuh"
#include "cuda/parts/sm90/promotion.cuh"
#include "cuda/parts/widen.cuh"

namespace bsgemm::cuda::sm90 {
namespace {

using namespace gemm;

/// Each step is promoted, 128 columns at a time. While one warpgroup adds, the other has the tensor cores.
template <int kCols, DType kA, DType kB, typename Meanwhile>
__device__ __forceinline__ void mainloop(const GemmParams& params, Pipeline& pipeline, int steps, int warpgroup,
                                         float* acc, Meanwhile meanwhile) {
  using Operand = SmemDescriptor<true>;
  const ClusterMbarrier empty(pipeline.first_empty(), params.ranks);
#pragma unroll 1
  for (int step = 0; step < steps; step++) {
    const Operand a = Operand::at(pipeline.data() + warpgroup * kBoxBytes, kBoxPitch, kBoxBytes);
    const Operand b = Operand::at(pipeline.data() + params.row_groups * kBoxBytes, kBoxPitch, kBoxBytes);
    pipeline.consumer_wait();
#pragma unroll
    for (int col = 0; col < kCols; col += kNarrowestFp8Tile) {
      float partial[kNarrowestFp8Tile / 2];
      wgmma_fence();
#pragma unroll
      for (int k = 0; k < kPromotedSlices; k++) {
        wgmma_fp8<kNarrowestFp8Tile, kA, kB>(partial, a.moved(k * Operand::kSliceBytes),
                                             b.moved(col * kBoxPitch + k * Operand::kSliceBytes), k > 0);
      }
      wgmma_commit();
      wgmma_wait();
      if (col + kNarrowestFp8Tile == kCols) pipeline.consumer_release(empty);
      promote(partial, acc + col / 2);
    }
    if (step == min(kStepsToDrainStores, steps - 1)) meanwhile();
  }
}

/// The parts of a split sum are scaled too, so their total needs no more.
struct Fp8Sum {
  template <int kCols, typename Meanwhile>
  __device__ __forceinline__ static void run(const GemmParams& params, Pipeline& pipeline, const GemmItem<kCols>& item,
                                             int warp, float (&acc)[kCols / 2], Meanwhile meanwhile) {
    const LaneScales<kSubtileRows> row_scales(
        {params.scales.rows, item.entry, item.row + warp * kSubtileRows, params.rows});
    const LaneScales<kCols> col_scales({params.scales.cols, item.entry, item.col, params.cols});
    switch_fp8_type(params.a_type, [&](auto a_type) BSGEMM_INLINED {
      switch_fp8_type(params.b_type, [&](auto b_type) BSGEMM_INLINED {
        mainloop<kCols, decltype(a_type)::value, b_type>(params, pipeline, item.steps, warp / 4, acc, meanwhile);
      });
    });
    scale_fragment_cols(acc, col_scales);
    scale_fragment_rows(acc, row_scales);
  }
};

}  // namespace

GemmKernel fp8_gemm_kernel(int cols) { return cols == 128 ? gemm_kernel<128, Fp8Sum> : gemm_kernel<256, Fp8Sum>; }

}  // namespace bsgemm::cuda::sm90
