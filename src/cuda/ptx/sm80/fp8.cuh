// Conversions from and to fp8, which are instructions from sm_89 on.
#pragma once

#include <cstdint>

#include "core/quantization.h"

namespace bsgemm::cuda {

/// Bytes 2 * half and 2 * half + 1 of the word, as a pair of fp16.
__device__ __forceinline__ uint32_t e4m3_pair_to_f16(uint32_t word, int half) {
  uint32_t pair = 0;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<uint16_t>(word >> 16 * half)));
#else
  // With its fields in fp16's places, a value is 2^8 times too small. Only NaN carries into the exponent's top bit.
  const uint32_t high_bytes = __byte_perm(word, 0, half == 0 ? 0x1404 : 0x3424);
  const uint32_t magnitudes = high_bytes >> 1 & 0x3F803F80;
  pair = magnitudes | (high_bytes & 0x80008000) | ((magnitudes + 0x00800080) & 0x40004000);
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0x5C005C00));
#endif
  return pair;
}

/// Two bytes, as encode_8_bits() gives them.
template <DType kType>
__device__ __forceinline__ uint32_t encode_pair(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  uint16_t pair = 0;
  if constexpr (kType == DType::kE4M3)
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
  if constexpr (kType == DType::kE5M2)
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
  if constexpr (is_fp8(kType)) return pair;
#endif
  return encode_8_bits(low, kType) | uint32_t{encode_8_bits(high, kType)} << 8;
}

}  // namespace bsgemm::cuda
