// The fast path of a copy between 16-bit block matrices: a whole tile, in eight 16-byte loads that are all in flight
// at once, and eight 16-byte stores.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "cuda/parts/vector.cuh"
#include "cuda/ptx/sm80/memory.cuh"
#include "cuda/ptx/sm80/warp.cuh"

namespace bsgemm::cuda {

class WholeTile {
 public:
  static constexpr int kElements = kVectorLength * kVectorLength;

  /// `corner` and `pitch` keep every line 16-byte aligned.
  __device__ __forceinline__ void load(const uint16_t* corner, int64_t pitch) {
#pragma unroll
    for (int i = 0; i < kVectorLength; i++) {
      const uint4 line = *reinterpret_cast<const uint4*>(corner + i * pitch);
      pairs_[i][0] = line.x;
      pairs_[i][1] = line.y;
      pairs_[i][2] = line.z;
      pairs_[i][3] = line.w;
    }
  }

  __device__ __forceinline__ void store(void* corner, int64_t pitch) const {
#pragma unroll
    for (int i = 0; i < kVectorLength; i++) store_global(static_cast<uint16_t*>(corner) + i * pitch, pairs_[i]);
  }

  /// For a whole warp whose tiles are contiguous and follow one another. Eight lanes write each together, since L2
  /// takes a whole line as fast as an eighth of one.
  __device__ __forceinline__ void store_with_warp(uint16_t* corner) {
#pragma unroll
    for (int distance = 1; distance < kVectorLength; distance *= 2) {
#pragma unroll
      for (int i = 0; i < kVectorLength * kPairs; i++) {
        const int line = i / kPairs;
        if ((line & distance) == 0)
          shuffle_swap(distance, pairs_[line][i % kPairs], pairs_[line + distance][i % kPairs]);
      }
    }
    store(corner - lane_index() % kVectorLength * (kElements - kVectorLength), kElements);
  }

  [[nodiscard]] __device__ __forceinline__ WholeTile transposed() const {
    constexpr unsigned kLowHalves = 0x5410;
    constexpr unsigned kHighHalves = 0x7632;
    WholeTile result;
#pragma unroll
    for (int i = 0; i < kVectorLength; i++) {
#pragma unroll
      for (int j = 0; j < kPairs; j++) {
        result.pairs_[i][j] =
            __byte_perm(pairs_[2 * j][i / 2], pairs_[2 * j + 1][i / 2], i % 2 == 0 ? kLowHalves : kHighHalves);
      }
    }
    return result;
  }

  /// Multiplies in fp32, and rounds once.
  __device__ __forceinline__ void scale(DType dtype, float factor) {
#pragma unroll
    for (auto& line : pairs_) {
#pragma unroll
      for (uint32_t& pair : line) {
        pair = dtype == DType::kF16 ? scaled<__half>(pair, factor) : scaled<__nv_bfloat16>(pair, factor);
      }
    }
  }

 private:
  static constexpr int kPairs = kVectorLength / 2;

  template <typename T>
  __device__ __forceinline__ static uint32_t scaled(uint32_t pair, float factor) {
    T values[2];
    memcpy(static_cast<void*>(values), &pair, sizeof(pair));
    for (T& value : values) value = static_cast<T>(static_cast<float>(value) * factor);
    memcpy(&pair, values, sizeof(pair));
    return pair;
  }

  uint32_t pairs_[kVectorLength][kPairs] = {};
};

}  // namespace bsgemm::cuda
