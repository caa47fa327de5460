// The fused chain. A warpgroup keeps its 64 rows of a in registers. In each step it multiplies them by some rows of b,
// rounds the result in place to the left operand of the next multiply, and adds its product with the same rows of c.
// While one warpgroup rounds, the other has the tensor cores.
#include <algorithm>
#include <array>
#include <type_traits>

#include "cuda/grid.cuh"
#include "cuda/hopper/chain_steps.cuh"
#include "cuda/hopper/cluster_sums.cuh"
#include "cuda/hopper/piece_writer.cuh"
#include "cuda/hopper/roles.cuh"
#include "cuda/launch.h"

namespace bsgemm::cuda::hopper {
namespace {

using Warps = TwoMultipliers;
constexpr int kBoxFragments = kBoxSide / kFragmentSide;

/// An item's first stage holds a, and each later one b and then c. Boxes that one multiply spans lie side by side:
/// those of a and b are in the order [inner][rows], and those of c in the order [rows][width].
template <ChainShape kShape>
struct ChainStage {
  static constexpr int kRows = kShape.step_rows;
  static constexpr int kRowBoxes = kRows / kBoxSide, kWidthBoxes = kShape.width / kBoxSide;

  __device__ static int b_boxes(const ChainParams& params) { return params.inner_boxes * kRowBoxes; }
};

__device__ __forceinline__ void load_chain_box(const Ring& ring, const ChainOperand& operand, const ChainItem& item,
                                               int32_t row, int32_t col) {
  load_box(ring.data() + lane_index() * kBoxBytes, operand.map,
           BoxCorner{row, col, operand.has_heads ? item.head : 0, item.entry}, ring.full());
}

/// The warps all follow the steps and take turns to fill a stage, with a lane for each box. The ring has a stage for
/// each of them at least, so none can be a lap ahead.
template <ChainShape kShape>
__device__ __forceinline__ void load_items(const ChainParams& params, Ring ring, int warp) {
  using Stage = ChainStage<kShape>;
  const int box = lane_index();
  uint32_t turn = warp;
  const auto fill_stage = [&](const ChainStep& following, int boxes, auto load) {
    if (turn++ % kLoaderWarps != 0) {
      ring.advance();
      return;
    }
    ring.wait_until_empty();
    if (box == 0) {
      following.leave_with(ring);
      ring.full().arrive_expecting(boxes * kBoxBytes);
    }
    __syncwarp();
    if (box < boxes) load();
    __syncwarp();
    ring.advance();
  };
#pragma unroll 1
  for (uint32_t index = blockIdx.x; index < params.items; index += gridDim.x) {
    const ChainItem item(params, index);
    std::conditional_t<kShape.masked, MaskedSteps, EveryStep<Stage::kRows>> steps(params, item);
    ChainStep step = steps.next();
    wait_for_prior_grid();
    fill_stage(step, params.inner_boxes * kChainRowGroups, [&] {
      load_chain_box(ring, params.a, item, item.row + box % kChainRowGroups * kBoxSide,
                     box / kChainRowGroups * kBoxSide);
    });
    while (step.cols_left > 0) {
      const int32_t row = params.middle - step.cols_left;
      step = steps.next();
      fill_stage(step, Stage::b_boxes(params) + Stage::kRowBoxes * Stage::kWidthBoxes, [&] {
        if (const int of_c = box - Stage::b_boxes(params); of_c >= 0) {
          load_chain_box(ring, params.c, item, row + of_c / Stage::kWidthBoxes * kBoxSide,
                         of_c % Stage::kWidthBoxes * kBoxSide);
        } else {
          load_chain_box(ring, params.b, item, row + box % Stage::kRowBoxes * kBoxSide,
                         box / Stage::kRowBoxes * kBoxSide);
        }
      });
    }
  }
}

/// One warp's share of an item.
template <ChainShape kShape, typename Half>
class ChainMultiplier {
 public:
  __device__ ChainMultiplier(const ChainParams& params, int warp, float scale)
      : params_(params), warp_(warp), scale_(scale) {}

  __device__ __forceinline__ void run(Ring& ring, float* sums) {
    ring.wait_until_full();
    ChainStep step = ChainStep::after<kShape.masked>(ring);
    load_a(ring.data());
    ring.release();
    if constexpr (kShape.masked) {
      run_masked(ring, step, sums);
    } else {
      run_whole(ring, step, sums);
    }
  }

