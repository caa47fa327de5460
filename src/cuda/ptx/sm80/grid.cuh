// The device's side of programmatic dependent launch: see launch.h. Both calls do nothing before sm_90.
#pragma once

#include <cstdint>

namespace bsgemm::cuda {

/// Returns once the stream's earlier work is complete and visible. Until then a thread may prefetch, and read plan
/// tables, unless the prior grid let this one start only after its own wait: then just that grid's operands are out of
/// bounds. Some thread of every grid must call it, or the next grid's wait would not cover the earlier work.
__device__ __forceinline__ void wait_for_prior_grid() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the stream's next grid take free multiprocessors and run up to its own wait, once every CTA here has called
/// this or exited. It promises nothing about memory.
__device__ __forceinline__ void launch_dependents() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Both of the above, for a kernel with nothing to do before it waits.
__device__ __forceinline__ void launch_dependents_then_wait() {
  launch_dependents();
  wait_for_prior_grid();
}

/// In this order, the stream's next grid may rely on the work before ours being complete without waiting itself.
__device__ __forceinline__ void wait_then_launch_dependents() {
  wait_for_prior_grid();
  launch_dependents();
}

/// For loops in which a one-dimensional grid strides over its work, an item a thread.
__device__ __forceinline__ int64_t thread_in_grid() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ __forceinline__ int64_t threads_in_grid() { return int64_t{gridDim.x} * blockDim.x; }

}  // namespace bsgemm::cuda
