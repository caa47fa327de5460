// Asynchronous copies between global and shared memory.
#pragma once

#include <cstdint>

#include "cuda/hopper/barrier.cuh"
#include "cuda/hopper/tile_map.h"

namespace bsgemm::cuda::hopper {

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
  __device__ BoxCoordinates(const TileMap& map, const BoxCorner& corner)
      : BoxCoordinates(map.column_major, map.batched, corner) {}
};

__device__ __forceinline__ void prefetch_map(const TileMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map.descriptor) : "memory");
}

__device__ __forceinline__ void load_box(uint32_t to, const CUtensorMap& map, const BoxCoordinates& at,
                                         Barrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
      "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.block), "r"(at.entry), "r"(barrier.address)
      : "memory");
}

__device__ __forceinline__ void load_box(uint32_t to, const TileMap& map, const BoxCorner& corner, Barrier barrier) {
  load_box(to, map.descriptor, BoxCoordinates(map, corner), barrier);
}

/// Reads L2 once, and delivers to the same address and barrier in both CTAs of a pair.
__device__ __forceinline__ void load_box_to_pair(uint32_t to, const CUtensorMap& map, const BoxCoordinates& at,
                                                 Barrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(to),
      "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.block), "r"(at.entry), "r"(barrier.address), "h"(uint16_t{3})
      : "memory");
}

/// Brings a box into L2. That is safe at any time, since L2 sees every later write.
__device__ __forceinline__ void prefetch_box(const CUtensorMap& map, const BoxCoordinates& at) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map), "r"(at.inner),
               "r"(at.outer), "r"(at.block), "r"(at.entry)
               : "memory");
}

__device__ __forceinline__ void prefetch_to_l1(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

__device__ __forceinline__ void store_box(uint32_t from, const CUtensorMap& map, const BoxCoordinates& at) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5}], [%0];" ::"r"(from),
               "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.block), "r"(at.entry)
               : "memory");
}

/// Ends a run of store_box() calls.
__device__ __forceinline__ void end_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Returns once all of the warp's runs but the latest kPending have read their shared memory.
template <int kPending>
__device__ __forceinline__ void await_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
  __syncwarp();
}

__device__ __forceinline__ void drain_stores() {
  end_stores();
  await_stores<0>();
}

/// Orders this thread's writes to shared memory before the copy engine's reads.
__device__ __forceinline__ void fence_for_copy_engine() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// See Barrier::expect_copies().
__device__ __forceinline__ void copy_16_bytes_if(bool wanted, uint32_t to, const void* from) {
  if (wanted) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

__device__ __forceinline__ void await_16_byte_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

__device__ __forceinline__ uint32_t load_shared(uint32_t address) {
  uint32_t value = 0;
  asm volatile("ld.shared.b32 %0, [%1];" : "=r"(value) : "r"(address) : "memory");
  return value;
}

__device__ __forceinline__ void store_shared(uint32_t address, uint32_t value) {
  asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(value) : "memory");
}

__device__ __forceinline__ uint16_t load_shared_half(uint32_t address) {
  uint16_t value = 0;
  asm volatile("ld.shared.b16 %0, [%1];" : "=h"(value) : "r"(address) : "memory");
  return value;
}

__device__ __forceinline__ uint2 load_shared_pair(uint32_t address) {
  uint2 value{};
  asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(value.x), "=r"(value.y) : "r"(address) : "memory");
  return value;
}

__device__ __forceinline__ void store_shared(uint32_t address, uint2 value) {
  asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(address), "r"(value.x), "r"(value.y) : "memory");
}

}  // namespace bsgemm::cuda::hopper
