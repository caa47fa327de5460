// Loads and prefetches for kernels that stream an operand through registers.
#pragma once

#include <cstdint>

#include "cuda/ptx/sm80/memory.cuh"

namespace bsgemm::cuda {

/// Asks L2 for contiguous bytes. Both arguments are multiples of 16. It does nothing before sm_90.
__device__ __forceinline__ void bulk_prefetch_to_l2([[maybe_unused]] uint64_t first, [[maybe_unused]] uint32_t bytes) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first), "r"(bytes) : "memory");
#endif
}

#define BSGEMM_LOAD_IF(hints)                                                                               \
  asm volatile("{.reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global" hints ".v4.b32 {%0, %1, %2, %3}, [%4];}" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])                             \
               : "l"(from), "r"(static_cast<uint32_t>(wanted))                                              \
               : "memory")

/// As load_global(), but the words are undefined unless `wanted`. Loads behind branches would wait for each other.
template <Reuse kReuse>
__device__ __forceinline__ void load_global_if(bool wanted, uint32_t (&words)[4], uint64_t from) {
  if constexpr (kReuse == Reuse::kOnce) {  // NOLINT(bugprone-branch-clone): the instructions differ.
    BSGEMM_LOAD_IF(".L1::no_allocate");
  } else if constexpr (kReuse == Reuse::kOnceWithNeighbours) {
    BSGEMM_LOAD_IF(".L1::no_allocate.L2::128B");
  } else {
    BSGEMM_LOAD_IF("");
  }
}

#undef BSGEMM_LOAD_IF

}  // namespace bsgemm::cuda
