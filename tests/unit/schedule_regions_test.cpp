// Reads the region kernels' tables as the kernels do, and checks that they cover every block exactly once.
#include <algorithm>

#include "catch.h"
#include "schedule/regions.h"
#include "schedule_patterns.h"

namespace {

using namespace bsgemm;
using namespace bsgemm::schedule;

struct Reading {
  schedule_test::Squares pieces;
  int repeated = 0, misplaced = 0, overfull = 0, unshared = 0;
};

/// Whether the peer sends what this region awaits from it, and awaits what it sends. A lone region is its own peer.
bool agree(RegionChunk own, RegionChunk peer) {
  if (own.route() != Route::kFromPeer && own.route() != Route::kToBoth) return true;
  const Route opposite = own.route() == Route::kToBoth ? Route::kFromPeer : Route::kToBoth;
  return peer.bits == RegionChunk::make(own.feature(), own.of_dy(), opposite).bits;
}

Reading read_tables(const RegionTables& tables, const RegionCost& cost, int piece_side) {
  const RegionShape& shape = cost.shape;
  const int per_side = shape.slot / piece_side;
  Reading reading;
  for (size_t region = 0; region < tables.heads.size(); region++) {
    const RegionHead& head = tables.heads[region];
    const auto chunk_at = [&](size_t of_region, int place) {
      return tables.chunks.at(of_region * cost.most_chunks + place);
    };
    reading.overfull += static_cast<int>(head.slots > shape.most_slots());
    for (int place = 0; place < cost.most_chunks; place++) {
      reading.unshared += static_cast<int>(!agree(chunk_at(region, place), chunk_at(region ^ (cost.ctas - 1), place)));
    }
    const auto holds = [&](int at, bool of_dy, int32_t feature) {
      const RegionChunk chunk = chunk_at(region, at / shape.chunk);
      return at / shape.chunk < cost.most_chunks && chunk.route() != Route::kUnused && chunk.of_dy() == of_dy &&
             chunk.feature() + at % shape.chunk == feature;
    };
    for (int32_t index = head.first_slot; index < head.first_slot + head.slots; index++) {
      const RegionSlot& slot = tables.slots.at(index);
      reading.misplaced += static_cast<int>(!holds(slot.x_at, false, slot.row) || !holds(slot.dy_at, true, slot.col));
      for (int piece = 0; piece < per_side * per_side; piece++) {
        const int32_t block = tables.blocks.at(index * per_side * per_side + piece);
        const std::pair place(slot.row + piece / per_side * piece_side, slot.col + piece % per_side * piece_side);
        if (block >= 0) reading.repeated += static_cast<int>(!reading.pieces.emplace(place, block).second);
      }
    }
  }
  return reading;
}

TEST_CASE("regions cover every piece of every block once", "[schedule]") {
  for (unsigned seed = 0; seed < 150; seed++) {
    const Pattern pattern = schedule_test::random_pattern(seed);
    if (pattern.blocks() == 0) continue;
    const CellGrid cells = cut_into_cells(pattern, Axis::kColumns, Padding::kKept);
    const schedule_test::Squares pieces = schedule_test::squares_of(pattern, cells.side);
    for (const RegionShape shape : {RegionShape{cells.side, 64}, {cells.side, std::max(cells.side, 32)}, {64, 64}}) {
      const SlotGrid grid = cover_with_slots(cells, shape.slot);
      for (const RegionCount count : {RegionCount{1, 1}, {33, 1}, {132, 2}}) {
        CAPTURE(seed, shape.slot, shape.chunk, count.regions);
        const RegionCut cut(grid, shape, count);
        const RegionCost& cost = cut.cost();
        const RegionTables tables = cut.write_tables(seed % 2 == 0 ? 132 : 4);
        const Reading reading = read_tables(tables, cost, cells.side);
        CHECK((reading.pieces == pieces));
        CHECK(reading.repeated + reading.misplaced + reading.overfull + reading.unshared == 0);
        CHECK(std::ssize(tables.heads) == cost.regions);
        CHECK(kRegionStages * cost.stage_bytes(cost.step_rows(kRegionStages)) <= kRegionRingBytes);
      }
    }
  }
}

TEST_CASE("every count of regions can hold the slots, in whole clusters, on any GPU", "[schedule]") {
  for (unsigned seed = 0; seed < 150; seed++) {
    const Pattern pattern = schedule_test::random_pattern(seed);
    if (pattern.blocks() == 0) continue;
    const CellGrid cells = cut_into_cells(pattern, Axis::kColumns, Padding::kKept);
    const SlotGrid grid = cover_with_slots(cells, 64);
    for (const int multiprocessors : {1, 2, 7, 16, 114, 132}) {
      for (const RegionCount count : region_counts(grid, {}, multiprocessors)) {
        CAPTURE(seed, multiprocessors, count.regions, count.ctas);
        CHECK(count.ctas <= multiprocessors);
        CHECK(count.regions % count.ctas == 0);
        CHECK(count.regions * RegionShape{}.most_slots() >= std::ssize(grid.slots.lines.entries));
      }
    }
  }
}

TEST_CASE("partial sums take less memory than the operands", "[schedule]") {
  int split = 0;
  for (unsigned seed = 0; seed < 150; seed++) {
    const Pattern pattern = schedule_test::random_pattern(seed);
    if (pattern.blocks() == 0) continue;
    const CellGrid cells = cut_into_cells(pattern, Axis::kColumns, Padding::kKept);
    const SlotGrid grid = cover_with_slots(cells, cells.side);
    const RegionCost cost = RegionCut(grid, {cells.side, 64}, {8, 1}).cost();
    const int64_t features = pattern.geometry().rows + pattern.geometry().cols;
    for (const int64_t rows : {1, 100, 1000, 100000}) {
      CAPTURE(seed, rows);
      const int parts = cost.best_split(rows, 1, features, 132).parts;
      if (parts == 1) continue;
      split++;
      CHECK(parts * cost.partial_bytes() <= 2 * rows * features);
      CHECK(parts <= rows / cost.step_rows(kRegionStages));
    }
  }
  CHECK(split > 0);
}

}  // namespace
