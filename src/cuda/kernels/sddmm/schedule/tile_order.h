// Orders a group's tiles so that each warp reads few operands from shared memory, which is the kernels' limit.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "cuda/kernels/sddmm/schedule/shape.h"

namespace bsgemm::schedule {

inline constexpr int kMostGroupTiles = kGroupElements / (16 * 16);

/// Where a tile's features of x and of dy lie in a stage, counted in tiles.
struct StagePosition {
  uint8_t x, dy;
};

/// For each place in a group, the number of the tile that goes there.
using TileOrder = std::array<uint8_t, kMostGroupTiles>;

/// For sm_80, by dy. For Hopper, as many as possible of each owner's tiles go in twos that share x, and come before its
/// others; and a tile has the dy of the one two places earlier where that is easy to arrange.
TileOrder order_in_group(std::span<const StagePosition> tiles, const SddmmShape& shape);

}  // namespace bsgemm::schedule
