// The tables that drive the region kernels, which compute backward_weights.
//
// A *region* is the cells of dW that one CTA holds in registers, each in a *slot*. The CTA streams the *chunks* of x
// and dy that those cells need, a few rows at a time. A slot may be larger than the pattern's own cells, its *pieces*;
// it then computes absent pieces too, and drops them. Regions 2i and 2i + 1 may run as a *pair*, which reads the
// chunks that both need only once.
#pragma once

#include <cstdint>

#include "core/portable.h"
#include "schedule/route.h"

namespace bsgemm::schedule {

inline constexpr int kRegionElements = 32 * 1024;  ///< The accumulators of a CTA.
inline constexpr int kRegionRingBytes = 224 * 1024;
inline constexpr int kRegionStages = 3;          ///< Steps are as tall as leaves room for this many.
inline constexpr int kRegionFeatures = 28 * 64;  ///< The most that a region loads: four stages of 16 rows.

struct RegionHead {
  int32_t first_slot = 0, slots = 0;
};

/// Every region has equally many entries, the last of them unused, so that its loads can start after one look-up. Those
/// that a pair shares come first.
struct RegionChunk {
  uint32_t bits = 0;

  /// `feature` is the first, and a multiple of 8.
  BSGEMM_PORTABLE static RegionChunk make(int32_t feature, bool of_dy, Route route) {
    return {static_cast<uint32_t>(feature) | (of_dy ? 4U : 0U) | static_cast<uint32_t>(route)};
  }
  [[nodiscard]] BSGEMM_PORTABLE int32_t feature() const { return static_cast<int32_t>(bits & ~7U); }
  [[nodiscard]] BSGEMM_PORTABLE bool of_dy() const { return (bits & 4) != 0; }
  [[nodiscard]] BSGEMM_PORTABLE Route route() const { return static_cast<Route>(bits & 3); }
};

struct RegionSlot {
  /// Where its features start in a stage: the chunk's place in the region times the chunk width, plus an offset.
  uint16_t x_at = 0, dy_at = 0;
  int32_t row = 0, col = 0;  ///< Of its first element in dW.
};

}  // namespace bsgemm::schedule
