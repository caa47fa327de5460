// Vectors of 8-bit elements, which take two words.
#pragma once

#include <cstdint>

#include "cuda/parts/vector.cuh"
#include "cuda/parts/widen.cuh"

namespace bsgemm::cuda {

__device__ __forceinline__ bool is_aligned_bytes(const uint8_t* start, int64_t stride, int count) {
  return stride == 1 && count == kVectorLength && reinterpret_cast<uintptr_t>(start) % kVectorLength == 0;
}

/// The first `count` elements along a row of an 8-bit view, and then zeros.
__device__ __forceinline__ Vector<float> load_8_bits(const View& view, int64_t offset, int count) {
  const uint8_t* start = static_cast<const uint8_t*>(view.data) + offset;
  uint64_t bytes = 0;
  if (is_aligned_bytes(start, view.col_stride, count)) {
    bytes = *reinterpret_cast<const uint64_t*>(start);
  } else {
#pragma unroll
    for (int i = 0; i < kVectorLength; i++) {
      if (i < count) bytes |= uint64_t{start[i * view.col_stride]} << 8 * i;
    }
  }
  Vector<float> vector;
  switch_8_bit_type(view.dtype, [&](auto type) {
#pragma unroll
    for (int i = 0; i < kVectorLength; i += 2) {
      const uint32_t pair = widen_pair<__half, type>(static_cast<uint32_t>(bytes >> i / 4 * 32), i / 2 % 2);
      vector.at[i] = __low2float(same_bits<__half2>(pair));
      vector.at[i + 1] = __high2float(same_bits<__half2>(pair));
    }
  });
  return vector;
}

/// Rounds and stores the first `count`.
__device__ __forceinline__ void store_8_bits(const View& view, int64_t offset, int count, const Vector<float>& vector) {
  uint64_t bytes = 0;
  switch_8_bit_type(view.dtype, [&](auto type) {
#pragma unroll
    for (int i = 0; i < kVectorLength; i += 2)
      bytes |= uint64_t{encode_pair<type>(vector.at[i], vector.at[i + 1])} << 8 * i;
  });
  uint8_t* start = static_cast<uint8_t*>(view.data) + offset;
  if (is_aligned_bytes(start, view.col_stride, count)) {
    *reinterpret_cast<uint64_t*>(start) = bytes;
    return;
  }
#pragma unroll 1
  for (int i = 0; i < count; i++) start[i * view.col_stride] = static_cast<uint8_t>(bytes >> 8 * i);
}

}  // namespace bsgemm::cuda
