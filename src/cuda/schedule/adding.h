// How the kernels that add up the parts of a sparse product's split sums share their work.
#pragma once

#include "core/portable.h"

namespace bsgemm::schedule {

/// Each warp has this many parts in flight,
inline constexpr int kPartsAtOnce = 4;
inline constexpr int kMostAddingWarps = 8;
/// and each fragment of the result has this many warps.
BSGEMM_PORTABLE constexpr int adding_warps(int parts) {
  int warps = 1;
  while (warps < kMostAddingWarps && warps * kPartsAtOnce * 2 <= parts) warps *= 2;
  return warps;
}

}  // namespace bsgemm::schedule
