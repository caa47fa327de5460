#include "cuda/kernels/sddmm/schedule/tile_order.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "cuda/schedule/popcount.h"

namespace bsgemm::schedule {
namespace {

/// A set of positions of x.
template <size_t kWords>
struct RowSet {
  static_assert(kWords <= 2);
  std::array<uint64_t, kWords> words{};

  [[nodiscard]] bool empty() const { return (words.front() | words.back()) == 0; }
  [[nodiscard]] BSGEMM_COUNTS_BITS int size() const {
    return __builtin_popcountll(words.front()) + (kWords > 1 ? __builtin_popcountll(words.back()) : 0);
  }
  [[nodiscard]] int first() const {
    const size_t word = kWords > 1 && words.front() == 0 ? 1 : 0;
    return static_cast<int>(64 * word) + std::countr_zero(words[word]);
  }
  void flip_if(bool wanted, unsigned row) { words[kWords > 1 ? row / 64 : 0] ^= uint64_t{wanted} << row % 64; }
  RowSet operator&(RowSet other) const {
    for (size_t word = 0; word < kWords; word++) other.words[word] &= words[word];
    return other;
  }
};

/// The tiles that have no place yet, by column.
template <int kPositions>
class TilePool {
 public:
  // NOLINTNEXTLINE(*-member-init): `numbers_` is long, and is read only where there is a tile.
  explicit TilePool(std::span<const StagePosition> tiles) {
    for (uint8_t number = 0; const StagePosition tile : tiles) {
      numbers_[tile.dy][tile.x] = number++;
      columns_[tile.dy].flip_if(true, tile.x);
      plural_rows_.flip_if(++row_sizes_[tile.x] == 2, tile.x);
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
  using Rows = RowSet<ceil_div(kPositions, 64)>;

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
    columns_[column].flip_if(true, row);
    plural_rows_.flip_if(--row_sizes_[row] == 1, row);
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
  std::array<uint8_t, kGroupFeatures / 16 + 1> starts{};
  for (const StagePosition tile : tiles) starts[tile.dy + 1]++;
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  TileOrder order{};
  for (uint8_t number = 0; const StagePosition tile : tiles) order[starts[tile.dy]++] = number++;
  return order;
}

template <int kTile>
TileOrder order_in_twos(std::span<const StagePosition> tiles, int owners) {
  const GroupHead group{0, static_cast<int32_t>(tiles.size())};
  TilePool<kGroupFeatures / kTile> pool(tiles);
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
    for (size_t place = 0; kTile == 64 && place < places.size(); place += 2) {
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

}  // namespace

TileOrder order_in_group(std::span<const StagePosition> tiles, const SddmmShape& shape) {
  if (shape.for_sm80 || tiles.empty()) return order_by_column(tiles);
  if (shape.tile == 16) return order_in_twos<16>(tiles, shape.owners());
  return shape.tile == 32 ? order_in_twos<32>(tiles, shape.owners()) : order_in_twos<64>(tiles, shape.owners());
}

}  // namespace bsgemm::schedule
