// The gemm kernel for 16-bit operands, and the launch of all. The tile's width is a constant, and all else a run-time
// value.
#include <algorithm>

#include "cuda/kernels/gemm/sm90/kernel.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::sm90 {
namespace {

using namespace gemm;

/// A step's multiplies are queued before those of the one before have ended, so the tensor cores never wait.
template <int kCols, typename Half, bool kAKMajor, bool kBKMajor, typename Meanwhile>
__device__ __forceinline__ void mainloop(const GemmParams& params, Pipeline& pipeline, int steps, int warpgroup,
                                         float* acc, Meanwhile meanwhile) {
  using A = SmemDescriptor<kAKMajor>;
  using B = SmemDescriptor<kBKMajor>;
  // Either CTA of a pair writes to both, so both must hear that a stage is free.
  const ClusterMbarrier empty(pipeline.first_empty(), params.ranks);
  uint32_t in_use = 0;
#pragma unroll 1
  for (int step = 0; step < steps; step++) {
    pipeline.consumer_wait();
    const A a = A::at(pipeline.data() + warpgroup * kBoxBytes, kBoxPitch, kBoxBytes);
    const B b = B::at(pipeline.data() + params.row_groups * kBoxBytes, kBoxPitch, kBoxBytes);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < kBoxSide / kFragmentSide; k++) {
      wgmma<kCols, Half>(acc, a.moved(k * A::kSliceBytes), b.moved(k * B::kSliceBytes));
    }
    wgmma_commit();
    wgmma_wait<1>();
    if (step > 0) empty.arrive(in_use);
    if (step == min(kStepsToDrainStores, steps - 1)) meanwhile();
    in_use = pipeline.barrier_offset();
    pipeline.advance();
  }
  wgmma_wait();
  empty.arrive(in_use);
}

struct HalfSum {
  template <int kCols, typename Meanwhile>
  __device__ __forceinline__ static void run(const GemmParams& params, Pipeline& pipeline, const GemmItem<kCols>& item,
                                             int warp, float (&acc)[kCols / 2], Meanwhile meanwhile) {
    fence_accumulators(acc);
    static_switch(params.a_type == DType::kBF16, params.a_map.column_major, params.b_map.column_major,
                  [&](auto half, auto a_order, auto b_order) BSGEMM_INLINED {
                    mainloop<kCols, decltype(half), a_order, b_order>(params, pipeline, item.steps, warp / 4, acc,
                                                                      meanwhile);
                  });
    fence_accumulators(acc);
  }
};

GemmKernel kernel_for(int cols, bool fp8) {
  if (fp8) return fp8_gemm_kernel(cols);
  if (cols == 64) return gemm_kernel<64, HalfSum>;
  return cols == 128 ? gemm_kernel<128, HalfSum> : gemm_kernel<256, HalfSum>;
}

}  // namespace

void prepare_gemm_kernels(bool fp8) {
  for (int cols = fp8 ? kNarrowestFp8Tile : 64; cols <= 256; cols *= 2) {
    Warps::prepare_kernel(kernel_for(cols, fp8), kDenseSharedBytes);
  }
}

void launch_gemm_kernel(int cols, const GemmParams& params, const Gpu& gpu, cudaStream_t stream) {
  const auto ranks = static_cast<unsigned>(params.ranks);
  const unsigned workers = std::min(params.items, gpu.multiprocessors / ranks);
  launch_kernel(kernel_for(cols, is_fp8(params.a_type)), {workers * ranks, Warps::kThreads, kDenseSharedBytes, ranks},
                stream, params);
}

}  // namespace bsgemm::cuda::sm90
