// Seeded patterns for the tests of the GPU's work lists, and the subblocks that they must cover.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <random>
#include <utility>
#include <vector>

#include "core/pattern.h"

namespace schedule_test {

/// Ragged or not, from empty to full, uniform or with a full row and column, and with its blocks in a random order.
inline bsgemm::Pattern random_pattern(unsigned seed) {
  std::mt19937 random(seed);
  const auto pick = [&](auto... choices) { return std::vector{choices...}[random() % sizeof...(choices)]; };
  bsgemm::Geometry geometry;
  geometry.block_rows = pick(16, 16, 32, 32, 48, 64, 128);
  geometry.block_cols = seed % 3 == 0 ? pick(16, 32, 64, 80, 256) : geometry.block_rows;
  geometry.rows = 1 + static_cast<int64_t>(random() % pick(100, 1000, 3000));
  geometry.cols = 1 + static_cast<int64_t>(random() % pick(100, 1000, 3000));
  const int percent = pick(0, 1, 5, 10, 25, 50, 90, 100);
  const bool crossed = seed % 4 == 1;
  std::vector<bsgemm::BlockPosition> positions;
  for (int32_t row = 0; row < geometry.grid_rows(); row++) {
    for (int32_t col = 0; col < geometry.grid_cols(); col++) {
      if (std::cmp_less(random() % 100, percent) || (crossed && (row == 1 || col == 2)))
        positions.push_back({row, col});
    }
  }
  std::ranges::shuffle(positions, random);
  return bsgemm::Pattern::from_blocks(geometry, std::move(positions));
}

/// From the first row and column of each square of a block, padding included, to that block.
using Squares = std::map<std::pair<int32_t, int32_t>, int32_t>;

inline Squares squares_of(const bsgemm::Pattern& pattern, int side) {
  const bsgemm::Geometry& geometry = pattern.geometry();
  Squares squares;
  for (int32_t block = 0; block < pattern.blocks(); block++) {
    const bsgemm::BlockPosition position = pattern.positions()[block];
    for (int row = 0; row < geometry.block_rows; row += side) {
      for (int col = 0; col < geometry.block_cols; col += side) {
        squares[{position.row * geometry.block_rows + row, position.col * geometry.block_cols + col}] = block;
      }
    }
  }
  return squares;
}

}  // namespace schedule_test
