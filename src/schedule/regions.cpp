#include "schedule/regions.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <iterator>
#include <limits>
#include <numeric>
#include <utility>

#include "schedule/grouping.h"
#include "schedule/machine.h"

namespace bsgemm::schedule {
namespace {

int64_t count_used_features(const CellGrid& cells) {
  constexpr int kLine = 64;
  const int shift = std::countr_zero(static_cast<unsigned>(kLine / cells.side));
  std::vector<uint8_t> of_x((cells.crosses >> shift) + 1), of_dy((cells.lines.count() >> shift) + 1);
  for (const LineEntry& cell : cells.lines.entries) of_x[cell.cross >> shift] = 1;
  for (int32_t col = 0; col < cells.lines.count(); col++) {
    if (!cells.lines[col].empty()) of_dy[col >> shift] = 1;
  }
  return kLine * (std::ranges::count(of_x, 1) + std::ranges::count(of_dy, 1));
}

/// The chunks that a region loads, on average, from a band of dy chunks whose slots lie in `x_chunks` chunks of x.
double chunks_per_region(int width, int x_chunks, int64_t slots, int slots_per_crossing, int capacity, int ctas) {
  const double band_share = ctas > 1 ? kPairShare / 2 : 0.7;  // Neighbouring regions read the band together.
  constexpr double kCutChunk = 0.6;  // A cut in the middle of a chunk of x has both regions load it.
  const int across = width * slots_per_crossing;
  const bool cuts_cleanly = slots == int64_t{across} * x_chunks && capacity % across == 0;
  return band_share * width + capacity * static_cast<double>(x_chunks) / static_cast<double>(slots) +
         (cuts_cleanly ? 0 : kCutChunk);
}

}  // namespace

bool fits_region_tables(const Pattern& pattern) {
  const Geometry& geometry = pattern.geometry();
  const int64_t elements = int64_t{pattern.blocks()} * geometry.block_rows * geometry.block_cols;
  return elements < int64_t{1} << 35 && std::max(geometry.rows, geometry.cols) <= int64_t{1} << 30;
}

bool is_promising(const CellGrid& cells, const RegionShape& shape) {
  // The density is taken over the columns that are in use, since pruning empties many.
  int64_t used_columns = 0;
  for (int32_t col = 0; col < cells.lines.count(); col++)
    used_columns += static_cast<int64_t>(!cells.lines[col].empty());
  const double density =
      static_cast<double>(cells.lines.entries.size()) / static_cast<double>(used_columns * cells.crosses);
  if (shape.slot > cells.side) return density > 0.3;
  if (shape.chunk < 64) return density < (cells.side == 16 ? 0.05 : 0.3);
  return shape.slot == 64 || density < 0.9;
}

SlotGrid cover_with_slots(const CellGrid& cells, int side) {
  const int per_side = side / cells.side;
  // Not in the braces below: GCC 12 destroys a nested aggregate twice if a later initialiser throws.
  const int64_t used_features = count_used_features(cells);
  SlotGrid grid{{side, ceil_div(cells.crosses, per_side), {{0}, {}}}, per_side, {}, used_features};
  std::vector<LineEntry>& slots = grid.slots.lines.entries;
  if (per_side == 1) {
    grid.slots.lines = cells.lines;
    grid.blocks.resize(slots.size());
    for (int32_t slot = 0; LineEntry& entry : slots) {
      grid.blocks[slot] = std::exchange(entry.block, slot);
      slot++;
    }
    return grid;
  }
  std::vector<LineEntry> latest(grid.slots.crosses, {-1, 0});  // The last column to reach each row, and its slot.
  const int shift = std::countr_zero(static_cast<unsigned>(per_side));
  for (int32_t col = 0; col < ceil_div(cells.lines.count(), per_side); col++) {
    for (int32_t line = col * per_side; line < std::min((col + 1) * per_side, cells.lines.count()); line++) {
      for (const LineEntry& cell : cells.lines[line]) {
        const int32_t row = cell.cross >> shift;
        if (latest[row].cross != col) {
          latest[row] = {col, static_cast<int32_t>(slots.size())};
          slots.push_back({row, latest[row].block});
          for (int piece = 0; piece < per_side * per_side; piece++) grid.blocks.push_back(-1);
        }
        const size_t piece_row = static_cast<size_t>(latest[row].block) * per_side + (cell.cross - row * per_side);
        grid.blocks[piece_row * per_side + (line - col * per_side)] = cell.block;
      }
    }
    std::ranges::sort(slots.begin() + grid.slots.lines.offsets.back(), slots.end(), {}, &LineEntry::cross);
    grid.slots.lines.offsets.push_back(static_cast<int32_t>(slots.size()));
  }
  return grid;
}

std::vector<RegionCount> region_counts(const SlotGrid& grid, const RegionShape& shape, int multiprocessors) {
  const auto slots = static_cast<int64_t>(grid.slots.lines.entries.size());
  const int64_t fewest = ceil_div(slots, shape.most_slots());
  // L2 merges the requests of regions that run in step, which can save as much as pairs do, with no waiting. They soon
  // fall out of step if there are several waves of them, or if their slots are large and unevenly spread.
  const bool is_nearly_full = static_cast<double>(slots) > 0.9 * grid.slots.lines.count() * grid.slots.crosses;
  const bool may_pair = multiprocessors > 1 && 2 * slots > multiprocessors;
  const bool must_pair = may_pair && (fewest > multiprocessors || (shape.slot == 64 && !is_nearly_full));
  std::vector<RegionCount> counts;
  if (must_pair || (may_pair && !is_nearly_full))
    counts.push_back({static_cast<int32_t>(round_up(fewest, multiprocessors / 2 * 2)), 2});
  if (!must_pair) counts.push_back({static_cast<int32_t>(round_up(fewest, multiprocessors)), 1});
  const int64_t most_splits = multiprocessors / fewest;
  for (const int splits : {2, 3, 4, 6, 8, 12, 16, 32, 64}) {
    if (splits < most_splits && multiprocessors / splits < slots) counts.push_back({multiprocessors / splits, 1});
  }
  if (most_splits > 1) counts.push_back({static_cast<int32_t>(multiprocessors / most_splits), 1});
  return counts;
}

RegionCut::RegionCut(const SlotGrid& grid, const RegionShape& shape, RegionCount count)
    : grid_(grid),
      shape_(shape),
      ctas_(count.ctas),
      chunk_shift_(std::countr_zero(static_cast<unsigned>(shape.chunk / shape.slot))),
      x_chunks_(chunk_of(grid.slots.crosses) + 1),
      dy_chunks_(chunk_of(grid.slots.lines.count()) + 1) {
  const auto slots = static_cast<int64_t>(grid.slots.lines.entries.size());
  const int most_slots = ctas_ * shape.most_slots();
  auto capacity = static_cast<int>(std::clamp<int64_t>(ceil_div(slots, count.regions / ctas_), ctas_, most_slots));
  // The busiest warps set the pace, so the others may as well have as many slots.
  if (shape.slot == 16 && capacity > ctas_ * 64) capacity = round_up(capacity, ctas_ * 8);
  order_slots(ceil_div(capacity, ctas_));
  const int most_chunks = kRegionFeatures / shape.chunk;
  cut_ = cut(capacity, most_chunks);
  // Regions that ran out of room for chunks leave more for the rest to hold.
  while (cut_.cost.regions > count.regions && capacity < most_slots) {
    capacity = std::min(capacity + 1 + capacity / 16, most_slots);
    cut_ = cut(capacity, most_chunks);
  }
  // The widest region sets the size of every stage, so a few wide ones are worth cutting short.
  for (const int limit : {most_chunks / 4, most_chunks / 2}) {
    if (cut_.cost.most_chunks <= limit || cut_.cost.chunks > int64_t{limit} * cut_.cost.regions) continue;
    Cut narrower = cut(capacity, limit);
    if (narrower.cost.regions <= std::max(count.regions, cut_.cost.regions)) cut_ = std::move(narrower);
  }
}

/// Gathers chunks of dy with similar patterns into bands, each as wide as serves regions of this capacity best, and
/// runs down one band and up the next.
void RegionCut::order_slots(int capacity) {
  const Lines& columns = grid_.slots.lines;
  Footprints footprints(dy_chunks_, x_chunks_);
  std::vector<int64_t> slots(dy_chunks_);
  for (int32_t col = 0; col < columns.count(); col++) {
    slots[chunk_of(col)] += static_cast<int64_t>(columns[col].size());
    for (const LineEntry& slot : columns[col]) footprints.add(chunk_of(col), chunk_of(slot.cross));
  }

  order_.reserve(columns.entries.size());
  std::vector<int32_t> counts(x_chunks_);
  std::vector<int32_t> band;
  const size_t widest = kRegionFeatures / shape_.chunk / 2;
  auto unplaced = static_cast<size_t>(std::ranges::count_if(slots, [](int64_t count) { return count > 0; }));
  Grouper grouper(footprints);
  for (bool upwards = false; unplaced > 0; upwards = !upwards) {
    band.clear();
    grouper.start_group();
    size_t width = 0;
    double best = std::numeric_limits<double>::infinity();
    for (int64_t held = 0; band.size() < std::min({width + 2, widest, unplaced});) {
      band.push_back(grouper.grow());
      held += slots[band.back()];
      const double chunks = chunks_per_region(static_cast<int>(band.size()), grouper.united_size(), held,
                                              1 << 2 * chunk_shift_, capacity, ctas_);
      if (chunks < best) {
        best = chunks;
        width = band.size();
      }
    }
    // A narrow last band would make tall regions, so the last few bands share what is left evenly.
    const size_t bands = (unplaced + width / 2) / width;
    if (width > 4 && bands <= width / 2) width = std::min((unplaced + bands / 2) / bands, widest);
    while (band.size() < width) band.push_back(grouper.grow());
    grouper.give_back(band.size() - width);
    band.resize(width);
    unplaced -= width;
    std::ranges::sort(band);
    append_band(band, upwards, counts);
  }
}

/// A counting sort of the band's slots by their chunk of x. `counts` is zero before and after.
void RegionCut::append_band(const std::vector<int32_t>& dy_chunks, bool upwards, std::vector<int32_t>& counts) {
  const Lines& columns = grid_.slots.lines;
  const auto for_each_slot = [&](auto&& visit) {
    for (const int32_t chunk : dy_chunks) {
      for (int32_t col = chunk << chunk_shift_; col < std::min((chunk + 1) << chunk_shift_, columns.count()); col++) {
        for (const LineEntry& slot : columns[col]) visit(Slot{slot.cross, col, slot.block});
      }
    }
  };
  std::vector<int32_t> touched;
  for_each_slot([&](const Slot& slot) {
    if (counts[chunk_of(slot.row)]++ == 0) touched.push_back(chunk_of(slot.row));
  });
  std::ranges::sort(touched);
  if (upwards) std::ranges::reverse(touched);
  auto end = static_cast<int32_t>(order_.size());
  for (const int32_t chunk : touched) end += std::exchange(counts[chunk], end);
  order_.resize(end);
  for_each_slot([&](const Slot& slot) { order_[counts[chunk_of(slot.row)]++] = slot; });
  for (const int32_t chunk : touched) counts[chunk] = 0;
}

/// `capacity` is in slots, for a pair if there are pairs.
RegionCut::Cut RegionCut::cut(int capacity, int most_chunks) const {
  Cut result{{},
             {.shape = shape_,
              .ctas = ctas_,
              .slots = static_cast<int64_t>(order_.size()),
              .used_features = grid_.used_features}};
  RegionCost& cost = result.cost;
  std::vector<int32_t> x_user(x_chunks_, -1);
  std::vector<int32_t> dy_user(dy_chunks_, -1);
  for (int32_t first = 0; first < cost.slots; cost.regions++) {
    const int share = (capacity + ctas_ - 1 - cost.regions % ctas_) / ctas_;
    const auto last = static_cast<int32_t>(std::min<int64_t>(int64_t{first} + share, cost.slots));
    int chunks = 0;
    int32_t end = first;
    for (; end < last; end++) {
      const int32_t x_before = std::exchange(x_user[chunk_of(order_[end].row)], cost.regions);
      const int32_t dy_before = std::exchange(dy_user[chunk_of(order_[end].col)], cost.regions);
      const int added = static_cast<int>(x_before != cost.regions) + static_cast<int>(dy_before != cost.regions);
      if (chunks + added > most_chunks) break;
      chunks += added;
    }
    cost.most_slots = std::max(cost.most_slots, end - first);
    cost.most_chunks = std::max(cost.most_chunks, chunks);
    cost.chunks += chunks;
    result.ends.push_back(end);
    first = end;
  }
  cost.regions = round_up(cost.regions, ctas_);
  result.ends.resize(cost.regions, static_cast<int32_t>(cost.slots));
  return result;
}

std::span<const RegionCut::Slot> RegionCut::region(int32_t index) const {
  return std::span(order_).first(cut_.ends[index]).subspan(index == 0 ? 0 : cut_.ends[index - 1]);
}

/// `places` is -1 before and after.
void RegionCut::find_chunks(std::span<const Slot> slots, std::vector<int32_t>& places,
                            std::vector<int32_t>& chunks) const {
  chunks.clear();
  for (const Slot& slot : slots) {
    for (const int32_t chunk : {chunk_of(slot.row), x_chunks_ + chunk_of(slot.col)}) {
      if (std::exchange(places[chunk], 0) < 0) chunks.push_back(chunk);
    }
  }
  for (const int32_t chunk : chunks) places[chunk] = -1;
  std::ranges::sort(chunks);
}

void RegionCut::write_slots(std::span<const Slot> slots, const RegionHead& head, const std::vector<int32_t>& places,
                            RegionTables& tables) const {
  const size_t pieces = static_cast<size_t>(grid_.pieces_per_side) * grid_.pieces_per_side;
  const auto position = [&](int32_t first_chunk, int32_t index) {
    return (places[first_chunk + chunk_of(index)] << chunk_shift_) + (index & ((1 << chunk_shift_) - 1));
  };
  // Neighbouring slots should share an operand. 64-slots share x, so that two can be one wider wgmma; smaller ones
  // share dy, which then stays in registers.
  const auto key = [&](const Slot& slot) {
    return shape_.slot == 64 ? position(0, slot.row) : position(x_chunks_, slot.col);
  };
  std::array<int32_t, kRegionFeatures / 16 + 1> starts{};
  for (const Slot& slot : slots) starts[key(slot) + 1]++;
  std::partial_sum(starts.begin(), starts.begin() + (cut_.cost.most_chunks << chunk_shift_), starts.begin());
  for (const Slot& slot : slots) {
    const size_t place = head.first_slot + starts[key(slot)]++;
    tables.slots[place] = {static_cast<uint16_t>(position(0, slot.row) * shape_.slot),
                           static_cast<uint16_t>(position(x_chunks_, slot.col) * shape_.slot), slot.row * shape_.slot,
                           slot.col * shape_.slot};
    for (size_t i = 0; i < pieces; i++) tables.blocks[place * pieces + i] = grid_.blocks[slot.number * pieces + i];
  }
}

/// The first region of each cluster. Each wave of them streams its chunks from memory, so when x is much the wider
/// operand, the waves take it in tiers and do not all run down the whole of it.
std::vector<int32_t> RegionCut::launch_order(int multiprocessors) const {
  std::vector<int32_t> firsts;
  for (int32_t first = 0; first < cut_.cost.regions; first += ctas_) firsts.push_back(first);
  const size_t wave = std::max(multiprocessors / ctas_, 1);
  const auto waves = static_cast<double>(ceil_div(firsts.size(), wave));
  const double tiers = std::clamp(std::round(std::sqrt(waves * x_chunks_ / dy_chunks_)), 1.0, waves);
  if (tiers == 1) return firsts;
  std::ranges::sort(firsts, {}, [&](int32_t first) { return std::pair(region(first).back().row, first); });
  const size_t tier = wave * static_cast<size_t>(std::round(waves / tiers));
  for (size_t start = 0; start < firsts.size(); start += tier) {
    std::ranges::sort(std::span(firsts).subspan(start, std::min(tier, firsts.size() - start)));
  }
  return firsts;
}

RegionTables RegionCut::write_tables(int multiprocessors) const {
  RegionTables tables;
  tables.slots.resize(order_.size());
  tables.blocks.resize(order_.size() * grid_.pieces_per_side * grid_.pieces_per_side);
  std::vector<int32_t> places(x_chunks_ + dy_chunks_, -1);
  std::array<std::vector<int32_t>, 2> needed;
  std::vector<int32_t> chunks;
  tables.chunks.resize(static_cast<size_t>(cut_.cost.regions) * cut_.cost.most_chunks);
  for (const int32_t first : launch_order(multiprocessors)) {
    for (int rank = 0; rank < ctas_; rank++) find_chunks(region(first + rank), places, needed[rank]);
    for (int rank = 0; rank < ctas_; rank++) {
      chunks.clear();
      std::ranges::set_intersection(needed[0], needed[1], std::back_inserter(chunks));
      const auto shared = static_cast<int32_t>(chunks.size());
      std::ranges::set_difference(needed[rank], needed[1 - rank], std::back_inserter(chunks));
      const std::span<const Slot> slots = region(first + rank);
      const auto count = static_cast<int32_t>(slots.size());
      RegionChunk* entries = &tables.chunks[tables.heads.size() * cut_.cost.most_chunks];
      tables.heads.push_back({cut_.ends[first + rank] - count, count});
      for (int32_t place = 0; const int32_t chunk : chunks) {
        // Each loading warp takes every fourth place, and should send as many as it receives.
        const Route of_pair = (place + place / 4 + rank) % 2 == 0 ? Route::kToBoth : Route::kFromPeer;
        const bool of_dy = chunk >= x_chunks_;
        entries[place] = RegionChunk::make((of_dy ? chunk - x_chunks_ : chunk) * shape_.chunk, of_dy,
                                           place < shared ? of_pair : Route::kOwn);
        places[chunk] = place++;
      }
      write_slots(slots, tables.heads.back(), places, tables);
      for (const int32_t chunk : chunks) places[chunk] = -1;
    }
  }
  return tables;
}

}  // namespace bsgemm::schedule