 private:
  using Stage = ChainStage<kShape>;
  static constexpr int kMostInnerBoxes = Stage::kRows > kBoxSide ? 1 : 2;
  static constexpr int kMiddleFragments = Stage::kRows / kFragmentSide;

  /// A step's first multiplies are queued behind the last of the step before, whose stage is released after them.
  __device__ __forceinline__ void run_whole(Ring& ring, ChainStep step, float* sums) {
    Ring behind = ring;
#pragma unroll 1
    for (bool is_first = true; step.cols_left > 0; is_first = false) {
      ring.wait_until_full();
      multiply_by_b(ring.data());
      const ChainStep following = ChainStep::after<kShape.masked>(ring);
      await_multiplies();
      if (!is_first) behind.release();
      round_middle(step);
      multiply_by_c(ring.data(), sums);
      ring.advance();
      step = following;
    }
    await_multiplies();
    behind.release();
  }

  /// A warpgroup may skip more steps than the ring has stages, so it holds none back.
  __device__ __forceinline__ void run_masked(Ring& ring, ChainStep step, float* sums) {
#pragma unroll 1
    while (step.cols_left > 0) {
      ring.wait_until_full();
      const ChainStep following = ChainStep::after<kShape.masked>(ring);
      if ((step.fragments >> warp_ / 4 * 16 & 0xFFFF) != 0) {
        multiply_by_b(ring.data());
        await_multiplies();
        round_middle(step);
        multiply_by_c(ring.data(), sums);
        await_multiplies();
      }
      ring.release();
      step = following;
    }
  }

  __device__ __forceinline__ void load_a(uint32_t stage) {
    with_constant(params_.a.map.column_major, [&](auto column_major) BSGEMM_INLINED {
      using Box = BoxFragments<column_major>;
      const uint32_t first = stage + warp_ / 4 * kBoxBytes + Box::offset(kBoxPitch, warp_ % 4 * kFragmentSide, 0);
#pragma unroll
      for (int k = 0; k < kMostInnerBoxes * kBoxFragments; k++) {
        const uint32_t box = min(k / kBoxFragments, params_.inner_boxes - 1) * kChainRowGroups * kBoxBytes;
        Box::load(a_[k], Box::right(first, kBoxPitch, k % kBoxFragments) + box);
      }
    });
  }

  __device__ __forceinline__ void multiply_by_b(uint32_t stage) {
    const auto multiply = [&](auto sum_contiguous, auto deep) BSGEMM_INLINED {
      using B = SharedOperand<sum_contiguous>;
      const B b = B::at(stage, kBoxPitch, kBoxBytes);
      begin_multiplies();
#pragma unroll
      for (int k = 0; k < (deep ? kMostInnerBoxes : 1) * kBoxFragments; k++) {
        const uint32_t offset = k / kBoxFragments * Stage::kRowBoxes * kBoxBytes + k % kBoxFragments * B::kSliceBytes;
        multiply_wide<Stage::kRows, Half>(middle_, a_[k], b.moved(offset), k > 0);
      }
      end_multiplies();
    };
    with_constants<Half>(!params_.b.map.column_major, kMostInnerBoxes > 1 && params_.inner_boxes > 1,
                         [&](Half, auto sum_contiguous, auto deep) BSGEMM_INLINED { multiply(sum_contiguous, deep); });
  }

  __device__ __forceinline__ void round_middle(const ChainStep& step) {
    pin(middle_);
    scale_all(scale_, middle_);
    activate_all(params_.activation, params_.slope, DType::kF16, middle_);
    if (step.cols_left < Stage::kRows) {
      // Past the edge b is zero, which an infinity in a has turned into NaN.
#pragma unroll
      for (int i = 0; i < 8 * kMiddleFragments; i++) {
        if (i / 8 * kFragmentSide + fragment_col(i % 8) >= step.cols_left) middle_[i] = 0;
      }
    }
#pragma unroll
    for (int j = 0; j < kMiddleFragments; j++) {
      round_fragment<Half>(middle_ + 8 * j, rounded_[j]);
      const bool absent = kShape.masked && (step.fragments >> (4 * warp_ + j) & 1) == 0;
#pragma unroll
      for (uint32_t& pair : rounded_[j]) pair = absent ? 0 : pair;
    }
  }

