// How a warp brings its 16 features of a subblock from the ring into registers, a slice at a time. load_if() starts
// that, and leaves zeros alone unless the subblock is present; the fragment is usable after finish(). A
// subblock as wide as its strip is present in every MMA op, and past the last it is at the start of the step.
#pragma once

#include <cstdint>

#include "cuda/kernels/spmm/sm90/consumer.cuh"
#include "cuda/parts/widen.cuh"

namespace bsgemm::cuda::sm90 {

/// Of a byte in a subblock. Lines that are joined swizzle as those of 128 bytes do.
template <typename Format>
__device__ __forceinline__ uint32_t joined_offset(const SpmmParams& params, uint32_t swizzled_offset) {
  constexpr uint32_t kMoreBits = Format::kSide == 16 ? 0 : 128 - Format::kLineBytes;
  return params.joins_lines ? swizzled_offset ^ (swizzled_offset >> 3 & kMoreBits) : swizzled_offset;
}

/// Weights that the tensor cores take as they are. kKMajor says whether their lines run along the sum.
template <typename Format, bool kKMajor>
class StoredFragments {
 public:
  /// Whether wgmma reads the subblocks itself, which it can if they are as wide as a strip.
  static constexpr bool kInPlace = Format::kSide == schedule::kStripWidth;
  static constexpr bool kAlwaysPresent = kInPlace;

  __device__ StoredFragments(const SpmmParams& params, uint32_t ring, int warp) : first_(ring) {
    if constexpr (kInPlace) return;
    const uint32_t offset = Subblock::offset(Format::kLineBytes, warp * kFragmentSide % Format::kSide, 0);
    first_ = keep_in_register(ring + joined_offset<Format>(params, offset));
  }

  [[nodiscard]] __device__ SmemDescriptor<kKMajor> in_place(uint32_t subblock) const {
    return SmemDescriptor<kKMajor>::at(first_, Format::kLineBytes, Format::kBytes).moved(subblock);
  }
  __device__ void load_if(uint32_t present, uint32_t subblock, int slice, HalfFragment& fragment) const {
    Subblock::load_if(present, fragment, Subblock::right(first_, Format::kLineBytes, slice) + subblock);
  }
  __device__ static void finish(HalfFragment& /*fragment*/) {}

  /// wgmma knows nothing of joined lines, whose swizzle has then swapped each two of a warp's last eight features.
  __device__ static void reorder_sums(const SpmmParams& params, Accumulators& acc) {
    if constexpr (kInPlace && Format::kLineBytes < 128) {
      if (!params.joins_lines) return;
#pragma unroll
      for (int i = 0; i < kWarpFragments * 8; i++) {
        if (i / 2 % 2 == 1) acc[i] = __shfl_xor_sync(kAllLanes, acc[i], 4);
      }
    }
  }

 private:
  using Subblock = SmemFragments<!kKMajor>;
  uint32_t first_;
};

/// 8-bit weights whose lines run along the sum. ldmatrix would give a lane four neighbours, where wgmma wants two.
template <typename Format, typename Half, DType kType>
class WidenedFragments {
 public:
  static constexpr bool kInPlace = false, kAlwaysPresent = Format::kSide == schedule::kStripWidth;

  __device__ WidenedFragments(const SpmmParams& params, uint32_t ring, int warp)
      : first_(keep_in_register(ring + line_offset(params, warp * kFragmentSide % Format::kSide + fragment_row(0)) +
                                fragment_col(0))),
        eight_lines_(line_offset(params, 8)) {}

  __device__ void load_if(uint32_t present, uint32_t subblock, int slice, HalfFragment& fragment) const {
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const uint32_t address = ((first_ + subblock) ^ i % 2 * eight_lines_ ^ slice * kFragmentSide) + i / 2 * 8;
      if constexpr (kAlwaysPresent) {
        fragment[i] = load_shared_half(address);
      } else {
        load_shared_half_if(present, fragment[i], address);
      }
    }
  }
  __device__ static void finish(HalfFragment& fragment) {
#pragma unroll
    for (uint32_t& pair : fragment) pair = widen_pair<Half, kType>(pair, 0);
  }

 private:
  __device__ static uint32_t line_offset(const SpmmParams& params, uint32_t line) {
    return joined_offset<Format>(params, swizzled(line * Format::kLineBytes, Format::kLineBytes));
  }

  uint32_t first_, eight_lines_;
};

/// The fragments of the kCount MMA ops from kFirst. Each warp brings the subblock of its own column, or zeros.
template <int kFirst, typename Weights, int kCount, int kSlices>
__device__ __forceinline__ void gather_fragments(const Weights& weights, const MmaOps& list,
                                                 HalfFragment (&fragments)[kCount][kSlices]) {
#pragma unroll
  for (int i = 0; i < kCount; i++) {
#pragma unroll
    for (int k = 0; k < kSlices; k++) {
      weights.load_if(list.field(kFirst + i, mma_op::kPresent), list.subblock_offset(kFirst + i), k, fragments[i][k]);
    }
  }
#pragma unroll
  for (int i = 0; i < kCount; i++) {
    if (!Weights::kAlwaysPresent && !list.has(kFirst + i, mma_op::kPresent)) continue;
#pragma unroll
    for (HalfFragment& fragment : fragments[i]) Weights::finish(fragment);
  }
}

}  // namespace bsgemm::cuda::sm90
