// Barriers in shared memory (mbarrier), named barriers, clusters, and the trading of registers between warpgroups.
#pragma once

#include <cstdint>
#include <cuda/ptx>

#include "cuda/ptx/sm80/barrier.cuh"
#include "cuda/ptx/sm80/warp.cuh"

namespace bsgemm::cuda::sm90 {

struct Mbarrier {
  uint32_t address;

  __device__ void init(uint32_t arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  __device__ void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }
  /// One arrival for the whole warp.
  __device__ void arrive_for_warp() const {
    __syncwarp();
    asm volatile(
        "{.reg .pred one; elect.sync _|one, 0xFFFFFFFF; @one mbarrier.arrive.shared::cta.b64 _, [%0];}" ::"r"(address)
        : "memory");
  }
  __device__ void arrive_for_warp(uint32_t arrivals) const {
    __syncwarp();
    asm volatile(
        "{.reg .pred one; elect.sync _|one, 0xFFFFFFFF; @one mbarrier.arrive.shared::cta.b64 _, [%0], %1;}" ::"r"(
            address),
        "r"(arrivals)
        : "memory");
  }
  /// Each of the warp's first lanes makes so many `arrivals`, with no branch.
  template <uint32_t kLanes>
  __device__ void arrive_from_lanes(uint32_t arrivals) const {
    __syncwarp();
    asm volatile(
        "{.reg .pred on; setp.lt.u32 on, %2, %3; @on mbarrier.arrive.shared::cta.b64 _, [%0], %1;}" ::"r"(address),
        "r"(arrivals), "r"(lane_index()), "n"(kLanes)
        : "memory");
  }
  /// Arrives, and holds the phase open until TMA has delivered `bytes` more.
  __device__ void arrive_and_expect_tx(uint32_t bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  /// Holds the phase open until this thread's cp_async_if() calls have landed. The thread must arrive afterwards.
  __device__ void track_cp_async() const {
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
/// has exited is a fault, and one can lag behind cluster_sync_relaxed(), so each CTA must wait for its last phases.
class ClusterMbarrier {
 public:
  __device__ ClusterMbarrier(Mbarrier first, int ctas) : arrives_(lane_index() < ctas) {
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

__device__ __forceinline__ void warpgroup_sync(int warpgroup) { named_barrier_sync<128>(warpgroup + 1); }

/// A rendezvous of every thread in the cluster. It orders no memory. A pair ends with one, so that neither CTA exits
/// while the other may still address it.
__device__ __forceinline__ void cluster_sync_relaxed() {
  ::cuda::ptx::barrier_cluster_arrive(::cuda::ptx::sem_relaxed);
  ::cuda::ptx::barrier_cluster_wait();
}

/// The same, after which each thread sees what the others wrote.
__device__ __forceinline__ void cluster_sync() {
  ::cuda::ptx::barrier_cluster_arrive(::cuda::ptx::sem_release);
  ::cuda::ptx::barrier_cluster_wait(::cuda::ptx::sem_acquire);
}

/// The same place in the shared memory of one of the cluster's CTAs.
template <typename T>
__device__ __forceinline__ T* map_shared_rank(uint32_t rank, T* own) {
  T* mapped = nullptr;
  asm("mapa.u64 %0, %1, %2;" : "=l"(mapped) : "l"(own), "r"(rank));
  return mapped;
}

/// How far a place in this rank's shared memory lies after the same one in rank 0's, in the cluster's window.
__device__ __forceinline__ uint32_t offset_of_rank(uint32_t rank, uint32_t address) {
  uint32_t in_rank = 0, in_first = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(in_rank) : "r"(address), "r"(rank));
  asm("mapa.shared::cluster.u32 %0, %1, 0;" : "=r"(in_first) : "r"(address));
  return in_rank - in_first;
}

/// Makes newly initialised barriers visible to the CTA, to TMA, and if asked to its cluster.
__device__ __forceinline__ void fence_barrier_init(bool to_cluster) {
  ::cuda::ptx::fence_mbarrier_init(::cuda::ptx::sem_release, ::cuda::ptx::scope_cluster);
  __syncthreads();
  if (to_cluster) cluster_sync_relaxed();
}

template <int kRegisters>
__device__ __forceinline__ void setmaxnreg_dec() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
__device__ __forceinline__ void setmaxnreg_inc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace bsgemm::cuda::sm90
