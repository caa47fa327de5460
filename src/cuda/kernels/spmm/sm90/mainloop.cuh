// The SpMM kernel's main loop. A warpgroup computes its strip transposed: W's subblocks are the left operand, 64 output
// features tall, and a chunk's 128 rows are the right one. So every multiply is a full-rate 64 x 128 x 16 wgmma into
// the same accumulators, and the pattern decides only addresses. Narrow wgmmas, one for each small block, would be
// bound by shared memory and by their branches.
#pragma once

#include <cstdint>

#include "cuda/kernels/spmm/sm90/shared_storage.cuh"
#include "cuda/ptx/sm90/tma.cuh"
#include "cuda/ptx/sm90/wgmma.cuh"

namespace bsgemm::cuda::sm90 {

/// Hands a step's room back on behalf of this warp.
template <int kSide>
class StepRelease {
 public:
  __device__ StepRelease(const SpmmParams& params, SharedStorage<kSide> smem)
      : smem_(smem), done_(smem.done(0), cluster_ctas(params)) {}

  __device__ void operator()(uint32_t iter) const {
    // The warp's arrival would be enough, but racecheck orders a lane's reads only by that lane's own.
    smem_.done(iter).arrive();
    done_.arrive(smem_.barrier_offset(iter));
  }
  /// The same for a tile's results, once TMA has read them.
  __device__ void after_stores(uint32_t iter) const {
    tma_store_wait<0>();
    (*this)(iter);
  }

 private:
  SharedStorage<kSide> smem_;
  ClusterMbarrier done_;
};

/// The flags say whether the summed dimension is the contiguous one, in the activations and in W.
template <int kSide, typename Half, bool kInputKMajor, bool kWeightKMajor>
class Mainloop {
 public:
  __device__ __forceinline__ static void run(const SpmmParams& params, SharedStorage<kSide> smem, uint32_t first_iter,
                                             uint32_t end_iter, int warp, Accumulators& acc) {
    const uint32_t subblocks = kSide == 64 ? smem.ring : keep_in_register(smem.ring + offset_in_subblock(params, warp));
    const StepRelease release(params, smem);
    // The previous tile's results leave during this one's first step.
    const uint32_t after_results = params.results_in_ring && first_iter > 0 ? first_iter : end_iter;
    const uint32_t own_list = warp / kDepth * schedule::lists_per_column(kSide);
#pragma unroll 1
    for (uint32_t iter = first_iter; iter != end_iter; iter++) {
      const uint32_t inputs = smem.inputs(iter, warp / 4, 0);
      const uint32_t mma_ops = smem.mma_ops(iter, own_list);
      smem.full(iter).wait(smem.parity(iter));
      const ReadyList list = read_list(inputs, mma_ops);
      if (has(list, 0, mma_op::kMade)) {
        multiply_list(list, subblocks, acc);
        if (kSide == 16 && has(list, 3, mma_op::kFollowed))
          multiply_list(read_list(inputs + 8, mma_ops + 8), subblocks, acc);
      }
      if (iter == after_results) release.after_stores(iter - 1);
      release(iter);
    }
  }

 private:
  using Input = SmemDescriptor<kInputKMajor>;
  using Subblock = SmemFragments<!kWeightKMajor>;
  static constexpr uint32_t kLineBytes = 128;
  static constexpr uint32_t kPitch = kSide * 2;
  static constexpr int kDepth = kSide / kFragmentSide;

  /// Of this lane's part of its warp's first fragment. Lines that are joined swizzle over one more bit.
  __device__ static uint32_t offset_in_subblock(const SpmmParams& params, int warp) {
    const uint32_t offset = Subblock::offset(kPitch, warp * kFragmentSide % kSide, 0);
    return kSide == 32 && params.joins_lines ? offset ^ (offset >> 3 & kPitch) : offset;
  }

  __device__ static ReadyList read_list(uint32_t inputs, uint32_t mma_ops) {
    const auto read = [](uint32_t address) {
      const uint2 words = load_shared_pair(address);
      return uint2{warp_uniform(words.x), warp_uniform(words.y)};
    };
    const uint2 mma_op_words = read(mma_ops);
    return {read(inputs), mma_op_words};
  }
  __device__ static uint32_t word_of(uint2 words, int i) { return i < 2 ? words.x : words.y; }
  __device__ static uint32_t field(const ReadyList& list, int i, uint32_t mask) {
    return word_of(list.mma_ops, i) & mask << i % 2 * 16;
  }
  __device__ static bool has(const ReadyList& list, int i, uint32_t flag) { return field(list, i, flag) != 0; }
  __device__ static uint32_t subblock_offset(const ReadyList& list, int i) {
    return i % 2 == 0 ? field(list, i, mma_op::kSubblock) << 4 : field(list, i, mma_op::kSubblock) >> 12;
  }
  __device__ static Input input_of(const ReadyList& list, int i) {
    const Input origin = Input::at(0, kLineBytes, kHalfBytes);
    return {__byte_perm(word_of(list.inputs, i), origin.low, i % 2 == 0 ? 0x7610 : 0x7632), origin.high};
  }

  __device__ __forceinline__ static void multiply_list(const ReadyList& list, uint32_t subblocks, Accumulators& acc) {
    if constexpr (kSide == 64) {
      multiply_whole_subblocks(list, subblocks, acc);
    } else {
      multiply_gathered_subblocks<0>(list, subblocks, acc);
      if constexpr (kSide == 32) {
        if (has(list, 2, mma_op::kMade)) multiply_gathered_subblocks<2>(list, subblocks, acc);
      }
    }
  }

  __device__ __forceinline__ static void multiply_whole_subblocks(const ReadyList& list, uint32_t subblocks,
                                                                  Accumulators& acc) {
    using Weights = SmemDescriptor<kWeightKMajor>;
#pragma unroll
    for (int i = 0; i < schedule::kStepChunks; i++) {
      if (i > 0 && !has(list, i, mma_op::kMade)) break;
      const Weights left = Weights::at(subblocks, kLineBytes, kSide * kPitch).moved(subblock_offset(list, i));
      const Input right = input_of(list, i);
      wgmma_fence();
#pragma unroll
      for (int k = 0; k < kDepth; k++) {
        wgmma<128, Half>(acc, left.moved(k * Weights::kSliceBytes), right.moved(k * Input::kSliceBytes));
      }
      wgmma_commit();
    }
    wgmma_wait();
  }

  /// As many MMA ops from kFirst as there are registers for. Each warp brings the subblock of its own column, or zeros.
  template <int kFirst>
  __device__ __forceinline__ static void multiply_gathered_subblocks(const ReadyList& list, uint32_t subblocks,
                                                                     Accumulators& acc) {
    constexpr int kAtOnce = 4 / kDepth;
    HalfFragment left[kAtOnce][kDepth] = {};
#pragma unroll
    for (int i = 0; i < kAtOnce; i++) {
#pragma unroll
      for (int k = 0; k < kDepth; k++) {
        Subblock::load_if(field(list, kFirst + i, mma_op::kPresent), left[i][k],
                          Subblock::right(subblocks, kPitch, k) + subblock_offset(list, kFirst + i));
      }
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; i++) {
      if (i > 0 && !has(list, kFirst + i, mma_op::kMade)) break;
      const Input right = input_of(list, kFirst + i);
      wgmma_fence();
#pragma unroll
      for (int k = 0; k < kDepth; k++) wgmma<128, Half>(acc, left[i][k], right.moved(k * Input::kSliceBytes));
      wgmma_commit();
    }
    wgmma_wait();
  }
};

}  // namespace bsgemm::cuda::sm90