  __device__ __forceinline__ void multiply_by_c(uint32_t stage, float* sums) {
    with_constant(params_.c.map.column_major, [&](auto sum_contiguous) BSGEMM_INLINED {
      using C = SharedOperand<sum_contiguous>;
      const C c = C::at(stage + Stage::b_boxes(params_) * kBoxBytes, kBoxPitch, kBoxBytes);
      begin_multiplies();
#pragma unroll
      for (int k = 0; k < kMiddleFragments; k++) {
        const uint32_t offset = k / kBoxFragments * Stage::kWidthBoxes * kBoxBytes + k % kBoxFragments * C::kSliceBytes;
        multiply_wide<kShape.width, Half>(sums, rounded_[k], c.moved(offset));
      }
      end_multiplies();
    });
  }

  const ChainParams& params_;
  int warp_;
  float scale_;
  HalfFragment a_[kMostInnerBoxes * kBoxFragments], rounded_[kMiddleFragments];
  float middle_[8 * kMiddleFragments] = {};
};

template <ChainShape kShape>
__device__ __forceinline__ void compute_items(const ChainParams& params, Ring ring, int warp) {
  wait_for_prior_grid();
  PieceWriter<false> writer(params.target, ring.memory + params.ring.buffers_at(), warp);
  const auto scale = params.scale.read<float>();
#pragma unroll 1
  for (uint32_t index = blockIdx.x; index < params.items; index += gridDim.x) {
    float sums[kShape.width / 2] = {};
    pin(sums);
    if (params.bfloat) {
      ChainMultiplier<kShape, __nv_bfloat16>(params, warp, scale).run(ring, sums);
    } else {
      ChainMultiplier<kShape, __half>(params, warp, scale).run(ring, sums);
    }
    pin(sums);
    if constexpr (!kShape.masked) {
      const uint32_t inbox =
          ring.memory + params.ring.buffers_at() + Warps::kConsumerWarps * kChainBuffers * kPieceBytes;
      if (params.ranks.value() > 1 &&
          !add_across_cluster<kShape.width / kFragmentSide>(inbox, params.ranks, warp, sums))
        break;
    }
    const ChainItem item(params, index);
    writer.write({item.row + warp * kPieceRows, 0, item.head, item.out_entry}, sums);
  }
  drain_stores();
}

constexpr std::array<ChainShape, 5> kShapes = {
    {{64, 128, false}, {64, 64, false}, {128, 64, false}, {64, 64, true}, {128, 64, true}}};

template <int kIndex>
__global__ __launch_bounds__(Warps::kThreads, 1) void chain_kernel(const __grid_constant__ ChainParams params) {
  constexpr ChainShape kShape = kShapes[kIndex];
  if (warp_index() == 1) {
    prefetch_map(params.a.map);
    prefetch_map(params.b.map);
    prefetch_map(params.c.map);
  }
  const uint32_t base = shared_base();
  const Ring ring{base, base + kDenseBarriersAt, params.ring.stages, params.ring.stage_bytes};
  ring.init(1, Warps::kConsumerWarps);
  publish_barriers(params.ranks.value() > 1);
  let_next_grid_start();

  Warps::take_role([&](int warp) BSGEMM_INLINED { load_items<kShape>(params, ring, warp); },
                   [&](int warp) BSGEMM_INLINED { compute_items<kShape>(params, ring, warp); });
}

constexpr std::array kKernels = {chain_kernel<0>, chain_kernel<1>, chain_kernel<2>, chain_kernel<3>, chain_kernel<4>};

}  // namespace

void prepare_chain_kernels() {
  for (auto* kernel : kKernels) Warps::prepare_kernel(kernel, kDenseSharedBytes);
}

void launch_chain_kernel(const ChainShape& shape, const ChainParams& params, const DeviceTraits& device,
                         cudaStream_t stream) {
  const unsigned ranks = params.ranks.value();
  const GridShape grid{ranks > 1 ? params.items : std::min<unsigned>(params.items, device.multiprocessors),
                       Warps::kThreads, kDenseSharedBytes, ranks};
  launch_kernel(kKernels.at(std::ranges::find(kShapes, shape) - kShapes.begin()), grid, device, stream, params);
}

}  // namespace bsgemm::cuda::hopper
