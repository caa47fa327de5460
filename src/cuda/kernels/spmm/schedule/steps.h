// Writes the SpMM kernel's tables for an arrangement of columns, and splits its sums where tiles are too few.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "cuda/kernels/spmm/schedule/tiling.h"

namespace bsgemm::schedule {

struct SpmmTables {
  std::vector<TileHead> heads;
  std::vector<KStep> steps;
  std::vector<uint32_t> words;  ///< The steps', and then kMostStepWords of padding.
};

/// Whether the tables' fields are wide enough for this pattern, whose subblock_side() is not 0.
bool fits_spmm_tables(const Pattern& pattern);

SpmmTables write_spmm_tables(const Geometry& geometry, Axis axis, const SubblockGrid& grid, const Strips& strips,
                             const ColTiles& col_tiles);

/// A split is a CTA tile of its own, with some of the steps of the one that it was cut from. Its results are fp32
/// *partials*, each as wide as a slice, and a second kernel adds up the partials of each slice of the output.
struct SplitTiles {
  std::vector<TileHead> heads;          ///< Their features are columns of the row of partials.
  std::vector<int32_t> first_partials;  ///< For each slice of the output, and one past the last.
  int32_t most_parts = 1;
  SpmmCost cost;
};

/// What a split takes beyond its share of the sum.
double split_overhead_clocks(const SpmmShape& shape, const GpuSpec& gpu);

/// At most `wanted` column tiles of splits, as even as they can be. Nothing if no CTA tile is worth cutting.
std::optional<SplitTiles> cut_into_splits(std::span<const TileHead> heads, const SpmmCost& cost, int64_t features,
                                          int32_t wanted, const GpuSpec& gpu);

}  // namespace bsgemm::schedule
