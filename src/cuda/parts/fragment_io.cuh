// The epilogue of one fragment, an element at a time: the path for any types, strides and edges.
#pragma once

#include <cstdint>

#include "cuda/parts/element.cuh"
#include "cuda/parts/fragment.cuh"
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
