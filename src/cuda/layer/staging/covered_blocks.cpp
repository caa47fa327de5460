#include "cuda/layer/staging/covered_blocks.h"

#include <bit>

#include "cuda/runtime/device_pattern.h"

namespace bsgemm::cuda {
namespace {

constexpr int kSquareSide = 8;

}  // namespace

bool has_whole_squares(const Geometry& geometry) {
  return sides_are_multiples_of(geometry, kSquareSide) && geometry.rows % geometry.block_rows == 0 &&
         geometry.cols % geometry.block_cols == 0;
}

std::vector<int32_t> tabulate_covered_blocks(const Pattern& pattern, const Pattern& cover) {
  const Geometry& geometry = pattern.geometry();
  const int span = cover.geometry().block_rows / kSquareSide, shift = std::countr_zero(static_cast<unsigned>(span));
  const int down = geometry.block_rows / kSquareSide, across = geometry.block_cols / kSquareSide;
  std::vector<int32_t> table(static_cast<size_t>(cover.blocks()) * span * span, kAbsentBlock);
  std::vector<size_t> covering(cover.by_col().count());  // The cover's blocks in the present row.
  for (int32_t row = 0; row < geometry.rows / kSquareSide; row++) {
    if (row % span == 0) {
      for (const LineEntry& entry : cover.by_row()[row / span]) covering[entry.cross] = entry.block;
    }
    const int row_start = row % span * span;
    for (const LineEntry& entry : pattern.by_row()[row / down]) {
      for (int32_t col = entry.cross * across; col < (entry.cross + 1) * across; col++) {
        table[(covering[col >> shift] << 2 * shift) + row_start + (col & (span - 1))] = entry.block;
      }
    }
  }
  return table;
}

}  // namespace bsgemm::cuda
