// Gathers a pattern's columns into the panel kernel's strips: see panel_tables.h.
#pragma once

#include <vector>

#include "schedule/cells.h"
#include "schedule/grouping.h"
#include "schedule/panel_tables.h"

namespace bsgemm::schedule {

struct Strips {
  Groups columns;               ///< Lines of the cell grid.
  int box_width = kStripWidth;  ///< A strip is made of runs of this many adjacent features.
  Footprints chunks;            ///< The chunks that each needs.
  std::vector<int> visits;      ///< The depths, in cells, at which any of its columns has a cell.
  std::vector<int> cells;
};

/// The tensor cores' time for one visit: a 64 x 128 x 16 wgmma takes 64.
inline double visit_clocks(int side) { return 64.0 * side / kSliceWidth; }

/// Columns with similar patterns share a strip if that saves enough multiplying by zeros.
Strips form_strips(const CellGrid& grid);

}  // namespace bsgemm::schedule
