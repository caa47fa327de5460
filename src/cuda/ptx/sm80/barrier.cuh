// Named barriers, and barriers in shared memory (mbarrier) as far as sm_80 has them.
#pragma once

#include <cstdint>

namespace bsgemm::cuda {

/// Waits until kThreads have arrived at barrier `id`, from 1 to 15, and orders their memory accesses.
template <int kThreads>
__device__ __forceinline__ void named_barrier_sync(uint32_t id) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(kThreads) : "memory");
}
/// Arrives, and goes on.
template <int kThreads>
__device__ __forceinline__ void named_barrier_arrive(uint32_t id) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "n"(kThreads) : "memory");
}

namespace sm80 {

struct Mbarrier {
  uint32_t address;

  __device__ void init(uint32_t arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  /// The thread goes on, and its arrival follows once all its copies by cp.async have landed.
  __device__ void arrive_after_cp_async() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address) : "memory");
  }
  /// A warp polls until the phase of this parity has ended. Its naps leave the issue slots to the warps at work.
  __device__ void wait(uint32_t parity) const {
    asm volatile(
        "{.reg .pred ended; AGAIN: mbarrier.test_wait.parity.shared.b64 ended, [%0], %1;"
        "@ended bra.uni DONE; nanosleep.u32 120; bra.uni AGAIN; DONE:}" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

}  // namespace sm80
}  // namespace bsgemm::cuda
