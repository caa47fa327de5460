// How one pass over the scores is cut into tiles, and the list of columns that each tile visits.
//
// The forward pass and the one for dq take queries as rows and keys as columns. The pass for dk and dv is transposed.
#pragma once

#include <cstdint>

#include "core/attention.h"
#include "cuda/schedule/fast_divmod.h"

namespace bsgemm::cuda::attention {

using schedule::FastDivmod;

/// The scores that the lengths, the window and the causal mask leave: those inside rows x cols, on the diagonals
/// col - row from `low` to `high`.
struct Band {
  int32_t rows, cols, low, high;

  struct Span {
    int32_t first, last;
  };
  /// The columns that some of `count` rows see. There are none if first >= last.
  [[nodiscard]] BSGEMM_PORTABLE Span seen_by(int32_t row, int32_t count) const {
    if (row >= rows) return {0, 0};
    const int32_t first = row + low, last = (count < rows - row ? row + count : rows) + high;
    return {first > 0 ? first : 0, last < cols ? last : cols};
  }
};

/// Which half of a tile's row groups a span of its list is for. Columns that both halves see are loaded once.
enum Owner : uint8_t { kFirstHalf, kSecondHalf, kBothHalves };

/// A tile, and its list. An entry is a subblock's number, shifted left over a bit for each row group that sees it.
struct alignas(16) Tile {
  const uint32_t* entries;  ///< Null without a pattern: entry i is then subblock i, for every row group.
  int32_t batch, head, row;
  int32_t length;       ///< Of the batch entry's keys.
  int32_t first_col;    ///< Where subblock 0 starts.
  int32_t subblocks;    ///< For each head of the columns. A transposed tile goes through all the heads of its group.
  Band::Span spans[3];  ///< Of the entries, by Owner.
  /// A long list is split among CTAs, whose results are kept in the workspace from `first_partial` on.
  int32_t first_partial = 0;
  int16_t split = 0, splits = 1;
};

struct TileShape {
  int32_t row_groups = 1;  ///< In a tile: 1, or one for each warp that multiplies.
  int32_t group_rows = 1;  ///< With a pattern, it divides the rows' block side.
  int32_t packed_heads =
      1;  ///< A power of two. So many neighbouring row groups are the same rows of heads that share k and v.
  int32_t subblock = 1;            ///< Columns. With a pattern, it divides their block side.
  int32_t step_subblocks = 1;      ///< How many the kernel takes at a time.
  bool shares_every_step = false;  ///< Whether both halves of a tile take even the columns that only one sees.
};

struct Tiling : TileShape {
  Attention call;
  bool transposed = false;
  int32_t row_tiles = 0, head_tiles = 0, tiles = 0;
  FastDivmod group, packing, step, page;  ///< call.group(), packed_heads, step_subblocks, and the size of a page.

  [[nodiscard]] BSGEMM_PORTABLE int32_t row_in_tile(int row_group) const {
    return static_cast<int32_t>(packing.divide(row_group)) * group_rows;
  }
  [[nodiscard]] BSGEMM_PORTABLE int32_t tile_rows() const { return row_in_tile(row_groups); }
  [[nodiscard]] BSGEMM_PORTABLE int32_t row_of(const Tile& tile, int row_group) const {
    return tile.row + row_in_tile(row_group);
  }
  [[nodiscard]] BSGEMM_PORTABLE int32_t head_of(const Tile& tile, int row_group) const {
    return tile.head + (row_group & (packed_heads - 1));
  }
  [[nodiscard]] BSGEMM_PORTABLE int32_t steps_for(int32_t entries) const {
    return static_cast<int32_t>(step.divide(entries + step_subblocks - 1));
  }
  [[nodiscard]] BSGEMM_PORTABLE int32_t steps_in(Band::Span span) const { return steps_for(span.last - span.first); }

  [[nodiscard]] BSGEMM_PORTABLE Band band(int32_t length) const {
    const auto queries = static_cast<int32_t>(call.queries);
    const int32_t low = length - queries - static_cast<int32_t>(call.before);
    const int32_t high = length - queries + static_cast<int32_t>(call.after);
    return transposed ? Band{length, queries, -high, -low} : Band{queries, length, low, high};
  }

  struct Subblock {
    int32_t head, col;
    uint32_t row_groups;
  };
  /// What an entry of the tile's list stands for.
  [[nodiscard]] BSGEMM_PORTABLE Subblock subblock_at(const Tile& tile, int32_t index, int32_t first_head) const {
    uint32_t number = index, seen_by = (1U << row_groups) - 1;
    if (tile.entries != nullptr) {
      number = tile.entries[index] >> row_groups;
      seen_by &= tile.entries[index];
    }
    const auto subblocks = static_cast<uint32_t>(tile.subblocks);
    const uint32_t head = number < subblocks ? 0 : number / subblocks;
    return {first_head + static_cast<int32_t>(head),
            tile.first_col + static_cast<int32_t>(number - head * subblocks) * subblock, seen_by};
  }
  /// The first head of the tile's columns.
  [[nodiscard]] BSGEMM_PORTABLE int32_t first_col_head(const Tile& tile) const {
    return static_cast<int32_t>(transposed ? tile.head * group.value() : group.divide(tile.head));
  }

  /// Attention::place_of(), with no 64-bit division.
  struct ColPlace {
    int32_t page, row;
  };
  [[nodiscard]] BSGEMM_PORTABLE ColPlace place_of(const Tile& tile, int32_t col) const {
    if (call.table.size == 0) return {tile.batch, col};
    return {static_cast<int32_t>(call.table.page(tile.batch, page.divide(col))),
            static_cast<int32_t>(page.remainder(col))};
  }
};

/// Throws if the call is too large for the lists' 32-bit entries.
Tiling make_tiling(const Attention& call, bool transposed, const TileShape& shape);

}  // namespace bsgemm::cuda::attention
