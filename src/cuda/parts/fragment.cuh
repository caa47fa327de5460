// Fragments: 16 x 16 squares of a matrix, spread over a warp's registers as the tensor cores take and give them.
//
// A fragment has four 8 x 8 quarters, in the order top left, bottom left, top right, bottom right. In each, lane l
// holds two neighbours in row l / 4, from column 2 * (l % 4).
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/ptx/sm80/mma.cuh"
#include "cuda/ptx/sm80/warp.cuh"

namespace bsgemm::cuda {

using FloatFragment = float[8];

inline constexpr int kFragmentSide = 16;
inline constexpr int kWarpFragments = 8;

/// A warp's accumulators: its fragments, one after another.
using Accumulators = float[kWarpFragments * 8];

/// Where this lane's value `i` of a FloatFragment lies.
__device__ __forceinline__ int fragment_row(int i, int lane = lane_index()) { return lane / 4 + i / 2 % 2 * 8; }
__device__ __forceinline__ int fragment_col(int i, int lane = lane_index()) { return lane % 4 * 2 + i % 2 + i / 4 * 8; }

/// Copies out one of an array's equal parts, among the kCount from kFirst, by a run-time index. Indexing the array
/// itself would move it out of the registers.
template <int kFirst, int kCount, int kSize>
__device__ __forceinline__ void pick(const float* sums, int index, float (&values)[kSize]) {
  if constexpr (kCount == 1) {
#pragma unroll
    for (int i = 0; i < kSize; i++) move_register(values[i], sums[kFirst * kSize + i]);
  } else if (index < kFirst + kCount / 2) {
    pick<kFirst, kCount / 2>(sums, index, values);
  } else {
    pick<kFirst + kCount / 2, kCount / 2>(sums, index, values);
  }
}

template <typename Half>
__device__ __forceinline__ void round_fragment(const float* values, HalfFragment& fragment) {
#pragma unroll
  for (int i = 0; i < 8; i += 2) fragment[i / 2] = round_pair<Half>(values[i], values[i + 1]);
}

template <typename Half, int kCount>
__device__ __forceinline__ void round_fragments(const float* values, HalfFragment (&fragments)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; i++) round_fragment<Half>(values + 8 * i, fragments[i]);
}

/// Value `i` of the fragment, in the order of a FloatFragment.
template <typename Half>
__device__ __forceinline__ float widen(const HalfFragment& fragment, int i) {
  const auto bits = static_cast<uint16_t>(fragment[i / 2] >> (i % 2 * 16));
  if constexpr (std::is_same_v<Half, __half>) {
    return __half2float(__ushort_as_half(bits));
  } else {
    return __bfloat162float(__ushort_as_bfloat16(bits));
  }
}

/// Where TMA puts a byte of a box whose lines are `pitch` bytes long: 32, 64 or 128.
__device__ __forceinline__ uint32_t swizzled(uint32_t offset, uint32_t pitch) {
  return offset ^ (offset >> 3 & (pitch - 16));
}

/// Reads and writes the fragments of a swizzled box. With kTransposed, the box's lines are the fragments' columns.
template <bool kTransposed>
struct SmemFragments : MatrixAccess<kTransposed> {
  /// This lane's address for the fragment at (row, col), as an offset into the box. `kRowsFirst` swaps the second and
  /// third quarters, which is the order that mma.sync wants for its right operand.
  template <bool kRowsFirst = false>
  __device__ static uint32_t offset(uint32_t pitch, uint32_t row, uint32_t col) {
    const uint32_t lane = lane_index();
    row += (kRowsFirst ? lane / 16 : lane / 8 % 2) * 8;
    col += (kRowsFirst ? lane / 8 % 2 : lane / 16) * 8;
    return swizzled(((kTransposed ? col : row) + lane % 8) * pitch + (kTransposed ? row : col) * 2, pitch);
  }
  /// From an address for a fragment at row 0, the one for the fragment `count` below.
  __device__ static uint32_t down(uint32_t address, uint32_t pitch, uint32_t count) {
    return kTransposed ? address ^ count * 32 : address + count * kFragmentSide * pitch;
  }
  /// Likewise from column 0, to the right.
  __device__ static uint32_t right(uint32_t address, uint32_t pitch, uint32_t count) {
    return SmemFragments<!kTransposed>::down(address, pitch, count);
  }
};

__device__ __forceinline__ void transpose(HalfFragment& fragment) {
#pragma unroll
  for (uint32_t& quarter : fragment) quarter = movmatrix(quarter);
  const uint32_t bottom_left = fragment[1];
  fragment[1] = fragment[2];
  fragment[2] = bottom_left;
}

}  // namespace bsgemm::cuda
