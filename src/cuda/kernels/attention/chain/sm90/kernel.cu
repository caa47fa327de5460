// The fused chain. A warpgroup keeps its 64 rows of a in registers. In each step it multiplies them by some rows of b,
// rounds the result in place to the left operand of the next multiply, and adds its product with the same rows of c.
// While one warpgroup rounds, the other has the tensor cores.
#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

#include "cuda/kernels/attention/chain/sm90/params.h"
#include "cuda/kernels/attention/chain/steps.cuh"
#include "cuda/parts/sm90/cluster_sum.cuh"
#include "cuda/parts/sm90/dense_epilogue.cuh"
#include "cuda/parts/sm90/pipeline.cuh"
#include "cuda/parts/sm90/warp_roles.cuh"
#include "cuda/parts/sm90/wgmma_slices.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::sm90 {
namespace {

using Warps = TwoConsumers;
constexpr int kBoxFragments = kBoxSide / kFragmentSide;

/// An item's first stage holds a, and each later one b and then c. Boxes that one multiply spans lie side by side:
/// those of a and b are in the order [inner][rows], and those of c in the order [rows][width].
template <ChainShape kShape>
struct ChainStage {
  static constexpr int kRows = kShape.step_rows;
  static constexpr int kRowBoxes = kRows / kBoxSide, kWidthBoxes = kShape.width / kBoxSide;

  __device__ static int b_boxes(const ChainParams& params) { return params.inner_boxes * kRowBoxes; }
};

/// With each stage, the producer warps leave the step after it.
__device__ __forceinline__ uint32_t following_step(const Pipeline& pipeline) {
  static_assert(kDenseBarriersAt + Pipeline::kBarrierBytes + 8 * Pipeline::kMostStages <= kDenseSharedBytes);
  return pipeline.barriers + Pipeline::kBarrierBytes + 8 * pipeline.stage;
}

__device__ __forceinline__ void load_chain_box(const Pipeline& pipeline, const HeadMap& operand, const ChainItem& item,
                                               int32_t row, int32_t col) {
  tma_load(pipeline.data() + lane_index() * kBoxBytes, operand.map,
           BoxCorner{row, col, operand.has_heads ? item.head : 0, item.entry}, pipeline.full());
}

/// The warps all follow the steps and take turns to fill a stage, with a lane for each box. The ring has a stage for
/// each of them at least, so none can be a lap ahead.
template <ChainShape kShape>
__device__ __forceinline__ void produce(const ChainParams& params, Pipeline pipeline, int warp) {
  using Stage = ChainStage<kShape>;
  const int box = lane_index();
  uint32_t turn = warp;
  const auto fill_stage = [&](const ChainStep& following, int boxes, auto load) {
    if (turn++ % kProducerWarps != 0) {
      pipeline.advance();
      return;
    }
    pipeline.producer_acquire();
    if (box == 0) {
      following.store(following_step(pipeline));
      pipeline.full().arrive_and_expect_tx(boxes * kBoxBytes);
    }
    __syncwarp();
    if (box < boxes) load();
    __syncwarp();
    pipeline.advance();
  };
#pragma unroll 1
  for (uint32_t index = blockIdx.x; index < params.items; index += gridDim.x) {
    const ChainItem item(params, index);
    std::conditional_t<kShape.masked, MaskedSteps, EveryStep<Stage::kRows>> steps(params, item);
    ChainStep step = steps.next();
    wait_for_prior_grid();
    fill_stage(step, params.inner_boxes * kChainRowGroups, [&] {
      load_chain_box(pipeline, params.a, item, item.row + box % kChainRowGroups * kBoxSide,
                     box / kChainRowGroups * kBoxSide);
    });
    while (step.cols_left > 0) {
      const int32_t row = params.middle - step.cols_left;
      step = steps.next();
      fill_stage(step, Stage::b_boxes(params) + Stage::kRowBoxes * Stage::kWidthBoxes, [&] {
        if (const int of_c = box - Stage::b_boxes(params); of_c >= 0) {
          load_chain_box(pipeline, params.c, item, row + of_c / Stage::kWidthBoxes * kBoxSide,
                         of_c % Stage::kWidthBoxes * kBoxSide);
        } else {
          load_chain_box(pipeline, params.b, item, row + box % Stage::kRowBoxes * kBoxSide,
                         box / Stage::kRowBoxes * kBoxSide);
        }
      });
    }
  }
}

/// One warp's share of an item.
template <ChainShape kShape, typename Half>
class ChainMainloop {
 public:
  __device__ ChainMainloop(const ChainParams& params, int warp, float scale)
      : params_(params), warp_(warp), scale_(scale) {}

