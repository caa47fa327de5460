// The tables that drive the SDDMM kernels, which compute backward_weights.
//
// A *group* is the tiles of dW that one CTA holds in registers. The CTA streams the *chunks* of x and dy that they
// need, a few rows at a time. A tile may be larger than a subblock; it then computes absent subblocks too, and drops
// them. Groups 2i and 2i + 1 may run as a pair, which reads the chunks that both need only once.
#pragma once

#include <cstdint>

#include "core/portable.h"
#include "cuda/schedule/load_mode.h"

namespace bsgemm::schedule {

/// The warps that multiply, and the accumulators of all of them,
inline constexpr int kSddmmWarps = 16, kGroupElements = 32 * 1024;
/// and the same for large groups, whose tiles are 64 x 64.
inline constexpr int kLargeGroupWarps = 12, kLargeGroupElements = 48 * 1024;
inline constexpr int kSddmmPipelineBytes = 224 * 1024;
inline constexpr int kSddmmStages = 3;               ///< Steps are as tall as leaves room for this many.
inline constexpr int kGroupFeatures = 28 * 64;       ///< The most that a group loads: four stages of 16 rows.
inline constexpr int kLargeGroupFeatures = 18 * 64;  ///< Three stages of 32 rows.
inline constexpr int kSm80PipelineBytes = 96 * 1024, kSm80GroupFeatures = kSm80PipelineBytes / kSddmmStages / 32;

/// A group's tiles are shared out in order, as evenly as they go, among its warps or for 64 x 64 tiles its warpgroups.
struct GroupHead {
  int32_t first_tile = 0, tiles = 0;

  /// The first owners take the extra tiles, which spreads those evenly over the tensor cores.
  [[nodiscard]] BSGEMM_PORTABLE GroupHead share(int owner, int owners) const {
    const int32_t fewest = tiles / owners, extra = tiles % owners;
    return {first_tile + owner * fewest + (owner < extra ? owner : extra), fewest + (owner < extra ? 1 : 0)};
  }
};

/// Every group has equally many entries, the last of them unused, so that its loads can start after one look-up. Those
/// that a pair shares come first.
struct SddmmChunk {
  uint32_t bits = 0;

  /// `feature` is the first, and a multiple of 8.
  BSGEMM_PORTABLE static SddmmChunk make(int32_t feature, bool of_dy, LoadMode mode) {
    return {static_cast<uint32_t>(feature) | (of_dy ? 4U : 0U) | static_cast<uint32_t>(mode)};
  }
  [[nodiscard]] BSGEMM_PORTABLE int32_t feature() const { return static_cast<int32_t>(bits & ~7U); }
  [[nodiscard]] BSGEMM_PORTABLE bool of_dy() const { return (bits & 4) != 0; }
  [[nodiscard]] BSGEMM_PORTABLE LoadMode mode() const { return static_cast<LoadMode>(bits & 3); }
};

struct SddmmTile {
  /// Where its features start in a stage: the chunk's place in the group times the chunk width, plus an offset.
  uint16_t x_at = 0, dy_at = 0;
  int32_t row = 0, col = 0;  ///< Of its first element in dW.
};

}  // namespace bsgemm::schedule
