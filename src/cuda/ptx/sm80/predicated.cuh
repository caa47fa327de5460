// Says where a condition is to be a predicate, and where a branch.
#pragma once

#include <cstdint>

namespace bsgemm::cuda {

/// As cp_async_zfill(), with no branch to end the compiler's schedule.
__device__ __forceinline__ void cp_async_zfill_if(bool wanted, uint32_t to, const void* from, int bytes) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %3, 0; @p cp.async.cg.shared.global [%0], [%1], 16, %2;}" ::"r"(to),
               "l"(from), "r"(bytes), "r"(static_cast<uint32_t>(wanted))
               : "memory");
}

/// Copies 16 bytes if they exist, and otherwise writes zeros. It is one instruction, where a size takes seven.
__device__ __forceinline__ void cp_async_or_zero_if(bool wanted, uint32_t to, const void* from, bool exists) {
  asm volatile(
      "{.reg .pred p, absent; setp.ne.u32 p, %3, 0; setp.eq.u32 absent, %2, 0;"
      "@p cp.async.cg.shared.global [%0], [%1], 16, absent;}" ::"r"(to),
      "l"(from), "r"(static_cast<uint32_t>(exists)), "r"(static_cast<uint32_t>(wanted))
      : "memory");
}

/// Keeps the branch round the block that holds it. A predicated multiply that is not made still waits out its turn,
/// and ptxas predicates any short block but one with this wait, which is always over.
__device__ __forceinline__ void keep_branch() { asm volatile("cp.async.wait_group 32;"); }

}  // namespace bsgemm::cuda
