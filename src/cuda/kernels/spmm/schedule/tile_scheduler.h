// Which persistent worker, a CTA or a pair of them, takes which output tile of the SpMM kernel, and when.
#pragma once

#include <cstdint>
#include <span>

#include "core/portable.h"
#include "cuda/schedule/fast_divmod.h"

namespace bsgemm::schedule {

struct WorkTile {
  int32_t col_tile;  ///< Negative once the worker has finished.
  int32_t row_tile;  ///< Counted through the whole batch.
};

/// A launch's tiles, fewer than 2^30.
struct LaunchTiles {
  std::span<const double> col_tile_clocks;  ///< For one tile of each column tile, the heaviest first.
  int32_t row_tiles = 0;
  int32_t workers = 0;  ///< At most one for each tile.
  int32_t band = 0;     ///< The row tiles whose activations should be in L2 together.
  /// Whether workers are single CTAs. Neighbours should then share a column tile, as L2 merges their loads of W.
  bool neighbours_share = false;
  double least_gain = 1;  ///< How much sooner a table of all tiles must finish than the formula, to be used.
};

/// Small enough to travel with a launch. Tiles are dealt by a formula, and where their costs are too uneven for that,
/// the last rounds or all of them by a table. A shared counter would need no estimates, but it would need a workspace,
/// zeroed for every call; and leaving tiles to further CTAs costs 3 µs for each round of them.
class TileScheduler {
 public:
  TileScheduler() = default;
  /// Takes up to some tens of microseconds, and allocates nothing.
  explicit TileScheduler(const LaunchTiles& tiles);

  [[nodiscard]] BSGEMM_PORTABLE uint32_t workers() const { return workers_; }

  [[nodiscard]] BSGEMM_PORTABLE WorkTile tile(uint32_t worker, uint32_t round) const {
    return round < formula_rounds_ ? from_formula(worker, round) : from_table(worker, round - formula_rounds_);
  }

 private:
  static constexpr int kMostListed = 768;
  static constexpr int kMostGangs = 160;
  static constexpr uint32_t kEndless = ~0U;

  /// Tiles are numbered band by band, and in a band from the heaviest column tile to the lightest.
  [[nodiscard]] BSGEMM_PORTABLE WorkTile numbered(uint32_t number) const {
    if (number >= tiles_) return {-1, 0};
    const uint32_t band = band_tiles_.divide(number);
    const uint32_t place = band_tiles_.remainder(number);
    const FastDivmod height = band < full_bands_ ? band_ : last_band_;
    return {static_cast<int32_t>(height.divide(place)),
            static_cast<int32_t>(band * band_.value() + height.remainder(place))};
  }

  /// Every other round is dealt backwards, but not the last: the last workers start late, on the multiprocessors that
  /// were slowest, and should be spared it.
  [[nodiscard]] BSGEMM_PORTABLE WorkTile from_formula(uint32_t worker, uint32_t round) const {
    return numbered(round * workers_ + (round % 2 == forward_parity_ ? worker : workers_ - 1 - worker));
  }

  /// The table lists the work of *gangs*: one worker, or two neighbours that take neighbouring row tiles.
  [[nodiscard]] BSGEMM_PORTABLE WorkTile from_table(uint32_t worker, uint32_t round) const {
    const uint32_t gang = worker >> gang_shift_;
    const uint32_t place = list_starts_[gang] + round;
    if (place >= list_starts_[gang + 1]) return {-1, 0};
    return {static_cast<int32_t>(gang_rows_.divide(listed_[place])),
            static_cast<int32_t>(gang_rows_.remainder(listed_[place]) << gang_shift_ | (worker & gang_shift_))};
  }

  /// Of the worker's tiles in the formula's first `rounds`.
  [[nodiscard]] double formula_clocks(const LaunchTiles& tiles, uint32_t worker, uint32_t rounds) const;
  /// Lists the tiles that follow the formula's first `rounds`, if there is room and if the busiest gang then takes less
  /// than `most_clocks`. Returns its clocks if so, and otherwise infinity.
  double try_table(const LaunchTiles& tiles, uint32_t rounds, double most_clocks);
  void order_in_time(const LaunchTiles& tiles, std::span<const uint16_t> entries, std::span<const double> starts);

  uint32_t tiles_ = 0, workers_ = 1, full_bands_ = 0, forward_parity_ = 0;
  FastDivmod band_tiles_, band_, last_band_;

  uint32_t formula_rounds_ = kEndless;
  uint32_t gang_shift_ = 0;
  FastDivmod gang_rows_;
  uint16_t list_starts_[kMostGangs + 1] = {};
  uint16_t listed_[kMostListed] = {};  ///< column tile * gang_rows_ + row.
};

}  // namespace bsgemm::schedule
