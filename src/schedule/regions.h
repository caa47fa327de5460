// Cuts a pattern into regions that load few chunks, and estimates how long they take.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "schedule/cells.h"
#include "schedule/region_tables.h"

namespace bsgemm::schedule {

struct RegionShape {
  int slot = 64;   ///< A slot's side: the pattern's cell side, or 64.
  int chunk = 64;  ///< A chunk's features: 64, or 32 for a slot no larger.

  [[nodiscard]] int most_slots() const { return kRegionElements / (slot * slot); }
};

/// Whether the tables' fields are wide enough for this pattern, whose cell_side() is not 0.
bool fits_region_tables(const Pattern& pattern);

/// Whether a shape is likely enough to win for it to be worth cutting regions of it. `cells` are by column.
bool is_promising(const CellGrid& cells, const RegionShape& shape);

/// The slots that a pattern needs, by column.
struct SlotGrid {
  CellGrid slots;  ///< An entry's `block` is its number among the slots.
  int pieces_per_side = 1;
  std::vector<int32_t> blocks;  ///< For each slot, its pieces' blocks row by row; -1 where absent.
};

/// `cells` are by column, and `side` is a multiple of theirs.
SlotGrid cover_with_slots(const CellGrid& cells, int side);

/// Enough about a set of regions to estimate its time for any number of rows, in clocks of an H100.
struct RegionCost {
  RegionShape shape;
  int ctas = 1;  ///< 2 if the regions run in pairs. Their number is then even, and the last may be empty.
  int32_t regions = 0;
  int most_slots = 0, most_chunks = 0;  ///< In one region.
  int64_t slots = 0, chunks = 0;        ///< In all.
  int64_t shared_chunks = 0;            ///< Those among them that both regions of a pair load, counted for each.

  /// The rows of a step: 64, or as many as leave room for `stages`, down to 16 (32 for 64-slots).
  [[nodiscard]] int step_rows(int stages) const;
  [[nodiscard]] int stage_bytes(int rows) const { return 2 * rows * most_chunks * shape.chunk; }
  /// What one part of one split result takes in the workspace.
  [[nodiscard]] int64_t partial_bytes() const { return 4 * slots * shape.slot * shape.slot; }

  /// For `entries` results that each sum `rows` rows, in `splits` parts.
  [[nodiscard]] double clocks(int64_t rows, int64_t entries, int splits, int multiprocessors) const;

  struct Split {
    int parts;
    double clocks;
  };
  /// The quickest whose partial sums take less memory than x and dy, which have `features` columns together.
  [[nodiscard]] Split best_split(int64_t rows, int64_t entries, int64_t features, int multiprocessors) const;
};

struct RegionTables {
  std::vector<RegionHead> heads;
  std::vector<RegionSlot> slots;
  std::vector<RegionChunk> chunks;
  std::vector<int32_t> blocks;  ///< As in SlotGrid, in the order of `slots`.
};

/// The slots in an order in which neighbours share chunks, and the places where it is cut into regions.
class RegionCut {
 public:
  /// Makes at most `wanted` regions if they can hold the slots and their chunks. They are in pairs if that is even.
  RegionCut(const SlotGrid& grid, const RegionShape& shape, int32_t wanted);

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
