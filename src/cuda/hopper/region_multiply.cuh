// The region kernels' main loops. Accumulators belong to slots for good; the pattern decides only which features of
// the stage each slot reads. The flags say whether x and dy are column-major, so contiguous along the summed rows.
#pragma once

#include <cstdint>

#include "cuda/grid.cuh"
#include "cuda/hopper/barrier.cuh"
#include "cuda/hopper/multiply.cuh"
#include "cuda/hopper/region_params.h"
#include "cuda/warp_multiply.cuh"

namespace bsgemm::cuda::hopper {

/// A stage's chunks of one operand, each a box of `step_rows` rows.
template <bool kColumnMajor>
struct StageChunks {
  uint32_t width, rows;

  __device__ explicit StageChunks(const RegionParams& params) : width(params.chunk_width), rows(params.step_rows) {}

  [[nodiscard]] __device__ uint32_t pitch() const { return 2 * (kColumnMajor ? rows : width); }
  [[nodiscard]] __device__ uint32_t box_bytes() const { return 2 * rows * width; }
  /// The offset of the box that holds a slot's features.
  [[nodiscard]] __device__ uint32_t box_of(uint32_t at) const { return (at & -width) * rows * 2; }
  [[nodiscard]] __device__ uint32_t feature_in_box(uint32_t at) const { return at & (width - 1); }
};

/// A slot's x_at in the low half, and its dy_at in the high half.
struct SlotOperands {
  uint32_t bits;

  __device__ static SlotOperands load(const schedule::RegionSlot* slot) {
    return {__ldg(reinterpret_cast<const uint32_t*>(slot))};
  }
  [[nodiscard]] __device__ uint32_t x_at() const { return bits & 0xFFFF; }
  [[nodiscard]] __device__ uint32_t dy_at() const { return bits >> 16; }
};

/// Passes over `steps` stages. `multiply(stage address, k)` takes kSlices times 16 rows of one, from row 16 * k.
/// It first waits for the prior grid, so that reading the slots overlaps that wait.
template <int kSlices, typename Multiply, typename Finish>
__device__ __forceinline__ void drain_stages(const RegionParams& params, Ring& ring, int steps, Multiply multiply,
                                             Finish finish) {
  const ClusterArrival empty(ring.first_empty(), params.ctas);
  wait_then_let_next_grid_start();
#pragma unroll 1
  for (; steps > 0; steps--) {
    ring.wait_until_full();
    uint32_t k = 0;
#pragma unroll 1
    do {
      multiply(ring.data(), k);
      k += kSlices;
    } while (k * kFragmentSide < static_cast<uint32_t>(params.step_rows));
    finish();
    ring.release(empty);
  }
}

/// Slots of 16 or 32, by mma.sync: a warp owns up to 8 fragments, and picks their operands with ldmatrix.
template <int kSide, typename Half, bool kXColumnMajor, bool kDyColumnMajor>
struct SmallSlotMultiplier {
  static constexpr int kSpan = kSide / kFragmentSide;

