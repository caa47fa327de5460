// A pattern recut into the square subblocks that tensor-core kernels multiply.
#pragma once

#include <cstdint>

#include "core/pattern.h"

namespace bsgemm::schedule {

/// The side of W that a product writes along: its columns for forward, its rows for backward_input.
enum class Axis : int32_t { kColumns, kRows };

/// The largest of 64, 32 and 16 that divides both block sides, or 0 if none does.
int subblock_side(const Geometry& geometry);

/// What becomes of a partial block's subblocks that lie wholly past the matrix's edge.
enum class Padding : int32_t { kDropped, kKept };

/// The subblocks that lie in a block.
struct SubblockGrid {
  int side = 0;
  int32_t crosses = 0;  ///< The length of a line, in subblocks.
  Lines lines;          ///< An entry's `cross` counts subblocks, and its `block` is the block that holds the subblock.
};

/// One line for each column of subblocks, or for each row. Their side is at most `largest`, and they are square unless
/// their `depth` along a line is given.
SubblockGrid cut_into_subblocks(const Pattern& pattern, Axis axis, Padding padding, int largest = 64, int depth = 0);

}  // namespace bsgemm::schedule
