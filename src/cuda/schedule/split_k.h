// How a sum is split into parts, and how the parts are added up.
#pragma once

#include <cstdint>

#include "core/portable.h"

namespace bsgemm::schedule {

/// Shares the steps of a sum among its parts, as evenly as they go.
class SplitK {
 public:
  SplitK() = default;
  SplitK(int64_t steps, int64_t parts)
      : fewest_(static_cast<uint32_t>(steps / parts)), longer_(static_cast<uint32_t>(steps % parts)) {}

  [[nodiscard]] BSGEMM_PORTABLE uint32_t first(uint32_t part) const {
    return part * fewest_ + (part < longer_ ? part : longer_);
  }
  [[nodiscard]] BSGEMM_PORTABLE int count(uint32_t part) const {
    return static_cast<int>(fewest_) + (part < longer_ ? 1 : 0);
  }

 private:
  uint32_t fewest_ = 0, longer_ = 0;  ///< The first `longer_` parts take one more than the fewest.
};

/// Each warp that adds up parts has this many in flight,
inline constexpr int kPartsAtOnce = 4;
inline constexpr int kMostAddingWarps = 8;
/// and each fragment of the result has this many warps.
BSGEMM_PORTABLE constexpr int adding_warps(int parts) {
  int warps = 1;
  while (warps < kMostAddingWarps && warps * kPartsAtOnce * 2 <= parts) warps *= 2;
  return warps;
}

}  // namespace bsgemm::schedule
