// The shapes of the SDDMM kernels' tiles and groups.
#pragma once

#include "cuda/kernels/sddmm/schedule/tables.h"

namespace bsgemm::schedule {

struct SddmmShape {
  int tile = 64;          ///< A tile's side: the pattern's subblock side, or the largest.
  int chunk = 64;         ///< A chunk's features: 64, or 32 for a tile no larger.
  bool for_sm80 = false;  ///< The groups then fit 99 KB, and have no clusters.
  bool large = false;     ///< Whether a group has up to twelve tiles of 64, not eight.

  [[nodiscard]] int pipeline_bytes() const { return for_sm80 ? kSm80PipelineBytes : kSddmmPipelineBytes; }
  [[nodiscard]] int most_chunks() const {
    if (large) return kLargeGroupFeatures / chunk;
    return (for_sm80 ? kSm80GroupFeatures : kGroupFeatures) / chunk;
  }
  [[nodiscard]] int most_tiles() const { return (large ? kLargeGroupElements : kGroupElements) / (tile * tile); }
  /// The warps, or for tiles of 64 the warpgroups, that share a group.
  [[nodiscard]] int owners() const { return (large ? kLargeGroupWarps : kSddmmWarps) / (tile == 64 ? 4 : 1); }
};

}  // namespace bsgemm::schedule
