// The barrier of a CTA whose warps have different roles.
#pragma once

namespace bsgemm::cuda {

/// As __syncthreads(), for warps that reach it at different places in the code.
template <int kThreads>
__device__ __forceinline__ void roles_barrier_sync() {
  asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory");
}

}  // namespace bsgemm::cuda