  template <int kSlots = kWarpFragments / (kSpan * kSpan)>
  __device__ __forceinline__ static void run(const RegionParams& params, Ring& ring, int steps,
                                             const schedule::RegionSlot* slots, int count, Accumulators& sums) {
    if constexpr (kSlots > 1) {
      if (count < kSlots) return run<kSlots - 1>(params, ring, steps, slots, count, sums);
    }
    using X = BoxFragments<!kXColumnMajor>;
    using Dy = BoxFragments<!kDyColumnMajor>;
    const StageChunks<kXColumnMajor> x_chunks(params);
    const StageChunks<kDyColumnMajor> dy_chunks(params);
    // Shared memory is the limit, so dy is loaded only when the column changes; slots are sorted by column. The two
    // halves of the list take turns, each with its own registers, so that one's loads overlap the other's multiplies.
    constexpr int kHalf = (kSlots + 1) / 2;
    uint32_t x_offsets[kSlots];
    uint32_t dy_offsets[kSlots];
    uint32_t new_columns = 0;
#pragma unroll
    for (int s = 0; s < kSlots; s++) {
      const SlotOperands slot = SlotOperands::load(slots + s);
      x_offsets[s] =
          x_chunks.box_of(slot.x_at()) + X::offset(x_chunks.pitch(), x_chunks.feature_in_box(slot.x_at()), 0);
      dy_offsets[s] = dy_chunks.box_of(slot.dy_at()) +
                      Dy::template offset<true>(dy_chunks.pitch(), dy_chunks.feature_in_box(slot.dy_at()), 0);
      if (s > 0 && dy_offsets[s] != dy_offsets[s - 1]) new_columns |= 1 << s;
    }
    new_columns = uniform(new_columns);

    const auto multiply = [&](uint32_t stage, uint32_t k) {
      HalfFragment x[2][kSpan];
      HalfFragment dy[2][kSpan];
      const auto load = [&](int s, int half) {
#pragma unroll
        for (int i = 0; i < kSpan; i++) {
          const uint32_t address =
              stage + Dy::right(Dy::down(dy_offsets[s], dy_chunks.pitch(), i), dy_chunks.pitch(), k);
          if (s % kHalf == 0) {
            Dy::load(dy[half][i], address);
          } else {
            Dy::load_if(new_columns & 1 << s, dy[half][i], address);
          }
          X::load(x[half][i], stage + X::right(X::down(x_offsets[s], x_chunks.pitch(), i), x_chunks.pitch(), k));
        }
      };
      load(0, 0);
      if constexpr (kSlots > 1) load(kHalf, 1);
#pragma unroll
      for (int turn = 0; turn < kSlots; turn++) {
        const int half = turn % 2;
        const int s = turn / 2 + half * kHalf;
        __syncwarp();  // Keeps the compiler from putting the loads off until their use.
#pragma unroll
        for (int n = 0; n < kSpan * kSpan; n++) {
          multiply_16<Half>(&sums[(s * kSpan * kSpan + n) * 8], x[half][n / kSpan], dy[half][n % kSpan]);
        }
        if (turn + 2 < kSlots) load(s + 1, half);
      }
    };
    drain_stages<1>(params, ring, steps, multiply, [] {});
  }
};

/// Slots of 64, by wgmma: a warpgroup owns one or two. kJoined takes two that lie side by side in one instruction.
/// A step has at least 32 rows here.
template <bool kJoined, typename Half, bool kXColumnMajor, bool kDyColumnMajor>
struct LargeSlotMultiplier {
  __device__ __forceinline__ static void run(const RegionParams& params, Ring& ring, int steps, SlotOperands first,
                                             SlotOperands last, Accumulators& sums) {
    const X x[] = {in_first_stage<kXColumnMajor>(params, ring, first.x_at()),
                   in_first_stage<kXColumnMajor>(params, ring, last.x_at())};
    const Dy dy[] = {in_first_stage<kDyColumnMajor>(params, ring, first.dy_at()),
                     in_first_stage<kDyColumnMajor>(params, ring, last.dy_at())};
    const auto multiply_slot = [&](int slot, uint32_t stage, uint32_t k) {
      const X left = x[slot].moved(stage - ring.memory + k * X::kSliceBytes);
      const Dy right = dy[slot].moved(stage - ring.memory + k * Dy::kSliceBytes);
      begin_multiplies();
#pragma unroll
      for (int i = 0; i < kSlices; i++) {
        if constexpr (kJoined) {
          multiply_wide<128, Half>(sums, left.moved(i * X::kSliceBytes), right.moved(i * Dy::kSliceBytes));
        } else {
          multiply_wide<64, Half>(&sums[slot * 32], left.moved(i * X::kSliceBytes), right.moved(i * Dy::kSliceBytes));
        }
      }
      end_multiplies();
    };
    const auto multiply = [&](uint32_t stage, uint32_t k) {
      multiply_slot(0, stage, k);
      if (!kJoined && last.bits != first.bits) multiply_slot(1, stage, k);
    };
    drain_stages<kSlices>(params, ring, steps, multiply, [] { await_multiplies(); });
  }

 private:
  using X = SharedOperand<kXColumnMajor>;
  using Dy = SharedOperand<kDyColumnMajor>;
  static constexpr int kSlices = 2;

  template <bool kColumnMajor>
  __device__ static SharedOperand<kColumnMajor> in_first_stage(const RegionParams& params, const Ring& ring,
                                                               uint32_t at) {
    const StageChunks<kColumnMajor> chunks(params);
    const auto operand =
        SharedOperand<kColumnMajor>::at(ring.memory + chunks.box_of(at), chunks.pitch(), chunks.box_bytes());
    return {uniform(kept(operand.low)), uniform(kept(operand.high))};
  }
};

}  // namespace bsgemm::cuda::hopper