  __device__ __forceinline__ void run(Pipeline& pipeline, float* acc) {
    pipeline.consumer_wait();
    ChainStep step = ChainStep::load<kShape.masked>(following_step(pipeline));
    load_a(pipeline.data());
    pipeline.consumer_release();
    if constexpr (kShape.masked) {
      run_masked(pipeline, step, acc);
    } else {
      run_whole(pipeline, step, acc);
    }
  }

 private:
  using Stage = ChainStage<kShape>;
  static constexpr int kMostInnerBoxes = Stage::kRows > kBoxSide ? 1 : 2;
  static constexpr int kMiddleFragments = Stage::kRows / kFragmentSide;

  /// A step's first multiplies are queued behind the last of the step before, whose stage is released after them.
  __device__ __forceinline__ void run_whole(Pipeline& pipeline, ChainStep step, float* acc) {
    Pipeline behind = pipeline;
#pragma unroll 1
    for (bool is_first = true; step.cols_left > 0; is_first = false) {
      pipeline.consumer_wait();
      multiply_by_b(pipeline.data());
      const ChainStep following = ChainStep::load<kShape.masked>(following_step(pipeline));
      wgmma_wait();
      if (!is_first) behind.consumer_release();
      round(step);
      multiply_by_c(pipeline.data(), acc);
      pipeline.advance();
      step = following;
    }
    wgmma_wait();
    behind.consumer_release();
  }

  /// A warpgroup may skip more steps than the ring has stages, so it holds none back.
  __device__ __forceinline__ void run_masked(Pipeline& pipeline, ChainStep step, float* acc) {
#pragma unroll 1
    while (step.cols_left > 0) {
      pipeline.consumer_wait();
      const ChainStep following = ChainStep::load<kShape.masked>(following_step(pipeline));
      if ((step.fragments >> warp_ / 4 * 16 & 0xFFFF) != 0) {
        multiply_by_b(pipeline.data());
        wgmma_wait();
        round(step);
        multiply_by_c(pipeline.data(), acc);
        wgmma_wait();
      }
      pipeline.consumer_release();
      step = following;
    }
  }

  __device__ __forceinline__ void load_a(uint32_t stage) {
    static_switch(params_.a.map.column_major, [&](auto column_major) BSGEMM_INLINED {
      using Box = SmemFragments<column_major>;
      const uint32_t first = stage + warp_ / 4 * kBoxBytes + Box::offset(kBoxPitch, warp_ % 4 * kFragmentSide, 0);
#pragma unroll
      for (int k = 0; k < kMostInnerBoxes * kBoxFragments; k++) {
        const uint32_t box = min(k / kBoxFragments, params_.inner_boxes - 1) * kChainRowGroups * kBoxBytes;
        Box::load(a_[k], Box::right(first, kBoxPitch, k % kBoxFragments) + box);
      }
    });
  }

  __device__ __forceinline__ void multiply_by_b(uint32_t stage) {
    const auto multiply = [&](auto k_major, auto deep) BSGEMM_INLINED {
      const SmemSlices<k_major> b{SmemDescriptor<k_major>::at(stage, kBoxPitch, kBoxBytes),
                                  Stage::kRowBoxes * kBoxBytes};
      wgmma_fence();
      wgmma_slices<Stage::kRows, (deep ? kMostInnerBoxes : 1) * kBoxFragments, Half>(middle_, a_, b, false);
      wgmma_commit();
    };
    static_switch<Half>(!params_.b.map.column_major, kMostInnerBoxes > 1 && params_.inner_boxes > 1,
                        [&](Half, auto k_major, auto deep) BSGEMM_INLINED { multiply(k_major, deep); });
  }

  __device__ __forceinline__ void round(const ChainStep& step) {
    fence_accumulators(middle_);
    round_middle<Half, kShape.masked>(params_, scale_, step, warp_, middle_, rounded_);
  }

