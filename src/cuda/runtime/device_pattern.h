// A pattern as kernels read it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "core/pattern.h"
#include "core/portable.h"
#include "cuda/runtime/family.h"
#include "cuda/runtime/table_builder.h"

namespace bsgemm::cuda {

inline constexpr int32_t kAbsentBlock = -1;

inline bool sides_are_multiples_of(const Geometry& geometry, int multiple) {
  return geometry.block_rows % multiple == 0 && geometry.block_cols % multiple == 0;
}

struct DeviceLines {
  int32_t count = 0;
  const int32_t* offsets = nullptr;
  const LineEntry* entries = nullptr;
};

struct DevicePattern {
  Geometry geometry;
  int32_t blocks = 0;
  bool swapped = false;  ///< Whether `positions` are those of the transpose.
  const BlockPosition* positions = nullptr;
  DeviceLines by_row, by_col;

  [[nodiscard]] BSGEMM_PORTABLE BlockPosition position(int32_t block) const {
    const BlockPosition stored = positions[block];
    return swapped ? BlockPosition{stored.col, stored.row} : stored;
  }

  /// The number of the block at a position inside the grid, or kAbsentBlock.
  [[nodiscard]] BSGEMM_PORTABLE int32_t find(BlockPosition position) const {
    int32_t low = by_row.offsets[position.row];
    int32_t high = by_row.offsets[position.row + 1];
    while (low < high) {
      const int32_t middle = low + (high - low) / 2;
      const LineEntry entry = by_row.entries[middle];
      if (entry.cross == position.col) return entry.block;
      if (entry.cross < position.col) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return kAbsentBlock;
  }
};

inline DevicePattern transposed(DevicePattern pattern) {
  std::swap(pattern.geometry.rows, pattern.geometry.cols);
  std::swap(pattern.geometry.block_rows, pattern.geometry.block_cols);
  std::swap(pattern.by_row, pattern.by_col);
  pattern.swapped = !pattern.swapped;
  return pattern;
}

/// Where a pattern lies among a plan's tables. The pattern outlives it.
class PatternTables {
 public:
  PatternTables(const Pattern& pattern, TableBuilder& tables)
      : pattern_(&pattern),
        positions_(tables.borrow(pattern.positions())),
        by_row_{tables.borrow(pattern.by_row().offsets), tables.borrow(pattern.by_row().entries)},
        by_col_{tables.borrow(pattern.by_col().offsets), tables.borrow(pattern.by_col().entries)} {}

  [[nodiscard]] const Pattern& host() const { return *pattern_; }

  [[nodiscard]] DevicePattern device(const Launch& launch) const {
    const auto lines = [&](const Lines& host, const LineTables& at) {
      return DeviceLines{host.count(), launch.table<int32_t>(at.offsets), launch.table<LineEntry>(at.entries)};
    };
    return {.geometry = pattern_->geometry(),
            .blocks = pattern_->blocks(),
            .positions = launch.table<BlockPosition>(positions_),
            .by_row = lines(pattern_->by_row(), by_row_),
            .by_col = lines(pattern_->by_col(), by_col_)};
  }

 private:
  struct LineTables {
    size_t offsets, entries;
  };

  const Pattern* pattern_;
  size_t positions_;
  LineTables by_row_, by_col_;
};

}  // namespace bsgemm::cuda
