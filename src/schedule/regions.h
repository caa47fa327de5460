// Cuts a pattern into regions that load few chunks.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "schedule/cells.h"
#include "schedule/region_cost.h"
#include "schedule/region_tables.h"

namespace bsgemm::schedule {

/// Whether the tables' fields are wide enough for this pattern, whose cell_side() is not 0.
bool fits_region_tables(const Pattern& pattern);

/// Whether a shape is likely enough to win for it to be worth cutting regions of it. `cells` are by column.
bool is_promising(const CellGrid& cells, const RegionShape& shape);

/// The slots that a pattern needs, by column.
struct SlotGrid {
  CellGrid slots;  ///< An entry's `block` is its number among the slots.
  int pieces_per_side = 1;
  std::vector<int32_t> blocks;  ///< For each slot, its pieces' blocks row by row; -1 where absent.
  int64_t used_features = 0;    ///< Of x and dy, in the whole lines of 64 that memory delivers.
};

/// `cells` are by column, and `side` is a multiple of theirs.
SlotGrid cover_with_slots(const CellGrid& cells, int side);

/// How to cut: into at most so many regions, if they can hold the slots and their chunks, and whether those are pairs.
struct RegionCount {
  int32_t regions;  ///< A multiple of `ctas`.
  int ctas;
};

/// Those worth trying: the counts that fill the GPU whole, alone or with the rows split among CTAs.
std::vector<RegionCount> region_counts(const SlotGrid& grid, const RegionShape& shape, int multiprocessors);

struct RegionTables {
  std::vector<RegionHead> heads;
  std::vector<RegionSlot> slots;
  std::vector<RegionChunk> chunks;
  std::vector<int32_t> blocks;  ///< As in SlotGrid, in the order of `slots`.
};

/// The slots in an order in which neighbours share chunks, and the places where it is cut into regions.
class RegionCut {
 public:
  RegionCut(const SlotGrid& grid, const RegionShape& shape, RegionCount count);

  [[nodiscard]] const RegionCost& cost() const { return cut_.cost; }
  [[nodiscard]] RegionTables write_tables(int multiprocessors) const;

 private:
  struct Slot {
    int32_t row, col, number;
  };
  struct Cut {
    std::vector<int32_t> ends;
    RegionCost cost;
  };

  void order_slots(int capacity);
  void append_band(const std::vector<int32_t>& dy_chunks, bool upwards, std::vector<int32_t>& counts);
  [[nodiscard]] Cut cut(int capacity, int most_chunks) const;
  [[nodiscard]] std::span<const Slot> region(int32_t index) const;
  [[nodiscard]] std::vector<int32_t> launch_order(int multiprocessors) const;
  /// Their numbers, ascending. Those of dy follow those of x.
  void find_chunks(std::span<const Slot> slots, std::vector<int32_t>& places, std::vector<int32_t>& chunks) const;
  void write_slots(std::span<const Slot> slots, const RegionHead& head, const std::vector<int32_t>& places,
                   RegionTables& tables) const;
  [[nodiscard]] int32_t chunk_of(int32_t slot_index) const { return slot_index >> chunk_shift_; }

  const SlotGrid& grid_;
  RegionShape shape_;
  int ctas_, chunk_shift_;
  int32_t x_chunks_, dy_chunks_;
  std::vector<Slot> order_;
  Cut cut_;
};

}  // namespace bsgemm::schedule
