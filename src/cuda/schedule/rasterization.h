// The order in which the tiles of a dense output are run.
#pragma once

#include <cstdint>

#include "core/portable.h"

namespace bsgemm::cuda {

inline constexpr int32_t kBandRows = 16;

struct TilePosition {
  int32_t down, across;
};

/// Goes through bands of rows, a column at a time. The tiles that run together then cover roughly a
/// square, and share their operands in the L2 cache.
template <typename Index>
BSGEMM_PORTABLE TilePosition banded_tile(Index index, int32_t tiles_down, int32_t tiles_across,
                                         int32_t band_rows = kBandRows) {
  const auto top = static_cast<int32_t>(index / band_rows / tiles_across) * band_rows;
  const Index in_band = index - static_cast<Index>(top) * tiles_across;
  const int32_t rows = tiles_down - top < band_rows ? tiles_down - top : band_rows;
  return {top + static_cast<int32_t>(in_band % rows), static_cast<int32_t>(in_band / rows)};
}

}  // namespace bsgemm::cuda
