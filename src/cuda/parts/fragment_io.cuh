// Writes fragments from the registers: as whole lines, or for any types, strides and edges an element at a time.
#pragma once

#include <cstdint>
#include <cstring>

#include "cuda/parts/element.cuh"
#include "cuda/parts/fragment.cuh"
#include "cuda/ptx/sm80/memory.cuh"
#include "cuda/runtime/views.h"

namespace bsgemm::cuda {

__device__ __forceinline__ int64_t offset_in(const View& view, int32_t entry, const Place& place) {
  return entry * view.batch_strides[0] + place_offset(view, place);
}

__device__ __forceinline__ float from_bits(uint32_t bits, DType dtype) {
  if (dtype == DType::kF16) return __half2float(__ushort_as_half(static_cast<uint16_t>(bits)));
  return __uint_as_float(dtype == DType::kBF16 ? bits << 16 : bits);
}

__device__ __forceinline__ void round_to_type(const FloatFragment& values, DType dtype, HalfFragment& fragment) {
  if (dtype == DType::kF16) {
    round_fragment<__half>(values, fragment);
  } else {
    round_fragment<__nv_bfloat16>(values, fragment);
  }
}

/// Four lanes each hold two neighbours of four vectors. Afterwards, the i-th lane holds all of the i-th vector.
__device__ __forceinline__ void trade_pairs_in_quad(float (&values)[8]) {
  uint32_t bits[8];
  memcpy(bits, values, sizeof(bits));
#pragma unroll
  for (int distance = 1; distance <= 2; distance *= 2) {
#pragma unroll
    for (int i = 0; i < 8; i++) {
      if ((i & 2 * distance) == 0) shuffle_swap(distance, bits[i], bits[i + 2 * distance]);
    }
  }
  memcpy(values, bits, sizeof(bits));
}

/// Writes fragments that lie side by side. Each store fills whole lines of them: L2 takes lines of 128 bytes twice as
/// fast as halves. With several fragments, a lane writes to the one numbered lane % (2 * kWidth) / 2, and only to its
/// first `rows`.
template <int kWidth>
__device__ __forceinline__ void store_lines(uint16_t* corner, int64_t stride, HalfFragment (&fragments)[kWidth],
                                            int rows = kFragmentSide) {
  const int lane = lane_index();
#pragma unroll
  for (int half = 0; half < 2; half++) {
    uint32_t words[2 * kWidth];
#pragma unroll
    for (int i = 0; i < 2 * kWidth; i++) words[i] = fragments[i / 2][half + i % 2 * 2];
    // Each round doubles the run of neighbouring elements that a lane, or a group of lanes, holds.
#pragma unroll
    for (int distance = 1; distance <= kWidth; distance *= 2) {
#pragma unroll
      for (int i = 0; i < 2 * kWidth; i++) {
        if ((i & distance) == 0) shuffle_swap(distance, words[i], words[i + distance]);
      }
    }
    if constexpr (kWidth == 1) {
      uint16_t* line = corner + fragment_row(2 * half) * stride;
      *reinterpret_cast<uint2*>(line + lane % 2 * 8 + lane / 2 % 2 * 4) = {words[0], words[1]};
    } else {
      constexpr int kStores = kWidth / 2;
#pragma unroll
      for (int i = 0; i < kStores; i++) {
        const int row = fragment_row(2 * half) / kStores * kStores + i;
        if (rows < kFragmentSide && row >= rows) continue;
        uint16_t* line = corner + row * stride;
        store_global(line + lane % (2 * kWidth) * 8,
                     {words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]});
      }
    }
  }
}

/// A fragment's place in the output. Only its first `rows` x `cols` elements exist there.
struct FragmentTarget {
  int32_t entry;
  Place corner;
  int rows, cols;
};

/// With kTransposed, the fragment's rows are the output's columns.
template <bool kTransposed>
struct FragmentElements {
  FragmentTarget target;

  /// Calls `visit(i, offset)` for each of this lane's values that exists.
  template <typename Visit>
  __device__ void for_each(const View& view, Visit&& visit) const {
    const int64_t corner = offset_in(view, target.entry, target.corner);
    const int lane = current_lane() & 31;
#pragma unroll
    for (int i = 0; i < 8; i++) {
      const int row = kTransposed ? fragment_col(i, lane) : fragment_row(i, lane);
      const int col = kTransposed ? fragment_row(i, lane) : fragment_col(i, lane);
      if (row < target.rows && col < target.cols) visit(i, corner + row * view.row_stride + col * view.col_stride);
    }
  }

  __device__ void store(const View& view, const FloatFragment& values) const {
    if (view.dtype == DType::kF32) {
      for_each(view, [&](int i, int64_t offset) { static_cast<float*>(view.data)[offset] = values[i]; });
      return;
    }
    HalfFragment rounded;
    round_to_type(values, view.dtype, rounded);
    for_each(view, [&](int i, int64_t offset) {
      static_cast<uint16_t*>(view.data)[offset] = static_cast<uint16_t>(rounded[i / 2] >> (i % 2 * 16));
    });
  }

  /// values += beta * addend, with all of the loads in flight together.
  __device__ void add(const View& addend, float beta, FloatFragment& values) const {
    uint32_t bits[8] = {};
    if (addend.dtype == DType::kF32) {
      for_each(addend, [&](int i, int64_t offset) { bits[i] = static_cast<const uint32_t*>(addend.data)[offset]; });
    } else {
      for_each(addend, [&](int i, int64_t offset) { bits[i] = static_cast<const uint16_t*>(addend.data)[offset]; });
    }
#pragma unroll
    for (int i = 0; i < 8; i++) values[i] += beta * from_bits(bits[i], addend.dtype);
  }
};

}  // namespace bsgemm::cuda
