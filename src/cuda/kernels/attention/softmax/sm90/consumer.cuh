// What the consumer warps of every pass share: their way through an item's steps, and the two products of a step.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/kernels/attention/softmax/epilogue.cuh"
#include "cuda/kernels/attention/softmax/mask.cuh"
#include "cuda/kernels/attention/softmax/sm90/producer.cuh"
#include "cuda/parts/sm90/wgmma_slices.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/ptx/sm80/math.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::sm90 {

/// Where a step's two operands are in their rings. It is worked out a step ahead, beside the exponentials.
struct Step {
  struct Slot {
    uint32_t stage, parity;
    Mbarrier full;
  } operands[2];
  uint32_t arrivals;  ///< That each arriving lane owes at the empty barriers.
};

/// One warpgroup's steps of an item.
class WarpgroupSteps {
 public:
  __device__ WarpgroupSteps(const StepOrder& order, uint32_t first_position, int warpgroup)
      : first_(first_position),
        shared_(order.shared),
        own_(warpgroup == 0 ? order.own[0] : order.own[1]),
        others_(warpgroup == 0 ? order.own[1] : order.own[0]),
        warpgroup_(warpgroup) {}

  [[nodiscard]] __device__ uint32_t count() const { return shared_ + own_; }

  /// 0 or 1. A bool would not stay in a uniform register.
  [[nodiscard]] __device__ uint32_t is_shared(uint32_t step) const { return step < shared_ ? 1 : 0; }
  /// The inverse of StepOrder::at().
  [[nodiscard]] __device__ uint32_t position(uint32_t step) const {
    return first_ + step + min(max(step + warpgroup_, shared_) - shared_, others_);
  }

 private:
  uint32_t first_, shared_, own_, others_, warpgroup_;
};

/// Makes the warpgroups start the products of their shared steps in turn (ping-pong), so that one's arithmetic runs
/// beside the other's products.
template <bool kEnforced>
class Turns {
 public:
  __device__ explicit Turns(int warpgroup) : warpgroup_(warpgroup) {
    if (kEnforced && warpgroup == 1) named_barrier_arrive<kThreads>(1);
  }

  __device__ void wait(const Step& step) const {
    if (kEnforced && step.arrivals == 1) named_barrier_sync<kThreads>(1 + warpgroup_);
  }
  __device__ void pass(const Step& step) const {
    if (kEnforced && step.arrivals == 1) named_barrier_arrive<kThreads>(2 - warpgroup_);
  }

 private:
  static constexpr int kThreads = 32 * kAttentionRowGroups;
  int warpgroup_;
};

template <AttentionShape kShape, typename Half>
class AttentionConsumer {
 public:
  using Storage = AttentionStorage<kShape>;
  static constexpr int kStepFragments = Storage::kStepFragments, kRowFragments = kShape.width / kFragmentSide;
  template <int kOperand>
  static constexpr uint32_t kStages = Storage::template Ring<kOperand>::kStages;
  using Scores = float[8 * kStepFragments];
  using Weights = HalfFragment[kStepFragments];
  using RowOperand = HalfFragment[kRowFragments];

  const AttentionParams& params;
  const Storage storage;
  const int warp;

  __device__ AttentionConsumer(const AttentionParams& launched, Storage shared, int index)
      : params(launched), storage(shared), warp(index), rows_(shared.rows()) {
    rows_.stage = warpgroup();
  }

  [[nodiscard]] __device__ int warpgroup() const { return warp / 4; }

  __device__ WarpgroupSteps steps_of(const Tile& tile) {
    const StepOrder order(params.tiling, tile);
    const WarpgroupSteps steps(order, position_, warpgroup());
    position_ = (position_ + order.total()) % (kStages<0> * kStages<1>);
    return steps;
  }
  [[nodiscard]] __device__ WarpBand band_of(const Tile& tile) const {
    return {params.tiling.band(tile.length), params.tiling.row_of(tile, warp)};
  }

  /// To add to dq, a warpgroup reads the other's rows too.
  __device__ void wait_for_rows() const {
    rows_.consumer_wait();
    if constexpr (Storage::kAddsDq) others_rows().consumer_wait();
  }
  __device__ void release_rows() {
    rows_.empty().arrive_for_warp();
    if constexpr (Storage::kAddsDq) others_rows().empty().arrive_for_warp();
    rows_.parity ^= 1;
  }
  [[nodiscard]] __device__ SmemSlices<true> rows_in_place(int operand) const {
    // Otherwise every slice's descriptor is worked out before the loop, and kept in a register.
    uint32_t data = rows_.data();
    make_opaque(data);
    return {SmemDescriptor<true>::at(data + operand * Storage::kRowOperandBytes, Storage::kPitch, 0),
            Storage::kRowBoxBytes};
  }
  __device__ __forceinline__ void load_rows(int operand, RowOperand& fragments) const {
    using Box = SmemFragments<false>;
    const uint32_t first =
        rows_.data() + operand * Storage::kRowOperandBytes + Box::offset(Storage::kPitch, warp % 4 * kFragmentSide, 0);
#pragma unroll
    for (int k = 0; k < kRowFragments; k++)
      Box::load(fragments[k], Box::right(first, Storage::kPitch, k % 4) + k / 4 * Storage::kRowBoxBytes);
  }

