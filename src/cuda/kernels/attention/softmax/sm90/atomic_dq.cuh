// Adds to dq from the pass for dk and dv. Both warpgroups leave their dS in shared memory. In the next step,
// each multiplies all of it by its half of k's features, and adds that to sums in the workspace.
#pragma once

#include <cstdint>

#include "cuda/kernels/attention/softmax/sm90/consumer.cuh"

namespace bsgemm::cuda::sm90 {

template <AttentionShape kShape, typename Half>
class AtomicDq {
 public:
  using Consumer = AttentionConsumer<kShape, Half>;
  using Storage = AttentionStorage<kShape>;
  using Sums = float[kAttentionWidest / 4];

  __device__ AtomicDq(const AttentionParams& params, Storage storage, int warp)
      : params_(params), storage_(storage), warp_(warp) {}

  /// Leaves the warp's part of a step's dS for both warpgroups.
  __device__ __forceinline__ void share(const Tile& tile, const Step& step, Consumer::Weights& ds) {
    using Box = SmemFragments<false>;
    target_ = warp_uniform(target_of(tile, step));
    shared_steps_++;
    const Pipeline stage = last_shared();
    const uint32_t rows = stage.data() + warp_ * kFragmentSide * Storage::kPitch;
    const uint32_t first = rows + Box::offset(Storage::kPitch, 0, 0);
    stage.producer_acquire();
#pragma unroll
    for (int i = 0; i < Consumer::kStepFragments; i++) Box::store(ds[i], Box::right(first, Storage::kPitch, i));
    __syncwarp();
    // Past the last key k is 0, but dS need not be finite.
#pragma unroll 1
    for (int row = max(tile.length - tile.row - warp_ * kFragmentSide, 0); row < kFragmentSide; row++)
      store_shared(rows + row * Storage::kPitch + 4 * lane_index(), 0U);
    fence_proxy_async();
    stage.full().arrive_for_warp();
    // The assembler finds no registers that suit both the stores and wgmma.
#pragma unroll
    for (int i = 0; i < Consumer::kStepFragments; i++) Box::load(ds[i], Box::right(first, Storage::kPitch, i));
  }

  /// Starts the product of the dS that was shared last.
  __device__ __forceinline__ void multiply(Sums& sums) const {
    uint32_t k = storage_.rows().memory + warp_ / 4 * Storage::kRowBoxBytes;
    make_opaque(k);
    const auto across_rows = [](uint32_t address) { return SmemDescriptor<false>::at(address, Storage::kPitch, 0); };
    last_shared().consumer_wait();
    wgmma_fence();
    wgmma_slices<kAttentionWidest / 2, kAttentionRowGroups, Half>(
        sums, SmemSlices<false>{across_rows(last_shared().data()), Storage::kRowBoxBytes},
        SmemSlices<false>{across_rows(k), Storage::kRowsBytes}, false);
    wgmma_commit();
  }

  /// Once that product is done.
  __device__ __forceinline__ void add(Sums& sums) const {
    constexpr int kVectors = kAttentionWidest / 16;
    fence_accumulators(sums);
    last_shared().consumer_release();
    if (target_ < 0) return;
    auto* vectors = params_.dq_sums[target_].vectors + warp_ / 4 * kVectors;
#pragma unroll
    for (int i = 0; i < kVectors; i++) red_add(&vectors[i][lane_index()], sums + 4 * i);
  }

 private:
  [[nodiscard]] __device__ Pipeline last_shared() const {
    Pipeline pipeline = storage_.score_gradients();
    pipeline.stage = (shared_steps_ - 1) % 2;
    pipeline.parity = (shared_steps_ - 1) / 2 % 2;
    return pipeline;
  }

  /// The sums of the step's queries that are this warp's rows of the product, or -1.
  [[nodiscard]] __device__ int32_t target_of(const Tile& tile, const Step& step) const {
    const uint2 all = storage_.load_fragments(step.operands[0].stage);
    const uint2 fragment = {shuffle(all.x, warp_ % 4), shuffle(all.y, warp_ % 4)};
    if (fragment.y == 0 || int64_t{fragment.x} >= params_.tiling.call.queries) return -1;
    const auto head = static_cast<int32_t>(fragment.y >> kAttentionRowGroups);
    return static_cast<int32_t>(params_.statistics_of(tile.batch, head, static_cast<int32_t>(fragment.x)) -
                                params_.statistics);
  }

  const AttentionParams& params_;
  Storage storage_;
  int warp_;
  uint32_t shared_steps_ = 0;
  int32_t target_ = -1;
};

}  // namespace bsgemm::cuda::sm90
