// The SpMM kernels' main loops in fp8. A warpgroup takes a strip's MMA ops in *runs* of up to 128 terms, which is as
// many as the tensor cores may sum before a promotion.
#pragma once

#include <cstdint>

#include "cuda/kernels/spmm/sm90/consumer.cuh"
#include "cuda/kernels/spmm/sm90/weight_fragments.cuh"
#include "cuda/parts/sm90/promotion.cuh"

namespace bsgemm::cuda::sm90 {

/// Calls `body(weight_type, input_type)` with both as constants.
template <typename Body>
__device__ __forceinline__ void switch_fp8_types(const SpmmParams& params, Body body) {
  switch_fp8_type(params.weight_type, [&](auto weight_type) BSGEMM_INLINED {
    switch_fp8_type(params.input_type, [&](auto input_type) BSGEMM_INLINED { body(weight_type, input_type); });
  });
}

/// The multiplies of the run from MMA op kFirst of a list.
template <typename Format, DType kWeights, DType kInput, int kFirst = 0>
class Fp8Run {
 public:
  using Weights = StoredFragments<Format, true>;
  static constexpr int kMmaOps = kPromotedSlices / Format::kSlices;

  __device__ __forceinline__ Fp8Run(const MmaOps& list, const Weights& weights) : list_(list), weights_(weights) {
    if constexpr (!Weights::kInPlace) gather_fragments<kFirst>(weights, list, gathered_);
  }

  /// Unless it `adds`, it overwrites the sums.
  __device__ __forceinline__ void start(Accumulators& partial, bool adds) const {
#pragma unroll
    for (int i = 0; i < kMmaOps; i++) {
      if (i > 0 && !list_.has(kFirst + i, mma_op::kMade)) break;
      wgmma_fence();
#pragma unroll
      for (int k = 0; k < Format::kSlices; k++) {
        const uint32_t slice = k * SmemDescriptor<true>::kSliceBytes;
        const SmemDescriptor<true> right = list_.template input<true>(kFirst + i).moved(slice);
        if constexpr (Weights::kInPlace) {
          const SmemDescriptor<true> left = weights_.in_place(list_.subblock_offset(kFirst + i)).moved(slice);
          wgmma_fp8<128, kWeights, kInput>(partial, left, right, adds || i + k > 0);
        } else {
          wgmma_fp8<128, kWeights, kInput>(partial, gathered_[i][k], right, adds || i + k > 0);
        }
      }
      wgmma_commit();
    }
  }

 private:
  const MmaOps& list_;
  const Weights& weights_;
  HalfFragment gathered_[kMmaOps][Format::kSlices] = {};
};

/// For a warpgroup with one strip. Short runs share a promotion, even from step to step.
template <typename Format, DType kWeights, DType kInput>
class OneStripMainloop {
 public:
  __device__ __forceinline__ static void run(const SpmmParams& params, SharedStorage<Format> smem,
                                             const TileSteps<Format>& steps, int warp, Accumulators& acc) {
    const Weights weights(params, smem.ring, warp);
    Accumulators partial = {};
    int summed = 0;  // The MMA ops in `partial`.
    fence_accumulators(partial);
#pragma unroll 1
    for (uint32_t iter = steps.first; iter != steps.end; iter++) {
      const ListAddresses at(smem, iter, warp);
      smem.full(iter).wait(smem.parity(iter));
      const MmaOps run = MmaOps::read<kRunMmaOps>(at, 0);
      if (run.has(0, mma_op::kMade)) {
        multiply(run, weights, summed, partial, acc);
        if (run.has(kRunMmaOps - 1, mma_op::kFollowed)) {
          multiply(MmaOps::read<kRunMmaOps>(at, kRunMmaOps), weights, summed, partial, acc);
        }
      }
      steps.release(iter);
    }
    promote(partial, acc);
  }

 private:
  using Run = Fp8Run<Format, kWeights, kInput>;
  using Weights = Run::Weights;
  static constexpr int kRunMmaOps = Run::kMmaOps;
  static_assert(2 * kRunMmaOps == Format::kColumnLists * schedule::kListMmaOps, "a step has at most two runs");

