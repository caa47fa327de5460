// How the producers tell the consumers of each tile.
#pragma once

#include <cstdint>

#include "cuda/kernels/gemm/grouped/sm90/params.h"
#include "cuda/kernels/gemm/grouped/tiles.cuh"
#include "cuda/ptx/sm80/memory.cuh"

namespace bsgemm::cuda::sm90 {

/// A tile's place in the ring. It is written before its first stage is full.
struct TileSlot {
  uint32_t offset = 0;

  __device__ void advance() { offset = (offset + GroupedSmem::kTileBytes) % kRingBytes; }
  [[nodiscard]] __device__ TileSlot previous() const { return {(offset - GroupedSmem::kTileBytes) % kRingBytes}; }

  /// `base` is that of shared memory. A tile whose `terms` are 0 ends the CTA's work.
  [[nodiscard]] __device__ grouped::GroupedTile& in(uint32_t base) const {
    return *shared_pointer<grouped::GroupedTile>(base + GroupedSmem::kTiles + offset);
  }

 private:
  static_assert(sizeof(grouped::GroupedTile) <= GroupedSmem::kTileBytes);
  static constexpr uint32_t kRingBytes = GroupedSmem::kRingTiles * GroupedSmem::kTileBytes;
};

}  // namespace bsgemm::cuda::sm90
