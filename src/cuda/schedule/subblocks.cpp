#include "cuda/schedule/subblocks.h"

#include <algorithm>

#include "core/portable.h"

namespace bsgemm::schedule {

int subblock_side(const Geometry& geometry) {
  for (const int side : {64, 32, 16}) {
    if (geometry.block_rows % side == 0 && geometry.block_cols % side == 0) return side;
  }
  return 0;
}

SubblockGrid cut_into_subblocks(const Pattern& pattern, Axis axis, Padding padding, int largest, int depth) {
  Geometry geometry = pattern.geometry();
  if (padding == Padding::kKept) {
    geometry.rows = round_up(geometry.rows, geometry.block_rows);
    geometry.cols = round_up(geometry.cols, geometry.block_cols);
  }
  const bool columns = axis == Axis::kColumns;
  const Lines& blocks = columns ? pattern.by_col() : pattern.by_row();
  SubblockGrid grid;
  grid.side = std::min(subblock_side(geometry), largest);
  if (depth == 0) depth = grid.side;
  grid.crosses = static_cast<int32_t>(ceil_div(columns ? geometry.rows : geometry.cols, depth));
  const auto count = static_cast<int32_t>(ceil_div(columns ? geometry.cols : geometry.rows, grid.side));
  const int lines_per_block = (columns ? geometry.block_cols : geometry.block_rows) / grid.side;
  const int crosses_per_block = (columns ? geometry.block_rows : geometry.block_cols) / depth;
  if (lines_per_block * crosses_per_block == 1) {
    grid.lines = blocks;
    return grid;
  }

  grid.lines.offsets.assign(1, 0);
  grid.lines.entries.reserve(blocks.entries.size() * lines_per_block * crosses_per_block);
  for (int32_t line = 0; line < count; line++) {
    for (const LineEntry& entry : blocks[line / lines_per_block]) {
      const int32_t first = entry.cross * crosses_per_block;
      const int32_t last = std::min(first + crosses_per_block, grid.crosses);
      for (int32_t cross = first; cross < last; cross++) grid.lines.entries.push_back({cross, entry.block});
    }
    grid.lines.offsets.push_back(static_cast<int32_t>(grid.lines.entries.size()));
  }
  return grid;
}

}  // namespace bsgemm::schedule