  __device__ __forceinline__ static void multiply(const MmaOps& list, const Weights& weights, int& summed,
                                                  Accumulators& partial, Accumulators& acc) {
    const Run run(list, weights);
    const bool adds = summed + list.count() <= kRunMmaOps;
    if (!adds) promote(partial, acc);
    run.start(partial, adds);
    summed = (adds ? summed : 0) + list.count();
    wgmma_wait();
  }
};

/// From a warp to the one whose strip it has too.
inline constexpr int kSecondStripWarps = 8;

__device__ __forceinline__ bool has_second_strip(const SpmmParams& params) {
  return active_warpgroups(params) == kSpmmWarpgroups;
}

/// For a warpgroup with two strips, which take turns at its partial sums. With only two warpgroups, the tensor cores
/// would idle for all that a warp does between runs, so it looks up the next one while they work.
template <typename Format, DType kWeights, DType kInput>
class TwoStripMainloop {
 public:
  __device__ TwoStripMainloop(const SpmmParams& params, SharedStorage<Format> smem, int warp)
      : smem_(smem),
        weights_(params, smem.ring, warp),
        warp_(warp),
        all_runs_((1U << (has_second_strip(params) ? 2 : 1) * kStripRuns) - 1) {}

  __device__ __forceinline__ void run(const TileSteps<Format>& steps, Accumulators (&acc)[2]) const {
#pragma unroll 1
    for (uint32_t iter = steps.first; iter != steps.end;) {
      smem_.full(iter).wait(smem_.parity(iter));
      uint32_t runs = runs_of(iter, true);
      if (runs == 0) {
        steps.release(iter++);
        continue;
      }
      MmaOps run = first_run(iter, runs);
      bool ended_step = false;
      // For as long as the next run is at hand. Waiting for one would hold back the step before.
#pragma unroll 1
      do {
        Accumulators partial;
        Run(run, weights_).start(partial, false);
        if (ended_step) steps.release(iter - 1);
        const bool is_of_second = runs % (1U << kStripRuns) == 0;
        runs &= runs - 1;
        ended_step = runs == 0;
        if (ended_step && ++iter != steps.end) runs = runs_at_hand(iter);
        if (runs != 0) run = first_run(iter, runs);
        static_switch(is_of_second, [&](auto strip) BSGEMM_INLINED {
          wgmma_wait();
          promote(partial, acc[strip]);
        });
      } while (runs != 0);
      steps.release(iter - 1);
    }
  }

 private:
  using Run = Fp8Run<Format, kWeights, kInput>;
  static constexpr int kStripRuns = Format::kColumnLists * schedule::kListMmaOps / Run::kMmaOps;  ///< Of a step.

  /// Those of the first strip are numbered first.
  [[nodiscard]] __device__ ListAddresses addresses_of(uint32_t iter, uint32_t run) const {
    ListAddresses at(smem_, iter, warp_);
    const uint32_t warpgroups = run / kStripRuns * (kSecondStripWarps / 4),
                   offset = run % kStripRuns * 2 * Run::kMmaOps;
    at.mma_ops += warpgroups * Format::kStripLists * 8 + offset;
    at.inputs += warpgroups * Format::kColumnLists * 8 + offset;
    return at;
  }

  /// A bit for each run of a step. There is none unless every lane has seen that it `is_full`.
  [[nodiscard]] __device__ uint32_t runs_of(uint32_t iter, bool is_full) const {
    uint32_t first = 0;
    load_shared_half_if(is_full ? 1 : 0, first, addresses_of(iter, threadIdx.x % (2 * kStripRuns)).mma_ops);
    return ballot((first & mma_op::kMade) != 0) & (ballot(is_full) == kAllLanes ? all_runs_ : 0);
  }

  /// Does not wait.
  [[nodiscard]] __device__ uint32_t runs_at_hand(uint32_t iter) const {
    auto* full = shared_pointer<uint64_t>(smem_.full(iter).address);
    return runs_of(iter, ::cuda::ptx::mbarrier_test_wait_parity(full, smem_.parity(iter)));
  }

  [[nodiscard]] __device__ MmaOps first_run(uint32_t iter, uint32_t runs) const {
    return MmaOps::read<Run::kMmaOps>(addresses_of(iter, __ffs(static_cast<int>(runs)) - 1), 0);
  }

  SharedStorage<Format> smem_;
  Run::Weights weights_;
  int warp_;
  uint32_t all_runs_;
};

}  // namespace bsgemm::cuda::sm90
