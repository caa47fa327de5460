// Barriers in shared memory, and the ring of stages that loading warps fill and multiplying warps drain.
#pragma once

#include <cstdint>

#include "cuda/warp.cuh"

namespace bsgemm::cuda::hopper {

/// The dynamic shared memory, as an address in the shared window. Swizzled tiles need its alignment.
__device__ __forceinline__ uint32_t shared_base() {
  // NOLINTNEXTLINE(bugprone-dynamic-static-initializers): shared memory has no initialiser.
  extern __shared__ __align__(1024) uint8_t shared_memory[];
  // Hidden from the compiler, which would otherwise work it out anew, from a slow special register, in every step.
  return uniform(static_cast<uint32_t>(__cvta_generic_to_shared(shared_memory)));
}

struct Barrier {
  uint32_t address;

  __device__ void init(uint32_t arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  __device__ void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }
  /// Arrives, and holds the phase open until the copy engine has delivered `bytes` more.
  __device__ void arrive_expecting(uint32_t bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  /// Holds the phase open until this thread's copy_16_bytes_if() calls have landed. The thread must arrive afterwards.
  __device__ void expect_copies() const {
    asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }
  /// Returns once the phase of this parity has ended. A new barrier counts as having ended an odd phase.
  __device__ void wait(uint32_t parity) const {
    asm volatile(
        "{.reg .pred ended; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; @!ended bra AGAIN;}" ::"r"(
            address),
        "r"(parity)
        : "memory");
  }
};

/// Lets a warp arrive at the same barrier in each CTA of its cluster, with one instruction. An arrival at a CTA that
/// has exited is a fault, and one can lag behind meet_cluster(), so each CTA must also wait for its last phases.
class ClusterArrival {
 public:
  __device__ ClusterArrival(Barrier first, int ctas) : arrives_(lane_index() < ctas) {
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address_) : "r"(first.address), "r"(lane_index() & (ctas - 1)));
  }
  /// At the barrier that lies `offset` bytes after the first.
  __device__ void arrive(uint32_t offset) const {
    __syncwarp();
    asm volatile("{.reg .pred on; setp.ne.u32 on, %1, 0; @on mbarrier.arrive.shared::cluster.b64 _, [%0];}" ::"r"(
                     address_ + offset),
                 "r"(uint32_t{arrives_})
                 : "memory");
  }

 private:
  uint32_t address_ = 0;
  bool arrives_;
};

/// A rendezvous of one warpgroup, which orders its memory accesses.
__device__ __forceinline__ void meet_warpgroup(int warpgroup) {
  asm volatile("bar.sync %0, 128;" ::"r"(warpgroup + 1) : "memory");
}

/// One warp passes a baton, numbered below 8, and goes on; another waits to take it.
__device__ __forceinline__ void pass_baton(uint32_t baton) {
  asm volatile("bar.arrive %0, 64;" ::"r"(baton + 8) : "memory");
}
__device__ __forceinline__ void take_baton(uint32_t baton) {
  asm volatile("bar.sync %0, 64;" ::"r"(baton + 8) : "memory");
}

/// A rendezvous of every thread in the cluster. It orders no memory. A pair ends with one, so that neither CTA exits
/// while the other may still address it.
__device__ __forceinline__ void meet_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

/// The same, after which each thread sees what the others wrote.
__device__ __forceinline__ void publish_to_cluster() {
  asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
}

/// The same place in the shared memory of one of the cluster's CTAs.
template <typename T>
__device__ __forceinline__ T* in_cta(uint32_t rank, T* own) {
  T* mapped = nullptr;
  asm("mapa.u64 %0, %1, %2;" : "=l"(mapped) : "l"(own), "r"(rank));
  return mapped;
}

/// Makes newly initialised barriers visible to the CTA, to its copy engine, and if asked to its cluster.
__device__ __forceinline__ void publish_barriers(bool to_cluster) {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  __syncthreads();
  if (to_cluster) meet_cluster();
}

/// One warp's position in a ring of stages.
struct Ring {
  static constexpr int kMostStages = 16;
  static constexpr int kBarrierBytes = 2 * 8 * kMostStages;

  uint32_t memory, barriers;
  uint32_t stages, stage_bytes;
  uint32_t stage = 0, parity = 0;

  [[nodiscard]] __device__ uint32_t data() const { return memory + stage * stage_bytes; }
  [[nodiscard]] __device__ uint32_t barrier_offset() const { return stage * 16; }
  [[nodiscard]] __device__ Barrier full() const { return {barriers + barrier_offset()}; }
  [[nodiscard]] __device__ Barrier first_empty() const { return {barriers + 8}; }
  [[nodiscard]] __device__ Barrier empty() const { return {first_empty().address + barrier_offset()}; }

  /// Called by the whole CTA, before publish_barriers().
  __device__ void init(uint32_t loader_arrivals, uint32_t consumer_warps) const {
    // A warp initialises its lanes' barriers one after another, so the warps share them out.
    const uint32_t index = lane_index() * (blockDim.x / 32) + threadIdx.x / 32;
    if (index < 2 * stages) Barrier{barriers + index * 8}.init(index % 2 == 0 ? loader_arrivals : consumer_warps);
  }
  __device__ void wait_until_empty() const { empty().wait(parity ^ 1); }
  __device__ void wait_until_full() const { full().wait(parity); }
  __device__ void advance() {
    if (++stage == stages) {
      stage = 0;
      parity ^= 1;
    }
  }
  /// For a loading warp that has no more to load: see ClusterArrival.
  __device__ void wait_until_all_empty() {
#pragma unroll 1
    for (uint32_t i = 0; i < stages; i++, advance()) wait_until_empty();
  }
  /// Hands the stage back on behalf of this warp, and moves on.
  __device__ void release() {
    __syncwarp();
    asm volatile("{.reg .pred one; elect.sync _|one, 0xFFFFFFFF; @one mbarrier.arrive.shared::cta.b64 _, [%0];}" ::"r"(
                     empty().address)
                 : "memory");
    advance();
  }
  /// The same in every CTA of the cluster, where `arrival` starts at first_empty().
  __device__ void release(const ClusterArrival& arrival) {
    arrival.arrive(barrier_offset());
    advance();
  }
};

}  // namespace bsgemm::cuda::hopper
