// Widens 8-bit values in registers. fp16 and bf16 both hold every int8, e4m3 and e5m2 value exactly.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/dtype.h"
#include "cuda/ptx/sm80/fp8.cuh"

namespace bsgemm::cuda {

template <DType kType>
using TypeConstant = std::integral_constant<DType, kType>;

/// Calls `body(TypeConstant<dtype>{})` for e4m3 or e5m2.
template <typename Body>
__device__ __forceinline__ void switch_fp8_type(DType dtype, Body&& body) {
  if (dtype == DType::kE4M3) {
    body(TypeConstant<DType::kE4M3>{});
  } else {
    body(TypeConstant<DType::kE5M2>{});
  }
}

/// The same for any 8-bit type.
template <typename Body>
__device__ __forceinline__ void switch_8_bit_type(DType dtype, Body&& body) {
  if (dtype == DType::kI8) {
    body(TypeConstant<DType::kI8>{});
  } else {
    switch_fp8_type(dtype, body);
  }
}

template <typename To, typename From>
__device__ __forceinline__ To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof(to));
  return to;
}

template <typename Pair>
__device__ __forceinline__ uint32_t subtract_pairs(uint32_t from, uint32_t amount) {
  return same_bits<uint32_t>(__hsub2(same_bits<Pair>(from), same_bits<Pair>(amount)));
}

/// Bytes 2 * half and 2 * half + 1 of the word, as a pair of Half.
template <typename Half, DType kType>
__device__ __forceinline__ uint32_t widen_pair(uint32_t word, int half) {
  constexpr bool kToF16 = std::is_same_v<Half, __half>;
  if constexpr (kType == DType::kI8 && kToF16) {
    // As the significand of 1024, the byte with its sign flipped gives 1152 + value.
    return subtract_pairs<__half2>(__byte_perm(word ^ 0x80808080, 0x64, half == 0 ? 0x4140 : 0x4342), 0x64806480);
  } else if constexpr (kType == DType::kI8) {
    // bf16 has room for only seven bits beside 128. The sign turns the 128 that is taken off again into 256.
    const uint32_t joined = __byte_perm(word, 0x43, half == 0 ? 0x4140 : 0x4342);
    return subtract_pairs<__nv_bfloat162>(joined & 0xFF7FFF7F, joined & 0xFF80FF80);
  } else {
    // e5m2 is the upper half of fp16.
    const uint32_t pair =
        kType == DType::kE4M3 ? e4m3_pair_to_f16(word, half) : __byte_perm(word, 0, half == 0 ? 0x1404 : 0x3424);
    if constexpr (kToF16) return pair;
    const float2 wide = __half22float2(same_bits<__half2>(pair));
    return __byte_perm(__float_as_uint(wide.x), __float_as_uint(wide.y), 0x7632);
  }
}

}  // namespace bsgemm::cuda
