// Writes the SpMM kernel's tables for an arrangement of columns.
#pragma once

#include <cstdint>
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

}  // namespace bsgemm::schedule