  /// Called once for each of an item's steps, in order, and perhaps for the one past its last.
  __device__ __forceinline__ Step step(const WarpgroupSteps& steps, uint32_t index) {
    return {{slot<0>(steps, index), slot<1>(steps, index)}, 2 - steps.is_shared(index)};
  }
  template <int kOperand>
  __device__ __forceinline__ void wait_for(const Step& step) const {
    step.operands[kOperand].full.wait(step.operands[kOperand].parity);
  }
  template <int kOperand>
  __device__ __forceinline__ void release(const Step& step) const {
    ring<kOperand>().release(step.operands[kOperand].stage, step.arrivals);
  }

  /// While the warp holds the step's first operand.
  [[nodiscard]] __device__ StepMask<kStepFragments> mask_of(const Step& step, const WarpBand& band) const {
    const uint2 fragment = storage.load_fragments(step.operands[0].stage);
    return {band, static_cast<int32_t>(fragment.x), (fragment.y >> warp & 1) != 0};
  }

  /// Starts scores = rows x the transpose of an operand of the step.
  template <int kOperand, typename Rows>
  __device__ __forceinline__ void multiply(const Rows& rows, const Step& step, Scores& scores) const {
    const auto cols = SmemDescriptor<true>::at(data<kOperand>(step), Storage::kPitch, 0);
    wgmma_slices<kShape.step_cols(), kRowFragments, Half>(scores, rows, SmemSlices<true>{cols, Storage::kColBoxBytes},
                                                          false);
  }
  /// Starts sums += weights x an operand of the step.
  template <int kOperand>
  __device__ __forceinline__ void accumulate(const Weights& weights, const Step& step, float* sums) const {
    const auto cols = SmemDescriptor<false>::at(data<kOperand>(step), Storage::kPitch, Storage::kColBoxBytes);
    wgmma_slices<kShape.width, kStepFragments, Half>(sums, weights, SmemSlices<false>{cols, 64 * Storage::kPitch},
                                                     true);
  }

 private:
  [[nodiscard]] __device__ Pipeline others_rows() const {
    Pipeline others = rows_;
    others.stage ^= 1;
    return others;
  }
  template <int kOperand>
  [[nodiscard]] __device__ auto ring() const {
    return storage.template ring<kOperand>();
  }
  template <int kOperand>
  [[nodiscard]] __device__ uint32_t data(const Step& step) const {
    return ring<kOperand>().data(step.operands[kOperand].stage);
  }
  template <int kOperand>
  __device__ __forceinline__ Step::Slot slot(const WarpgroupSteps& steps, uint32_t index) {
    const uint32_t is_shared = steps.is_shared(index), stage = steps.position(index) % kStages<kOperand>;
    const uint32_t bit = 16 * kOperand + 2 * stage + is_shared, parity = parities_ >> bit & 1;
    parities_ ^= (index < steps.count() ? 1U : 0U) << bit;
    return {stage, parity, ring<kOperand>().full(stage, is_shared != 0 ? attention::kBothHalves : warpgroup())};
  }

  Pipeline rows_;
  uint32_t position_ = 0;  ///< In the rings, of the next item's first step.
  uint32_t parities_ = 0;  ///< Of the next phase of each full barrier that this warp waits on.
};

/// A kernel's whole body. `Pass` is a consumer warp's part, with run(tile).
template <AttentionShape kShape, typename Pass>
__device__ __forceinline__ void run_attention(const AttentionParams& params) {
  const AttentionStorage<kShape> storage{shared_base()};
  if (threadIdx.x < 2) prefetch_tensor_map(params.cols[threadIdx.x].map);
  if (threadIdx.x < AttentionStorage<kShape>::kRowOperands) prefetch_tensor_map(params.rows[threadIdx.x].map);
  storage.init();
  fence_barrier_init(false);
  launch_dependents_then_wait();
  TwoConsumers::take_role([&](int warp) BSGEMM_INLINED { AttentionProducer<kShape>(params, storage).run(warp); },
                          [&](int warp) BSGEMM_INLINED {
                            Pass pass(params, storage, warp);
                            storage.for_each_item([&](const Tile& tile) BSGEMM_INLINED { pass.run(tile); });
                          });
}

/// `kernel_for(Half{}, width)` gives the pass's kernel, where the width is an integral constant.
template <AttentionPass kPass, typename KernelFor>
void launch_attention(int width, const AttentionParams& params, cudaStream_t stream, KernelFor kernel_for) {
  const auto launch = [&]<int kWidth>(std::integral_constant<int, kWidth> constant) {
    auto* kernel = params.tiling.call.q.dtype == DType::kF16 ? kernel_for(__half{}, constant)
                                                             : kernel_for(__nv_bfloat16{}, constant);
    launch_kernel(kernel,
                  {static_cast<unsigned>(params.queue.ctas), TwoConsumers::kThreads,
                   AttentionStorage<AttentionShape{kPass, kWidth}>::kBytes},
                  stream, params);
  };
  if constexpr (kPass != AttentionPass::kDkDvDq) {
    if (width == 64) return launch(std::integral_constant<int, 64>{});
  }
  launch(std::integral_constant<int, 128>{});
}

}  // namespace bsgemm::cuda::sm90
