// The SpMM kernel's main loop. A warpgroup computes its strip transposed: W's subblocks are the left operand, 64 output
// features tall, and a chunk's 128 rows are the right one. So every multiply is a full-rate 64 x 128 x 16 wgmma into
// the same accumulators, and the pattern decides only addresses. Narrow wgmmas, one for each small block, would be
// bound by shared memory and by their branches.
#pragma once

#include <cstdint>

#include "cuda/kernels/spmm/sm90/consumer.cuh"
#include "cuda/kernels/spmm/sm90/weight_fragments.cuh"
#include "cuda/ptx/sm90/wgmma.cuh"

namespace bsgemm::cuda::sm90 {

/// For 16-bit activations. The flag says whether their summed dimension is the contiguous one.
template <typename Format, typename Half, bool kInputKMajor, typename Weights>
class Mainloop {
 public:
  __device__ __forceinline__ static void run(const SpmmParams& params, SharedStorage<Format> smem,
                                             const StepWalk<Format>& walk, const OutputTile& tile, int warp,
                                             Accumulators& acc) {
    const Weights weights(params, smem.ring, warp);
    const TileSteps<Format> steps = walk.steps_of(tile);
#pragma unroll 1
    for (uint32_t iter = steps.first; iter != steps.end; iter++) {
      const ListAddresses at(smem, iter, warp);
      smem.full(iter).wait(smem.parity(iter));
      const MmaOps list = MmaOps::read(at, 0);
      if (list.has(0, mma_op::kMade)) {
        multiply(list, weights, acc);
        if (Format::kColumnLists == 2 && list.has(3, mma_op::kFollowed)) {
          multiply(MmaOps::read(at, schedule::kListMmaOps), weights, acc);
        }
      }
      steps.release(iter);
    }
  }

 private:
  using Input = SmemDescriptor<kInputKMajor>;
  static constexpr int kSlices = Format::kSlices;
  static constexpr int kMostMmaOps =
      kSlices == schedule::kSlicesPerChunk ? schedule::kStepChunks : schedule::kListMmaOps;

  __device__ __forceinline__ static void multiply(const MmaOps& list, const Weights& weights, Accumulators& acc) {
    if constexpr (Weights::kInPlace) {
      multiply_in_place(list, weights, acc);
    } else {
      multiply_gathered<0>(list, weights, acc);
    }
  }

  __device__ __forceinline__ static void multiply_in_place(const MmaOps& list, const Weights& weights,
                                                           Accumulators& acc) {
#pragma unroll
    for (int i = 0; i < kMostMmaOps; i++) {
      if (i > 0 && !list.has(i, mma_op::kMade)) break;
      const auto left = weights.in_place(list.subblock_offset(i));
      const Input right = list.input<kInputKMajor>(i);
      wgmma_fence();
#pragma unroll
      for (int k = 0; k < kSlices; k++) {
        wgmma<128, Half>(acc, left.moved(k * left.kSliceBytes), right.moved(k * Input::kSliceBytes));
      }
      wgmma_commit();
    }
    wgmma_wait();
  }

  /// The MMA ops from kFirst on, as many at a time as there are registers for.
  template <int kFirst>
  __device__ __forceinline__ static void multiply_gathered(const MmaOps& list, const Weights& weights,
                                                           Accumulators& acc) {
    constexpr int kAtOnce = 4 / kSlices;
    HalfFragment left[kAtOnce][kSlices] = {};
    gather_fragments<kFirst>(weights, list, left);
#pragma unroll
    for (int i = 0; i < kAtOnce; i++) {
      if (i > 0 && !list.has(kFirst + i, mma_op::kMade)) break;
      const Input right = list.input<kInputKMajor>(kFirst + i);
      wgmma_fence();
#pragma unroll
      for (int k = 0; k < kSlices; k++) wgmma<128, Half>(acc, left[i][k], right.moved(k * Input::kSliceBytes));
      wgmma_commit();
    }
    wgmma_wait();
    if constexpr (kFirst + kAtOnce < kMostMmaOps) {
      if (list.has(kFirst + kAtOnce, mma_op::kMade)) multiply_gathered<kFirst + kAtOnce>(list, weights, acc);
    }
  }
};

}  // namespace bsgemm::cuda::sm90
