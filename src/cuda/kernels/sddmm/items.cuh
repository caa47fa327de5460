// The work items of the SDDMM kernels, and each warp's tiles in one.
#pragma once

#include <cstdint>

#include "cuda/kernels/sddmm/epilogue.cuh"

namespace bsgemm::cuda {

struct WorkItem {
  int32_t entry;
  uint32_t split, first_step;
  int steps;

  __device__ WorkItem(const SddmmWork& params, uint32_t item) {
    const uint32_t part = params.groups.divide(item);
    entry = static_cast<int32_t>(params.target.splits.divide(part));
    split = params.target.splits.remainder(part);
    first_step = params.steps.first(split);
    steps = params.steps.count(split);
  }
};

/// A tile's x_at in the low half, and its dy_at in the high half.
struct TileOperands {
  uint32_t bits;

  __device__ static TileOperands load(const schedule::SddmmTile* tile) {
    return {__ldg(reinterpret_cast<const uint32_t*>(tile))};
  }
  [[nodiscard]] __device__ uint32_t x_at() const { return bits & 0xFFFF; }
  [[nodiscard]] __device__ uint32_t dy_at() const { return bits >> 16; }
};

/// The tiles of one warp, which it may share with its warpgroup, and its own fragments of them.
template <int kSide>
struct OwnTiles {
  static constexpr int kWarps = kSide == 64 ? 4 : 1;
  static constexpr int kFragments = kSide * kSide / (kFragmentSide * kFragmentSide);
  static constexpr int kOwnFragments = kFragments / kWarps;
  static constexpr int kPartTiles = kWarpFragments / kOwnFragments;

  int32_t first;
  int count, warp;

  __device__ OwnTiles(const schedule::GroupHead& head, int warp, int warps = kSddmmWarps) : warp(warp) {
    const schedule::GroupHead own = head.share(warp / kWarps, warps / kWarps);
    first = own.first_tile;
    count = own.tiles;
  }
  /// The `index`th run of as many tiles as Accumulators hold. Its count may be 0 or less.
  [[nodiscard]] __device__ OwnTiles part(int index) const {
    OwnTiles tiles = *this;
    tiles.first += index * kPartTiles;
    tiles.count = min(count - index * kPartTiles, kPartTiles);
    return tiles;
  }
  [[nodiscard]] __device__ int fragments() const { return count * kOwnFragments; }
  /// The number, among all fragments, of this warp's fragment `j`.
  [[nodiscard]] __device__ int64_t fragment(int j) const {
    return int64_t{first} * kFragments + warp % kWarps * kOwnFragments + after_first(j);
  }
  /// Lane j gets that of fragment j, or else of the last.
  [[nodiscard]] __device__ FragmentPlace places(const SddmmOutput& target) const {
    return FragmentPlace::find(target, fragment(min(current_lane(), fragments() - 1)));
  }

  /// Writes the results, or the parts of a split sum.
  __device__ __forceinline__ void finish(const SddmmOutput& target, const WorkItem& item, const FragmentPlace& places,
                                         const Accumulators& acc) const {
    if (target.partials == nullptr) {
      SddmmEpilogue(target, item.entry).write_all(places, fragments(), acc);
      return;
    }
    PartialSums* parts = partial_sums(target, item.entry, item.split, fragment(0));
#pragma unroll
    for (int j = 0; j < kWarpFragments; j++) {
      if (j == fragments()) break;
      parts[after_first(j)].store(acc + 8 * j);
    }
  }

  __device__ static int after_first(int j) { return j / kOwnFragments * kFragments + j % kOwnFragments; }
};

}  // namespace bsgemm::cuda