  __device__ __forceinline__ void multiply_by_c(uint32_t stage, float* acc) {
    static_switch(params_.c.map.column_major, [&](auto k_major) BSGEMM_INLINED {
      const uint32_t first = stage + Stage::b_boxes(params_) * kBoxBytes;
      const SmemSlices<k_major> c{SmemDescriptor<k_major>::at(first, kBoxPitch, kBoxBytes),
                                  Stage::kWidthBoxes * kBoxBytes};
      wgmma_fence();
      wgmma_slices<kShape.width, kMiddleFragments, Half>(acc, rounded_, c, true);
      wgmma_commit();
    });
  }

  const ChainParams& params_;
  int warp_;
  float scale_;
  HalfFragment a_[kMostInnerBoxes * kBoxFragments], rounded_[kMiddleFragments];
  float middle_[8 * kMiddleFragments] = {};
};

template <ChainShape kShape>
__device__ __forceinline__ void consume(const ChainParams& params, Pipeline pipeline, int warp) {
  wait_for_prior_grid();
  DenseEpilogue<false> writer(params.target, pipeline.memory + params.pipeline.buffers_at(), warp);
  const auto scale = params.scale.read<float>();
#pragma unroll 1
  for (uint32_t index = blockIdx.x; index < params.items; index += gridDim.x) {
    float acc[kShape.width / 2] = {};
    fence_accumulators(acc);
    if (params.bfloat) {
      ChainMainloop<kShape, __nv_bfloat16>(params, warp, scale).run(pipeline, acc);
    } else {
      ChainMainloop<kShape, __half>(params, warp, scale).run(pipeline, acc);
    }
    fence_accumulators(acc);
    if constexpr (!kShape.masked) {
      // With 2, 3, 4 or 8 ranks, it needs room for eight warps' sums at most.
      const uint32_t inbox =
          pipeline.memory + params.pipeline.buffers_at() + Warps::kConsumerWarps * kChainBuffers * kSubtileBytes;
      if (params.ranks.value() > 1 && !add_across_cluster<kShape.width / kFragmentSide>(inbox, params.ranks, warp, acc))
        break;
    }
    const ChainItem item(params, index);
    writer.write({item.row + warp * kSubtileRows, 0, item.head, item.out_entry}, acc);
  }
  tma_store_drain();
}

constexpr std::array<ChainShape, 5> kShapes = {
    {{64, 128, false}, {64, 64, false}, {128, 64, false}, {64, 64, true}, {128, 64, true}}};

template <int kIndex>
__global__ __launch_bounds__(Warps::kThreads, 1) void chain_kernel(const __grid_constant__ ChainParams params) {
  constexpr ChainShape kShape = kShapes[kIndex];
  if (warp_index() == 1) {
    prefetch_tensor_map(params.a.map);
    prefetch_tensor_map(params.b.map);
    prefetch_tensor_map(params.c.map);
  }
  const uint32_t base = shared_base();
  const Pipeline pipeline{base, base + kDenseBarriersAt, params.pipeline.stages, params.pipeline.stage_bytes};
  pipeline.init(1, Warps::kConsumerWarps);
  fence_barrier_init(params.ranks.value() > 1);
  launch_dependents();

  Warps::take_role([&](int warp) BSGEMM_INLINED { produce<kShape>(params, pipeline, warp); },
                   [&](int warp) BSGEMM_INLINED { consume<kShape>(params, pipeline, warp); });
}

constexpr std::array kKernels = {chain_kernel<0>, chain_kernel<1>, chain_kernel<2>, chain_kernel<3>, chain_kernel<4>};

}  // namespace

void prepare_chain_kernels() {
  for (auto* kernel : kKernels) Warps::prepare_kernel(kernel, kDenseSharedBytes);
}

void launch_chain_kernel(const ChainShape& shape, const ChainParams& params, const Gpu& gpu, cudaStream_t stream) {
  const unsigned ranks = params.ranks.value();
  const GridShape grid{ranks > 1 ? params.items : std::min<unsigned>(params.items, gpu.multiprocessors),
                       Warps::kThreads, kDenseSharedBytes, ranks};
  launch_kernel(kKernels.at(std::ranges::find(kShapes, shape) - kShapes.begin()), grid, stream, params);
}

}  // namespace bsgemm::cuda::sm90
