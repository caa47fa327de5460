#include "cpu/layer/repack.h"

#include "cpu/parts/blocks.h"
#include "cpu/runtime/thread_pool.h"

namespace bsgemm::cpu {
namespace {

void zero_padding(const Geometry& geometry, const Tile& block, Extent filled) {
  if (filled.cols < geometry.block_cols)
    copy(Tile::zeros(), block.at(0, filled.cols), {filled.rows, geometry.block_cols - filled.cols});
  if (filled.rows < geometry.block_rows)
    copy(Tile::zeros(), block.at(filled.rows, 0), {geometry.block_rows - filled.rows, geometry.block_cols});
}

void repack_row(const Pattern& pattern, const Repack& problem, int64_t entry, int32_t block_row) {
  const Geometry& geometry = pattern.geometry();
  const bool packing = problem.target == Storage::kPacked;
  const BlockTiles from =
      BlockTiles::of(problem.from, packing ? Storage::kDense : Storage::kPacked, geometry, problem.batch, entry);
  const BlockTiles to = BlockTiles::of(problem.to, problem.target, geometry, problem.batch, entry);
  for (const auto [block_col, block] : pattern.by_row()[block_row]) {
    const BlockPosition position{block_row, block_col};
    const Extent extent = inside(geometry, position);
    copy(from(block, position), to(block, position), extent);
    if (packing) zero_padding(geometry, to(block, position), extent);
  }
  if (packing) return;
  for_each_gap(pattern, block_row,
               [&](int64_t row, int64_t col, Extent gap) { copy(Tile::zeros(), to.origin.at(row, col), gap); });
}

}  // namespace

void repack(const Pattern& pattern, const Repack& problem, int threads) {
  const Geometry& geometry = pattern.geometry();
  const int64_t entries = problem.batch.kept_entries();
  const int64_t block_rows = geometry.grid_rows();
  const double written = problem.target == Storage::kPacked ? stored_elements(pattern)
                                                            : static_cast<double>(geometry.rows * geometry.cols);
  parallel_for(entries * block_rows, threads_for(threads, written * static_cast<double>(entries)),
               [&](int64_t item, int /*worker*/) {
                 repack_row(pattern, problem, item / block_rows, static_cast<int32_t>(item % block_rows));
               });
}

}  // namespace bsgemm::cpu
