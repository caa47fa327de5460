// Cuts a pattern into groups that load few chunks.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cuda/kernels/sddmm/schedule/cost.h"
#include "cuda/kernels/sddmm/schedule/tables.h"
#include "cuda/schedule/index_set.h"
#include "cuda/schedule/subblocks.h"

namespace bsgemm::schedule {

/// Whether the tables' fields are wide enough for this pattern, whose subblock_side() is not 0.
bool fits_sddmm_tables(const Pattern& pattern);

/// The hinted variant if it suits the subblocks, which are by column, or else those that are likely enough to win.
std::vector<SddmmVariant> variants_worth_cutting(std::span<const SddmmVariant> variants, const SubblockGrid& subblocks,
                                                 std::string_view hinted);

/// The tiles that a pattern needs, by column.
struct TileGrid {
  SubblockGrid tiles;  ///< Where a tile has several subblocks, an entry's `block` is its number among the tiles.
  int subblocks_per_side = 1;
  std::vector<int32_t> blocks;  ///< For each such tile, its subblocks' blocks row by row; -1 where absent.
  UsedFeatures used_features;
};

/// `subblocks` are by column, and `side` is a multiple of theirs.
TileGrid cover_with_tiles(const SubblockGrid& subblocks, int side);

/// How to cut: into at most so many groups, if they can hold the tiles and their chunks, and whether those are pairs.
struct GroupCount {
  int32_t groups;  ///< A multiple of `ctas`.
  int ctas;
};

/// Those worth trying: the counts that fill the GPU whole, alone or with the rows split among CTAs.
std::vector<GroupCount> group_counts(const TileGrid& grid, const SddmmShape& shape, const GpuSpec& gpu);

struct SddmmTables {
  std::vector<GroupHead> heads;
  std::vector<SddmmTile> tiles;
  std::vector<SddmmChunk> chunks;
  std::vector<int32_t> blocks;  ///< As in TileGrid, in the order of `tiles`.
};

/// The tiles in an order in which neighbours share chunks, and the places where it is cut into groups.
class GroupCut {
 public:
  GroupCut(const TileGrid& grid, const SddmmShape& shape, GroupCount count, const GpuSpec& gpu);

  [[nodiscard]] const SddmmCost& cost() const { return cut_.cost; }
  [[nodiscard]] SddmmTables write_tables(int multiprocessors) const;

 private:
  struct Tile {
    int32_t row, col, number;
  };
  struct Cut {
    std::vector<int32_t> ends;
    SddmmCost cost;
  };

  void order_tiles(int capacity);
  void append_band(const std::vector<int32_t>& dy_chunks, bool upwards, IndexSet& seen, std::vector<int32_t>& counts);
  [[nodiscard]] Cut cut(int capacity, int most_chunks) const;
  [[nodiscard]] std::span<const Tile> group(int32_t index) const;
  [[nodiscard]] std::vector<int32_t> launch_order(int multiprocessors) const;
  /// Their numbers, ascending. Those of dy follow those of x.
  void find_chunks(std::span<const Tile> tiles, IndexSet& seen, std::vector<int32_t>& chunks) const;
  void write_tiles(std::span<const Tile> tiles, const GroupHead& head, const std::vector<int32_t>& places,
                   SddmmTables& tables) const;
  [[nodiscard]] int32_t chunk_of(int32_t tile_index) const { return tile_index >> chunk_shift_; }

  const TileGrid& grid_;
  SddmmShape shape_;
  double band_share_;  ///< What a group pays for a chunk of dy, which its neighbours read at the same time.
  int ctas_, chunk_shift_;
  int32_t x_chunks_, dy_chunks_;
  std::vector<Tile> order_;
  Cut cut_;
};

}  // namespace bsgemm::schedule
