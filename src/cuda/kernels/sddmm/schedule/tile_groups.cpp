#include "cuda/kernels/sddmm/schedule/tile_groups.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "cuda/kernels/sddmm/schedule/tile_order.h"
#include "cuda/schedule/grouping.h"

namespace bsgemm::schedule {
namespace {

/// The rows and columns of subblocks that are not empty.
class UsedLines {
 public:
  explicit UsedLines(const SubblockGrid& subblocks)
      : side_(subblocks.side), rows_(subblocks.crosses), cols_(subblocks.lines.count()) {
    for (const LineEntry& subblock : subblocks.lines.entries) rows_[subblock.cross] = 1;
    for (int32_t col = 0; col < subblocks.lines.count(); col++) cols_[col] = subblocks.lines[col].empty() ? 0 : 1;
  }

  [[nodiscard]] int64_t crossings() const { return std::ranges::count(rows_, 1) * std::ranges::count(cols_, 1); }
  [[nodiscard]] UsedFeatures features() const { return {features_in(64), features_in(std::max(32, side_))}; }

 private:
  /// Of x and dy, in whole runs of `width`.
  [[nodiscard]] int64_t features_in(int width) const {
    const auto run = static_cast<size_t>(width / side_);
    int64_t count = 0;
    for (const std::span<const uint8_t> used : {std::span(rows_), std::span(cols_)}) {
      for (size_t first = 0; first < used.size(); first += run) {
        count += std::ranges::max(used.subspan(first, std::min(run, used.size() - first)));
      }
    }
    return count * width;
  }

