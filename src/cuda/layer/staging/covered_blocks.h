// Where a layer's small blocks lie in its cover. With that, a kernel that computes the cover's dW writes those blocks
// itself, which saves a pass over both.
#pragma once

#include <cstdint>
#include <vector>

#include "cuda/runtime/family.h"

namespace bsgemm::cuda {

/// For each block of a cover, the covered layer's blocks at its squares of 8 x 8, row by row; negative where absent.
struct CoveredBlocks {
  const int32_t* table = nullptr;
  int32_t block_rows = 0, block_cols = 0;  ///< Of the covered layer.
};

/// Whether every square of 8 x 8 lies in one block or none, and no block is cut by the matrix's edge.
bool has_whole_squares(const Geometry& geometry);

/// For a pattern that has_whole_squares().
std::vector<int32_t> tabulate_covered_blocks(const Pattern& pattern, const Pattern& cover);

class CoveredGradientFamily : public SparseFamily {
 public:
  /// As launch(), for an output that is the covered layer's packed blocks: in 16 bits, with rows that start on 16
  /// bytes and no negative stride, and with neither a gate nor an epilogue.
  virtual void launch_covered(const Product& product, const Choice& choice, const Launch& launch,
                              const CoveredBlocks& blocks) const = 0;
};

}  // namespace bsgemm::cuda
