// Single instructions for which the compiler would emit several.
#pragma once

#include <cstddef>
#include <cstdint>

namespace bsgemm::cuda {

__device__ __forceinline__ float reciprocal_approx(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

/// base + index * pitch. In a loop, the compiler would widen the pitch once and then multiply in 64 bits.
__device__ __forceinline__ const std::byte* offset_by(const std::byte* base, int32_t index, int32_t pitch) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(base) : "r"(index), "r"(pitch));
  return base;
}

}  // namespace bsgemm::cuda
