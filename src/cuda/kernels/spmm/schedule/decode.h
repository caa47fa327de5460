// Work lists for products of a few rows, where every warp streams its own share of the weights.
//
// The output's features are cut into columns as wide as a square subblock. A column's subblocks are those of its line's
// blocks, in order. The warps of one CTA that share a column add their sums on the chip; a column that is too long for
// one CTA is split, and its parts go through partials of the workspace.
#pragma once

#include <cstdint>
#include <vector>

#include "core/pattern.h"

namespace bsgemm::schedule {

inline constexpr int32_t kNoPartial = -1;

/// One warp's work.
struct alignas(16) WarpWork {
  int32_t first_entry;                   ///< Of the column's line, in Lines::entries.
  int32_t first_subblock, end_subblock;  ///< Among the column's subblocks. There may be none.
  int32_t feature;                       ///< The column's first.
  int32_t feature_in_block;
  int32_t first_warp, warps;  ///< Those of this CTA that share the column.
  int32_t partial;            ///< Where their sum goes, or kNoPartial if it is the column's whole sum.
};

struct SplitColumn {
  int32_t feature, first_partial, partials;
};

struct DecodeWork {
  std::vector<WarpWork> warps;  ///< One for each warp of each CTA.
  std::vector<SplitColumn> splits;
  int32_t partials = 0;
};

/// A pattern as one product sees it: summed along its depth, with a line of blocks for each block of features.
struct LineView {
  const Lines* lines;
  int64_t depth, features;
  int32_t block_depth, block_features;
};

LineView forward_lines(const Pattern& pattern);
LineView backward_lines(const Pattern& pattern);

/// The CTAs that run at once, and the warps of each.
struct ResidentGrid {
  int32_t ctas, warps;
};

/// `side` divides the depth and both sides of a block. Takes time in proportion to the columns, not the blocks.
DecodeWork divide_among_warps(const LineView& view, int32_t side, const ResidentGrid& grid);

}  // namespace bsgemm::schedule
