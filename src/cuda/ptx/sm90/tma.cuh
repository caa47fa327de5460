// Asynchronous copies of boxes between global and shared memory, by the tensor memory accelerator (TMA).
#pragma once

#include <cstdint>

#include "cuda/ptx/sm80/memory.cuh"
#include "cuda/ptx/sm90/barrier.cuh"
#include "cuda/runtime/tensor_map.h"

namespace bsgemm::cuda::sm90 {

/// A box's first element. Whatever of the box lies outside the matrix loads as zeros, and is not stored.
struct BoxCorner {
  int32_t row, col, block, entry;
};

/// A corner, in the order that a map takes.
struct BoxCoordinates {
  int32_t inner, outer, block, entry;

  __device__ BoxCoordinates(bool column_major, bool batched, const BoxCorner& corner)
      : inner(column_major ? corner.row : corner.col),
        outer(column_major ? corner.col : corner.row),
        block(corner.block),
        entry(batched ? corner.entry : 0) {}
  __device__ BoxCoordinates(const TensorMap& map, const BoxCorner& corner)
      : BoxCoordinates(map.column_major, map.batched, corner) {}
};

__device__ __forceinline__ void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map.descriptor) : "memory");
}

__device__ __forceinline__ void tma_load(uint32_t to, const CUtensorMap& map, const BoxCoordinates& at,
                                         Mbarrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
      "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.block), "r"(at.entry), "r"(barrier.address)
      : "memory");
}

__device__ __forceinline__ void tma_load(uint32_t to, const TensorMap& map, const BoxCorner& corner, Mbarrier barrier) {
  tma_load(to, map.descriptor, BoxCoordinates(map, corner), barrier);
}

/// Contiguous bytes, in multiples of 16.
__device__ __forceinline__ void bulk_load(uint32_t to, const void* from, uint32_t bytes, Mbarrier barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(barrier.address)
               : "memory");
}

/// Reads L2 once, and delivers to the same address and barrier in both CTAs of a pair.
__device__ __forceinline__ void tma_load_multicast(uint32_t to, const CUtensorMap& map, const BoxCoordinates& at,
                                                   Mbarrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(to),
      "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.block), "r"(at.entry), "r"(barrier.address), "h"(uint16_t{3})
      : "memory");
}

/// Brings a box into L2. That is safe at any time, since L2 sees every later write.
__device__ __forceinline__ void tma_prefetch(const CUtensorMap& map, const BoxCoordinates& at) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map), "r"(at.inner),
               "r"(at.outer), "r"(at.block), "r"(at.entry)
               : "memory");
}

__device__ __forceinline__ void tma_store(uint32_t from, const CUtensorMap& map, const BoxCoordinates& at) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5}], [%0];" ::"r"(from),
               "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.block), "r"(at.entry)
               : "memory");
}

/// The same for lines that L2 should evict before any others.
__device__ __forceinline__ void tma_store_streaming(uint32_t from, const CUtensorMap& map, const BoxCoordinates& at) {
  asm volatile(
      "{.reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
      " cp.async.bulk.tensor.4d.global.shared::cta.bulk_group.L2::cache_hint [%1, {%2, %3, %4, %5}], [%0], policy;}" ::
          "r"(from),
      "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.block), "r"(at.entry)
      : "memory");
}

/// Adds four values atomically. Unlike atomicAdd(), it waits for no answer.
__device__ __forceinline__ void red_add(float4* to, const float* values) {
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to), "f"(values[0]), "f"(values[1]),
               "f"(values[2]), "f"(values[3])
               : "memory");
}

/// Ends a group of tma_store() calls.
__device__ __forceinline__ void tma_store_commit() { ::cuda::ptx::cp_async_bulk_commit_group(); }

/// Returns once all of the warp's groups but the latest kPending have read their shared memory.
template <int kPending>
__device__ __forceinline__ void tma_store_wait() {
  ::cuda::ptx::cp_async_bulk_wait_group_read(::cuda::ptx::n32_t<kPending>{});
  __syncwarp();
}

__device__ __forceinline__ void tma_store_drain() {
  tma_store_commit();
  tma_store_wait<0>();
}

/// Orders this thread's writes to shared memory before TMA's reads.
__device__ __forceinline__ void fence_proxy_async() { ::cuda::ptx::fence_proxy_async(::cuda::ptx::space_shared); }

}  // namespace bsgemm::cuda::sm90
