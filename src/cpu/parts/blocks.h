// Where a pattern's blocks lie in memory and in the matrix.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/pattern.h"
#include "cpu/parts/tile.h"

namespace bsgemm::cpu {

/// The blocks of one batch entry of W or dW, in either storage.
struct BlockTiles {
  Tile origin;
  int64_t block_stride = 0, grid_row_stride = 0, grid_col_stride = 0;

  static BlockTiles of(const View& view, Storage storage, const Geometry& geometry, const Batch& batch, int64_t entry) {
    const Tile origin = Tile::of(view, batch, entry);
    if (storage == Storage::kPacked) return {origin, view.block_stride};
    // A block larger than the matrix is never stepped over, and its side times a stride may overflow.
    return {origin, 0, view.row_stride * std::min<int64_t>(geometry.block_rows, geometry.rows),
            view.col_stride * std::min<int64_t>(geometry.block_cols, geometry.cols)};
  }
  [[nodiscard]] BlockTiles transposed() const {
    return {origin.transposed(), block_stride, grid_col_stride, grid_row_stride};
  }
  [[nodiscard]] Tile operator()(int32_t block, BlockPosition position) const {
    return origin.moved(block * block_stride + position.row * grid_row_stride + position.col * grid_col_stride);
  }
};

/// The part of a block that lies inside the matrix.
inline Extent inside(const Geometry& geometry, BlockPosition position) {
  return {std::min<int64_t>(geometry.block_rows, geometry.rows - int64_t{position.row} * geometry.block_rows),
          std::min<int64_t>(geometry.block_cols, geometry.cols - int64_t{position.col} * geometry.block_cols)};
}

/// In all of a pattern's blocks, as a measure of work.
inline double stored_elements(const Pattern& pattern) {
  return static_cast<double>(pattern.blocks()) * pattern.geometry().block_rows * pattern.geometry().block_cols;
}

/// Calls `visit(row, col, extent)`, in the matrix's elements, for each run of absent blocks in a block row.
template <typename Visit>
void for_each_gap(const Pattern& pattern, int32_t block_row, const Visit& visit) {
  const Geometry& geometry = pattern.geometry();
  const int64_t row = int64_t{block_row} * geometry.block_rows;
  const int64_t rows = inside(geometry, {block_row, 0}).rows;
  int64_t start = 0;
  const auto gap_before = [&](int64_t end) {
    if (start < end) visit(row, start, Extent{rows, end - start});
    start = end + geometry.block_cols;
  };
  for (const LineEntry& entry : pattern.by_row()[block_row]) gap_before(int64_t{entry.cross} * geometry.block_cols);
  gap_before(geometry.cols);
}

}  // namespace bsgemm::cpu
