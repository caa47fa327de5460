// Gathers a pattern's columns into the SpMM kernel's strips: see tables.h.
#pragma once

#include <vector>

#include "cuda/kernels/spmm/schedule/tables.h"
#include "cuda/schedule/grouping.h"
#include "cuda/schedule/subblocks.h"

namespace bsgemm::schedule {

struct Strips {
  Groups columns;               ///< Lines of the subblock grid.
  int box_width = kStripWidth;  ///< A strip is made of runs of this many adjacent features.
  Footprints chunks;            ///< The chunks that each needs.
  std::vector<int> mma_ops;     ///< The depths, in subblocks, at which any of its columns has a subblock.
  std::vector<int> subblocks;
};

/// The tensor cores' time for one MMA op: a 64 x 128 x 16 wgmma takes 64.
inline double mma_op_clocks(int side) { return 64.0 * side / kSliceWidth; }

/// Columns with similar patterns share a strip if that saves enough multiplying by zeros.
Strips form_strips(const SubblockGrid& grid);

}  // namespace bsgemm::schedule
