#include "schedule/regions.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <iterator>
#include <limits>
#include <numeric>
#include <utility>

#include "schedule/adding.h"
#include "schedule/grouping.h"
#include "schedule/machine.h"

namespace bsgemm::schedule {
namespace {

constexpr int kMultiplyRows = 16;

/// What 16 rows of one slot cost: bound by shared memory for 16-slots, and by the tensor cores for the others.
double slot_clocks(int side) {
  if (side == 16) return 6.6;
  return side == 32 ? 16.2 : 37;
}

/// Regions of such a pattern run in step, and L2 then merges their requests. That saves more than pairs would.
bool is_nearly_full(const CellGrid& slots) {
  return static_cast<double>(slots.lines.entries.size()) > 0.9 * slots.lines.count() * slots.crosses;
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
  SlotGrid grid{{side, ceil_div(cells.crosses, per_side), {{0}, {}}}, per_side, {}};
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

int RegionCost::step_rows(int stages) const {
  const int fewest = shape.slot == 64 ? 2 * kMultiplyRows : kMultiplyRows;
  int rows = 64;
  while (rows > fewest && stages * stage_bytes(rows) > kRegionRingBytes) rows /= 2;
  return rows;
}

double RegionCost::clocks(int64_t rows, int64_t entries, int splits, int multiprocessors) const {
  constexpr double kItemClocks = 3100;        // Filling the pipeline,
  constexpr double kWriteClocks = 0.08;       // and writing each element of the result.
  constexpr double kSmallSlotClocks = 72;     // A warp's wait for its operands, for each 16 rows of small slots.
  constexpr double kReduceRoundClocks = 470;  // Each round of loads in the launch that adds the parts.
  constexpr double kIssueClocks = 300;        // A step's fixed cost to the loading warps,
  constexpr double kChunkIssueClocks = 6;     // and each chunk's.
  constexpr double kNarrowSlowdown = 1.5;     // L2 delivers half lines more slowly.
  const double multiplies = static_cast<double>(rows) / kMultiplyRows;
  const double chunk_bytes = 2.0 * kMultiplyRows * shape.chunk;
  const double issuing = (kIssueClocks + kChunkIssueClocks * most_chunks) * kMultiplyRows / step_rows(kRegionStages);
  const double loading = std::max(issuing, most_chunks * chunk_bytes / kMultiprocessorBytesPerClock);
  // 32-slots are bound by the busiest of the four tensor cores.
  const double summing = (shape.slot == 32 ? round_up(most_slots, 4) : most_slots) * slot_clocks(shape.slot) +
                         (shape.slot < 64 ? kSmallSlotClocks : 0);
  const double item = overlapped(summing, loading) * multiplies / splits + kItemClocks +
                      kWriteClocks * most_slots * shape.slot * shape.slot;
  const double busiest = item * static_cast<double>(ceil_div(entries * regions * splits, multiprocessors));
  const double loaded = static_cast<double>(chunks) - (1 - kPairShare / 2) * static_cast<double>(shared_chunks);
  const double streamed = static_cast<double>(entries) * loaded * multiplies * chunk_bytes;
  const double product = overlapped(busiest, streamed * (shape.chunk == 64 ? 1 : kNarrowSlowdown) / kL2BytesPerClock);
  if (splits == 1) return product;
  return product + kReduceRoundClocks * ceil_div(splits, kPartsAtOnce * adding_warps(splits)) +
         adding_clocks(static_cast<double>(entries * splits * partial_bytes()));
}

RegionCost::Split RegionCost::best_split(int64_t rows, int64_t entries, int64_t features, int multiprocessors) const {
  constexpr int kFewestRows = 64;
  const double affordable =
      2.0 * static_cast<double>(rows) * static_cast<double>(features) / static_cast<double>(partial_bytes());
  const int64_t useful = std::min(multiprocessors / (entries * regions), rows / kFewestRows);
  Split best{1, clocks(rows, entries, 1, multiprocessors)};
  for (auto parts = static_cast<int>(std::min(static_cast<double>(useful), affordable)); parts > 1; parts /= 2) {
    const double time = clocks(rows, entries, parts, multiprocessors);
    if (time < best.clocks) best = {parts, time};
  }
  return best;
}

RegionCut::RegionCut(const SlotGrid& grid, const RegionShape& shape, int32_t wanted)
    : grid_(grid),
      shape_(shape),
      ctas_(wanted % 2 == 0 && !is_nearly_full(grid.slots) ? 2 : 1),
      chunk_shift_(std::countr_zero(static_cast<unsigned>(shape.chunk / shape.slot))),
      x_chunks_(chunk_of(grid.slots.crosses) + 1),
      dy_chunks_(chunk_of(grid.slots.lines.count()) + 1) {
  const auto slots = static_cast<int64_t>(grid.slots.lines.entries.size());
  const int most_slots = ctas_ * shape.most_slots();
  auto capacity = static_cast<int>(std::clamp<int64_t>(ceil_div(slots, wanted / ctas_), ctas_, most_slots));
  // The busiest warps set the pace, so the others may as well have as many slots.
  if (shape.slot == 16 && capacity > ctas_ * 64) capacity = round_up(capacity, ctas_ * 8);
  order_slots(ceil_div(capacity, ctas_));
  const int most_chunks = kRegionFeatures / shape.chunk;
  cut_ = cut(capacity, most_chunks);
  // Regions that ran out of room for chunks leave more for the rest to hold.
  while (cut_.cost.regions > wanted && capacity < most_slots) {
    capacity = std::min(capacity + 1 + capacity / 16, most_slots);
    cut_ = cut(capacity, most_chunks);
  }
  // The widest region sets the size of every stage, so a few wide ones are worth cutting short.
  for (const int limit : {most_chunks / 4, most_chunks / 2}) {
    if (cut_.cost.most_chunks <= limit || cut_.cost.chunks > int64_t{limit} * cut_.cost.regions) continue;
    Cut narrower = cut(capacity, limit);
    if (narrower.cost.regions <= std::max(wanted, cut_.cost.regions)) cut_ = std::move(narrower);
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
  Cut result{{}, {.shape = shape_, .ctas = ctas_, .slots = static_cast<int64_t>(order_.size())}};
  RegionCost& cost = result.cost;
  std::vector<int32_t> x_user(x_chunks_, -1);
  std::vector<int32_t> dy_user(dy_chunks_, -1);
  for (int32_t first = 0; first < cost.slots; cost.regions++) {
    const int share = (capacity + ctas_ - 1 - cost.regions % ctas_) / ctas_;
    const auto last = static_cast<int32_t>(std::min<int64_t>(int64_t{first} + share, cost.slots));
    int chunks = 0;
    int shared = 0;
    int32_t end = first;
    for (; end < last; end++) {
      const int32_t x_before = std::exchange(x_user[chunk_of(order_[end].row)], cost.regions);
      const int32_t dy_before = std::exchange(dy_user[chunk_of(order_[end].col)], cost.regions);
      const int added = static_cast<int>(x_before != cost.regions) + static_cast<int>(dy_before != cost.regions);
      if (chunks + added > most_chunks) break;
      chunks += added;
      shared += static_cast<int>(x_before == cost.regions - 1) + static_cast<int>(dy_before == cost.regions - 1);
    }
    if (cost.regions % ctas_ == 1) cost.shared_chunks += int64_t{2} * shared;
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
  std::partial_sum(starts.begin(), starts.begin() + (head.chunks << chunk_shift_), starts.begin());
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
  tables.chunks.reserve(cut_.cost.chunks);
  for (const int32_t first : launch_order(multiprocessors)) {
    for (int rank = 0; rank < ctas_; rank++) find_chunks(region(first + rank), places, needed[rank]);
    for (int rank = 0; rank < ctas_; rank++) {
      chunks.clear();
      std::ranges::set_intersection(needed[0], needed[1], std::back_inserter(chunks));
      const auto shared = static_cast<int16_t>(chunks.size());
      std::ranges::set_difference(needed[rank], needed[1 - rank], std::back_inserter(chunks));
      const std::span<const Slot> slots = region(first + rank);
      const auto count = static_cast<int32_t>(slots.size());
      tables.heads.push_back({cut_.ends[first + rank] - count, count, static_cast<int32_t>(tables.chunks.size()),
                              static_cast<int16_t>(chunks.size()), shared});
      for (int32_t place = 0; const int32_t chunk : chunks) {
        places[chunk] = place++;
        const bool of_dy = chunk >= x_chunks_;
        tables.chunks.push_back(RegionChunk::make((of_dy ? chunk - x_chunks_ : chunk) * shape_.chunk, of_dy));
      }
      write_slots(slots, tables.heads.back(), places, tables);
      for (const int32_t chunk : chunks) places[chunk] = -1;
    }
  }
  return tables;
}

}  // namespace bsgemm::schedule