  int side_;
  std::vector<uint8_t> rows_, cols_;
};

/// The chunks that a group loads, on average, from a band of dy chunks whose tiles lie in `x_chunks` chunks of x.
double chunks_per_group(int width, int x_chunks, int64_t tiles, int tiles_per_crossing, int capacity,
                        double band_share) {
  constexpr double kCutChunk = 0.6;  // A cut in the middle of a chunk of x has both groups load it.
  const int across = width * tiles_per_crossing;
  const bool cuts_cleanly = tiles == int64_t{across} * x_chunks && capacity % across == 0;
  return band_share * width + capacity * static_cast<double>(x_chunks) / static_cast<double>(tiles) +
         (cuts_cleanly ? 0 : kCutChunk);
}

}  // namespace

bool fits_sddmm_tables(const Pattern& pattern) {
  const Geometry& geometry = pattern.geometry();
  const int64_t elements = int64_t{pattern.blocks()} * geometry.block_rows * geometry.block_cols;
  return elements < int64_t{1} << 35 && std::max(geometry.rows, geometry.cols) <= int64_t{1} << 30;
}

std::vector<SddmmVariant> variants_worth_cutting(std::span<const SddmmVariant> variants, const SubblockGrid& subblocks,
                                                 std::string_view hinted) {
  // The density is taken over the rows and columns that are in use, since pruning empties many.
  const UsedLines used(subblocks);
  const double density = static_cast<double>(subblocks.lines.entries.size()) / static_cast<double>(used.crossings());
  const int largest = variants.back().shape.tile, widest = variants.front().shape.chunk;
  const auto is_promising = [&](const SddmmShape& shape) {
    if (shape.tile > subblocks.side) return density > 0.3 && shape.chunk == widest;
    if (shape.chunk < widest) return density < (subblocks.side == 16 ? 0.05 : 0.3) || used.features().favour_halves();
    return shape.tile == largest || density < 0.9;
  };
  std::vector<SddmmVariant> promising;
  for (const SddmmVariant& variant : variants) {
    if (variant.shape.tile != subblocks.side && variant.shape.tile != largest) continue;
    if (variant.name == hinted) return {variant};
    if (is_promising(variant.shape)) promising.push_back(variant);
  }
  return promising;
}

TileGrid cover_with_tiles(const SubblockGrid& subblocks, int side) {
  const int per_side = side / subblocks.side;
  // Not in the braces below: GCC 12 destroys a nested aggregate twice if a later initialiser throws.
  const UsedFeatures used_features = UsedLines(subblocks).features();
  TileGrid grid{{side, ceil_div(subblocks.crosses, per_side), {{0}, {}}}, per_side, {}, used_features};
  std::vector<LineEntry>& tiles = grid.tiles.lines.entries;
  if (per_side == 1) {
    grid.tiles.lines = subblocks.lines;
    return grid;
  }
  std::vector<LineEntry> latest(grid.tiles.crosses, {-1, 0});  // The last column to reach each row, and its tile.
  const int shift = std::countr_zero(static_cast<unsigned>(per_side));
  for (int32_t col = 0; col < ceil_div(subblocks.lines.count(), per_side); col++) {
    for (int32_t line = col * per_side; line < std::min((col + 1) * per_side, subblocks.lines.count()); line++) {
      for (const LineEntry& subblock : subblocks.lines[line]) {
        const int32_t row = subblock.cross >> shift;
        if (latest[row].cross != col) {
          latest[row] = {col, static_cast<int32_t>(tiles.size())};
          tiles.push_back({row, latest[row].block});
          grid.blocks.resize(tiles.size() << 2 * shift, -1);
        }
        const size_t subblock_row =
            static_cast<size_t>(latest[row].block) * per_side + (subblock.cross - row * per_side);
        grid.blocks[subblock_row * per_side + (line - col * per_side)] = subblock.block;
      }
    }
    std::ranges::sort(tiles.begin() + grid.tiles.lines.offsets.back(), tiles.end(), {}, &LineEntry::cross);
    grid.tiles.lines.offsets.push_back(static_cast<int32_t>(tiles.size()));
  }
  return grid;
}

std::vector<GroupCount> group_counts(const TileGrid& grid, const SddmmShape& shape, const GpuSpec& gpu) {
  const int multiprocessors = gpu.multiprocessors;
  const auto tiles = static_cast<int64_t>(grid.tiles.lines.entries.size());
  const int64_t fewest = ceil_div(tiles, shape.most_tiles());
  // L2 merges the requests of groups that run in step, which can save as much as pairs do, with no waiting. They soon
  // fall out of step if there are several waves of them, or if their tiles are large and unevenly spread.
  const bool is_nearly_full = static_cast<double>(tiles) > 0.9 * grid.tiles.lines.count() * grid.tiles.crosses;
  const bool may_pair = !shape.for_sm80 && multiprocessors > 1 && 2 * tiles > multiprocessors;
  const bool is_uneven = shape.tile == 64 && 10 * tiles < 7 * UsedLines(grid.tiles).crossings();
  const bool must_pair = may_pair && (fewest > multiprocessors || is_uneven);
  std::vector<GroupCount> counts;
  if (must_pair || (may_pair && !is_nearly_full))
    counts.push_back({static_cast<int32_t>(round_up(fewest, multiprocessors / 2 * 2)), 2});
  if (!must_pair) counts.push_back({static_cast<int32_t>(round_up(fewest, multiprocessors)), 1});
  const int64_t most_splits = multiprocessors / fewest;
  for (const int splits : {2, 3, 4, 6, 8, 12, 16, 32, 64}) {
    if (splits < most_splits && multiprocessors / splits < tiles) counts.push_back({multiprocessors / splits, 1});
  }
  if (most_splits > 1) counts.push_back({static_cast<int32_t>(multiprocessors / most_splits), 1});
  return counts;
}

GroupCut::GroupCut(const TileGrid& grid, const SddmmShape& shape, GroupCount count, const GpuSpec& gpu)
    : grid_(grid),
      shape_(shape),
      band_share_(count.ctas > 1 ? gpu.pair_share / 2 : 0.7),
      ctas_(count.ctas),
      chunk_shift_(std::countr_zero(static_cast<unsigned>(shape.chunk / shape.tile))),
      x_chunks_(chunk_of(grid.tiles.crosses) + 1),
      dy_chunks_(chunk_of(grid.tiles.lines.count()) + 1) {
  const auto tiles = static_cast<int64_t>(grid.tiles.lines.entries.size());
  const int most_tiles = ctas_ * shape.most_tiles();
  auto capacity = static_cast<int>(std::clamp<int64_t>(ceil_div(tiles, count.groups / ctas_), ctas_, most_tiles));
  // The busiest warps set the pace, so the others may as well have as many tiles.
  if (shape.tile == 16 && capacity > ctas_ * 64) capacity = round_up(capacity, ctas_ * 8);
  order_tiles(ceil_div(capacity, ctas_));
  const int most_chunks = shape.most_chunks();
  cut_ = cut(capacity, most_chunks);
  // Groups that ran out of room for chunks leave more for the rest to hold.
  while (cut_.cost.groups > count.groups && capacity < most_tiles) {
    capacity = std::min(capacity + 1 + capacity / 16, most_tiles);
    cut_ = cut(capacity, most_chunks);
  }
  // The widest group sets the size of every stage, so a few wide ones are worth cutting short.
  for (const int limit : {most_chunks / 4, most_chunks / 2}) {
    if (cut_.cost.most_chunks <= limit || cut_.cost.chunks > int64_t{limit} * cut_.cost.groups) continue;
    Cut narrower = cut(capacity, limit);
    if (narrower.cost.groups <= std::max(count.groups, cut_.cost.groups)) cut_ = std::move(narrower);
  }
}

/// Gathers chunks of dy with similar patterns into bands, each as wide as serves groups of this capacity best, and
/// runs down one band and up the next.
void GroupCut::order_tiles(int capacity) {
  const Lines& columns = grid_.tiles.lines;
  Footprints footprints(dy_chunks_, x_chunks_);
  std::vector<int64_t> tiles(dy_chunks_);
  for (int32_t col = 0; col < columns.count(); col++) {
    tiles[chunk_of(col)] += static_cast<int64_t>(columns[col].size());
    for (const LineEntry& tile : columns[col]) footprints.add(chunk_of(col), chunk_of(tile.cross));
  }

  order_.reserve(columns.entries.size());
  std::vector<int32_t> counts(x_chunks_);
  std::vector<int32_t> band;
  IndexSet seen(x_chunks_);
  const size_t widest = shape_.most_chunks() / 2;
  auto unplaced = static_cast<size_t>(std::ranges::count_if(tiles, [](int64_t count) { return count > 0; }));
  Grouper grouper(footprints);
  for (bool upwards = false; unplaced > 0; upwards = !upwards) {
    band.clear();
    grouper.start_group();
    size_t width = 0;
    double best = std::numeric_limits<double>::infinity();
    for (int64_t held = 0; band.size() < std::min({width + 2, widest, unplaced});) {
      band.push_back(grouper.grow());
      held += tiles[band.back()];
      const double chunks = chunks_per_group(static_cast<int>(band.size()), grouper.united_size(), held,
                                             1 << 2 * chunk_shift_, capacity, band_share_);
      if (chunks < best) {
        best = chunks;
        width = band.size();
      }
    }
    // A narrow last band would make tall groups, so the last few bands share what is left evenly.
    const size_t bands = (unplaced + width / 2) / width;
    if (width > 4 && bands <= width / 2) width = std::min((unplaced + bands / 2) / bands, widest);
    while (band.size() < width) band.push_back(grouper.grow());
    grouper.give_back(band.size() - width);
    band.resize(width);
    unplaced -= width;
    std::ranges::sort(band);
    append_band(band, upwards, seen, counts);
  }
}

/// A counting sort of the band's tiles by their chunk of x. `counts` is zero before and after.
void GroupCut::append_band(const std::vector<int32_t>& dy_chunks, bool upwards, IndexSet& seen,
                           std::vector<int32_t>& counts) {
  const Lines& columns = grid_.tiles.lines;
  const auto for_each_tile = [&](auto&& visit) {
    for (const int32_t chunk : dy_chunks) {
      for (int32_t col = chunk << chunk_shift_; col < std::min((chunk + 1) << chunk_shift_, columns.count()); col++) {
        for (const LineEntry& tile : columns[col]) visit(Tile{tile.cross, col, tile.block});
      }
    }
  };
  for_each_tile([&](const Tile& tile) {
    counts[chunk_of(tile.row)]++;
    seen.add(chunk_of(tile.row));
  });
  std::vector<int32_t> touched;
  seen.move_to(touched);
  if (upwards) std::ranges::reverse(touched);
  auto end = static_cast<int32_t>(order_.size());
  for (const int32_t chunk : touched) end += std::exchange(counts[chunk], end);
  order_.resize(end);
  for_each_tile([&](const Tile& tile) { order_[counts[chunk_of(tile.row)]++] = tile; });
  for (const int32_t chunk : touched) counts[chunk] = 0;
}

/// `capacity` is in tiles, for a pair if there are pairs.
GroupCut::Cut GroupCut::cut(int capacity, int most_chunks) const {
  Cut result{{},
             {.shape = shape_,
              .ctas = ctas_,
              .tiles = static_cast<int64_t>(order_.size()),
              .used_features = grid_.used_features}};
  SddmmCost& cost = result.cost;
  std::vector<int32_t> x_user(x_chunks_, -1);
  std::vector<int32_t> dy_user(dy_chunks_, -1);
  for (int32_t first = 0; first < cost.tiles; cost.groups++) {
    const int share = (capacity + ctas_ - 1 - cost.groups % ctas_) / ctas_;
    const auto last = static_cast<int32_t>(std::min<int64_t>(int64_t{first} + share, cost.tiles));
    int chunks = 0;
    int32_t end = first;
    for (; end < last; end++) {
      const int32_t x_before = std::exchange(x_user[chunk_of(order_[end].row)], cost.groups);
      const int32_t dy_before = std::exchange(dy_user[chunk_of(order_[end].col)], cost.groups);
      const int added = static_cast<int>(x_before != cost.groups) + static_cast<int>(dy_before != cost.groups);
      if (chunks + added > most_chunks) break;
      chunks += added;
    }
    cost.most_tiles = std::max(cost.most_tiles, end - first);
    cost.most_chunks = std::max(cost.most_chunks, chunks);
    cost.chunks += chunks;
    result.ends.push_back(end);
    first = end;
  }
  cost.groups = round_up(cost.groups, ctas_);
  result.ends.resize(cost.groups, static_cast<int32_t>(cost.tiles));
  return result;
}

std::span<const GroupCut::Tile> GroupCut::group(int32_t index) const {
  return std::span(order_).first(cut_.ends[index]).subspan(index == 0 ? 0 : cut_.ends[index - 1]);
}

void GroupCut::find_chunks(std::span<const Tile> tiles, IndexSet& seen, std::vector<int32_t>& chunks) const {
  for (const Tile& tile : tiles) {
    seen.add(chunk_of(tile.row));
    seen.add(x_chunks_ + chunk_of(tile.col));
  }
  seen.move_to(chunks);
}

void GroupCut::write_tiles(std::span<const Tile> tiles, const GroupHead& head, const std::vector<int32_t>& places,
                           SddmmTables& tables) const {
  const size_t subblocks = static_cast<size_t>(grid_.subblocks_per_side) * grid_.subblocks_per_side;
  const auto position = [&](int32_t first_chunk, int32_t index) {
    return (places[first_chunk + chunk_of(index)] << chunk_shift_) + (index & ((1 << chunk_shift_) - 1));
  };
  std::array<StagePosition, kMostGroupTiles> positions{};
  for (size_t i = 0; const Tile& tile : tiles) {
    positions[i++] = {static_cast<uint8_t>(position(0, tile.row)), static_cast<uint8_t>(position(x_chunks_, tile.col))};
  }
  const TileOrder order = order_in_group(std::span(positions).first(tiles.size()), shape_);
  for (size_t i = 0; i < tiles.size(); i++) {
    const Tile& tile = tiles[order[i]];
    const StagePosition at = positions[order[i]];
    const size_t place = head.first_tile + i;
    tables.tiles[place] = {static_cast<uint16_t>(at.x * shape_.tile), static_cast<uint16_t>(at.dy * shape_.tile),
                           tile.row * shape_.tile, tile.col * shape_.tile};
    if (subblocks == 1) {
      tables.blocks[place] = tile.number;
    } else {
      std::copy_n(&grid_.blocks[tile.number * subblocks], subblocks, &tables.blocks[place * subblocks]);
    }
  }
}

/// The first group of each cluster. Each wave of them streams its chunks from memory, so when x is much the wider
/// operand, the waves take it in tiers and do not all run down the whole of it.
std::vector<int32_t> GroupCut::launch_order(int multiprocessors) const {
  std::vector<int32_t> firsts;
  for (int32_t first = 0; first < cut_.cost.groups; first += ctas_) firsts.push_back(first);
  const size_t wave = std::max(multiprocessors / ctas_, 1);
  const auto waves = static_cast<double>(ceil_div(firsts.size(), wave));
  const double tiers = std::clamp(std::round(std::sqrt(waves * x_chunks_ / dy_chunks_)), 1.0, waves);
  if (tiers == 1) return firsts;
  // A counting sort, by the row of each cluster's first group's last tile.
  const auto row_of = [&](int32_t first) { return group(first).back().row; };
  std::vector<int32_t> starts(grid_.tiles.crosses + 1);
  for (const int32_t first : firsts) starts[row_of(first) + 1]++;
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (int32_t first = 0; first < cut_.cost.groups; first += ctas_) firsts[starts[row_of(first)]++] = first;
  const size_t tier = wave * static_cast<size_t>(std::round(waves / tiers));
  for (size_t start = 0; start < firsts.size(); start += tier) {
    std::ranges::sort(std::span(firsts).subspan(start, std::min(tier, firsts.size() - start)));
  }
  return firsts;
}

SddmmTables GroupCut::write_tables(int multiprocessors) const {
  SddmmTables tables;
  tables.tiles.resize(order_.size());
  tables.blocks.resize(order_.size() * grid_.subblocks_per_side * grid_.subblocks_per_side);
  tables.chunks.resize(static_cast<size_t>(cut_.cost.groups) * cut_.cost.most_chunks);
  tables.heads.reserve(cut_.cost.groups);
  IndexSet seen(x_chunks_ + dy_chunks_);
  std::vector<int32_t> places(x_chunks_ + dy_chunks_), users(places.size());
  std::array<std::vector<int32_t>, 2> needed;
  for (const int32_t first : launch_order(multiprocessors)) {
    int32_t shared = 0;
    for (int rank = 0; rank < ctas_; rank++) {
      find_chunks(group(first + rank), seen, needed[rank]);
      for (const int32_t chunk : needed[rank]) shared += users[chunk]++;
    }
    for (int rank = 0; rank < ctas_; rank++) {
      const std::span<const Tile> tiles = group(first + rank);
      const auto count = static_cast<int32_t>(tiles.size());
      SddmmChunk* entries = &tables.chunks[tables.heads.size() * cut_.cost.most_chunks];
      tables.heads.push_back({cut_.ends[first + rank] - count, count});
      std::array<uint32_t, 2> next_places{static_cast<uint32_t>(shared), 0};  // Of its own chunks, and shared ones.
      for (const int32_t chunk : needed[rank]) {
        const uint32_t is_shared = users[chunk] - 1, place = next_places[is_shared]++;
        // Each producer warp takes every fourth place, and should send as many as it receives.
        const LoadMode of_pair = (place + place / 4 + rank) % 2 == 0 ? LoadMode::kMulticast : LoadMode::kFromPeer;
        const bool of_dy = chunk >= x_chunks_;
        entries[place] = SddmmChunk::make((of_dy ? chunk - x_chunks_ : chunk) * shape_.chunk, of_dy,
                                          is_shared != 0 ? of_pair : LoadMode::kOwn);
        places[chunk] = static_cast<int32_t>(place);
      }
      write_tiles(tiles, tables.heads.back(), places, tables);
    }
    for (const std::vector<int32_t>& chunks : needed) {
      for (const int32_t chunk : chunks) users[chunk] = 0;
    }
  }
  return tables;
}

}  // namespace bsgemm::schedule
