#include "cuda/kernels/sddmm/schedule/tile_order.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "cuda/schedule/popcount.h"

namespace bsgemm::schedule {
namespace {

constexpr int kPositions = kGroupFeatures / 16;

/// A set of positions of x.
struct Rows {
  static_assert(kPositions <= 128);
  std::array<uint64_t, 2> words{};

  [[nodiscard]] bool empty() const { return (words[0] | words[1]) == 0; }
  [[nodiscard]] BSGEMM_COUNTS_BITS int size() const {
    return __builtin_popcountll(words[0]) + __builtin_popcountll(words[1]);
  }
  [[nodiscard]] int first() const {
    return words[0] != 0 ? std::countr_zero(words[0]) : 64 + std::countr_zero(words[1]);
  }
  void flip(int row) { words[row / 64] ^= uint64_t{1} << (row % 64); }
  Rows operator&(const Rows& other) const { return {{words[0] & other.words[0], words[1] & other.words[1]}}; }
};

/// The tiles that have no place yet, by column.
class TilePool {
 public:
  // NOLINTNEXTLINE(*-member-init): `numbers_` is long, and is read only where there is a tile.
  explicit TilePool(std::span<const StagePosition> tiles) {
    for (uint8_t number = 0; const StagePosition tile : tiles) {
      numbers_[tile.dy][tile.x] = number++;
      columns_[tile.dy].flip(tile.x);
      if (++row_sizes_[tile.x] == 2) plural_rows_.flip(tile.x);
      pairs_ += 1 - row_sizes_[tile.x] % 2;
      first_ = std::min<int>(first_, tile.dy);
      end_ = std::max(end_, tile.dy + 1);
    }
    first_plural_ = first_;
  }

  /// How many twos of one row the tiles made at the start. Any choice of them leaves that many.
  [[nodiscard]] int pairs() const { return pairs_; }

  /// Fills `places` with such twos, and changes the column of as few as it easily can.
  BSGEMM_COUNTS_BITS void take_pairs(std::span<uint8_t> places) {
    std::array<int, 2> columns{first_plural_, first_plural_};
    for (size_t place = 0; place < places.size(); place += 2) {
      if (place == 0 || (columns_[columns[0]] & columns_[columns[1]]).empty()) {
        const int kept = plural(columns[1]).size() > plural(columns[0]).size() ? 1 : 0;
        if (plural(columns[kept]).empty()) {
          while (plural(first_plural_).empty()) first_plural_++;
          columns[kept] = first_plural_;
        }
        columns[1 - kept] = closest(columns[kept], static_cast<int>(places.size() - place) / 2);
      }
      const int row = (columns_[columns[0]] & columns_[columns[1]]).first();
      for (const int half : {0, 1}) places[place + half] = take(row, columns[half]);
    }
  }

  /// A tile of this column if it has one left.
  uint8_t take_any(int column) {
    if (columns_[column].empty()) {
      while (columns_[first_].empty()) first_++;
      column = first_;
    }
    return take(columns_[column].first(), column);
  }

 private:
  [[nodiscard]] Rows plural(int column) const { return columns_[column] & plural_rows_; }

  /// The other column that shares the most rows with this one, or the first that shares `enough`.
  [[nodiscard]] BSGEMM_COUNTS_BITS int closest(int column, int enough) const {
    const Rows own = plural(column);
    enough = std::min(enough, own.size());
    int best = column, most = 0;
    for (int other = first_plural_; other < end_ && most < enough; other++) {
      const int shared = other == column ? 0 : (own & columns_[other]).size();
      best = shared > most ? other : best;
      most = std::max(most, shared);
    }
    return best;
  }

  uint8_t take(int row, int column) {
    columns_[column].flip(row);
    if (--row_sizes_[row] == 1) plural_rows_.flip(row);
    return numbers_[column][row];
  }

  std::array<std::array<uint8_t, kPositions>, kPositions> numbers_;
  std::array<Rows, kPositions> columns_{};
  std::array<uint8_t, kPositions> row_sizes_{};
  Rows plural_rows_;  ///< Those with two tiles or more.
  int pairs_ = 0;
  int first_ = kPositions, first_plural_ = 0, end_ = 0;  ///< No column outside has a tile, or one in those rows.
};

TileOrder order_by_column(std::span<const StagePosition> tiles) {
  std::array<uint8_t, kPositions + 1> starts{};
  for (const StagePosition tile : tiles) starts[tile.dy + 1]++;
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  TileOrder order{};
  for (uint8_t number = 0; const StagePosition tile : tiles) order[starts[tile.dy]++] = number++;
  return order;
}

}  // namespace

TileOrder order_in_group(std::span<const StagePosition> tiles, const SddmmShape& shape) {
  if (shape.for_sm80 || tiles.empty()) return order_by_column(tiles);
  const GroupHead group{0, static_cast<int32_t>(tiles.size())};
  const int owners = shape.owners();
  TilePool pool(tiles);
  // The pairs are shared out evenly, since the slowest owner sets the pace.
  std::array<int, kSddmmWarps> paired{};
  for (int place = 0, left = pool.pairs(); left > 0 && place < group.share(0, owners).tiles; place += 2) {
    for (int owner = 0; owner < owners && left > 0 && place + 2 <= group.share(owner, owners).tiles; owner++, left--) {
      paired[owner] += 2;
    }
  }
  TileOrder order{};
  for (int owner = 0; owner < owners; owner++) {
    const std::span<uint8_t> places = std::span(order).subspan(group.share(owner, owners).first_tile, paired[owner]);
    if (!places.empty()) pool.take_pairs(places);
    // A wgmma reaches its second box by an offset that has no sign.
    for (size_t place = 0; shape.tile == 64 && place < places.size(); place += 2) {
      if (tiles[places[place]].dy > tiles[places[place + 1]].dy) std::swap(places[place], places[place + 1]);
    }
  }
  for (int owner = 0; owner < owners; owner++) {
    const GroupHead own = group.share(owner, owners);
    for (int place = paired[owner]; place < own.tiles; place++) {
      order[own.first_tile + place] = pool.take_any(place < 2 ? 0 : tiles[order[own.first_tile + place - 2]].dy);
    }
  }
  return order;
}

}  // namespace bsgemm::schedule
