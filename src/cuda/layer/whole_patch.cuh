// The fast path of a copy between 16-bit block matrices: a whole patch, in eight 16-byte loads that are all in flight
// at once, and eight 16-byte stores.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "cuda/run.cuh"
#include "cuda/warp.cuh"

namespace bsgemm::cuda {

class WholePatch {
 public:
  static constexpr int kElements = kRunLength * kRunLength;

  /// `corner` and `pitch` keep every line 16-byte aligned.
  __device__ __forceinline__ void load(const uint16_t* corner, int64_t pitch) {
#pragma unroll
    for (int i = 0; i < kRunLength; i++) {
      const uint4 line = *reinterpret_cast<const uint4*>(corner + i * pitch);
      pairs_[i][0] = line.x;
      pairs_[i][1] = line.y;
      pairs_[i][2] = line.z;
      pairs_[i][3] = line.w;
    }
  }

  __device__ __forceinline__ void store(void* corner, int64_t pitch) const {
#pragma unroll
    for (int i = 0; i < kRunLength; i++) {
      // As plain assignments, most of these are compiled to four 4-byte stores.
      const uint16_t* line = static_cast<uint16_t*>(corner) + i * pitch;
      asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(line), "r"(pairs_[i][0]), "r"(pairs_[i][1]),
                   "r"(pairs_[i][2]), "r"(pairs_[i][3])
                   : "memory");
    }
  }

  /// For a whole warp whose patches are contiguous and follow one another. Eight lanes write each together, since L2
  /// takes a whole line as fast as an eighth of one.
  __device__ __forceinline__ void store_with_warp(uint16_t* corner) {
#pragma unroll
    for (int distance = 1; distance < kRunLength; distance *= 2) {
#pragma unroll
      for (int i = 0; i < kRunLength * kPairs; i++) {
        const int line = i / kPairs;
        if ((line & distance) == 0) trade(distance, pairs_[line][i % kPairs], pairs_[line + distance][i % kPairs]);
      }
    }
    store(corner - lane_index() % kRunLength * (kElements - kRunLength), kElements);
  }

  [[nodiscard]] __device__ __forceinline__ WholePatch transposed() const {
    constexpr unsigned kLowHalves = 0x5410;
    constexpr unsigned kHighHalves = 0x7632;
    WholePatch result;
#pragma unroll
    for (int i = 0; i < kRunLength; i++) {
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
  static constexpr int kPairs = kRunLength / 2;

  template <typename T>
  __device__ __forceinline__ static uint32_t scaled(uint32_t pair, float factor) {
    T values[2];
    memcpy(static_cast<void*>(values), &pair, sizeof(pair));
    for (T& value : values) value = static_cast<T>(static_cast<float>(value) * factor);
    memcpy(&pair, values, sizeof(pair));
    return pair;
  }

  uint32_t pairs_[kRunLength][kPairs] = {};
};

}  // namespace bsgemm::cuda
