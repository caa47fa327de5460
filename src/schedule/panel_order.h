// Which persistent worker, a CTA or a pair of them, takes which output tile of the panel kernel, and when.
#pragma once

#include <cstdint>
#include <span>

#include "core/portable.h"
#include "schedule/divisor.h"

namespace bsgemm::schedule {

struct PanelTile {
  int32_t team;      ///< Negative once the worker has finished.
  int32_t row_tile;  ///< Counted through the whole batch.
};

/// A launch's tiles, fewer than 2^30.
struct TileSet {
  std::span<const double> team_clocks;  ///< For one tile of each team, the heaviest first.
  int32_t row_tiles = 0;
  int32_t workers = 0;  ///< At most one for each tile.
  int32_t band = 0;     ///< The row tiles whose activations should be in L2 together.
  /// Whether workers are single CTAs. Neighbours should then have the same team, since L2 merges their loads of W.
  bool neighbours_share = false;
  double least_gain = 1;  ///< How much sooner a table must finish than the formula, to be used.
};

/// Small enough to travel with a launch. Tiles are dealt by a formula, or by a table where their costs are too uneven
/// for that. A shared counter would need no estimates, but it would need a workspace, zeroed for every call.
class PanelOrder {
 public:
  PanelOrder() = default;
  /// Takes up to some tens of microseconds, and allocates nothing.
  explicit PanelOrder(const TileSet& tiles);

  [[nodiscard]] BSGEMM_PORTABLE uint32_t workers() const { return workers_; }

  [[nodiscard]] BSGEMM_PORTABLE PanelTile tile(uint32_t worker, uint32_t round) const {
    return has_table_ ? from_table(worker, round) : from_formula(worker, round);
  }

 private:
  static constexpr int kMostListed = 768;
  static constexpr int kMostGangs = 160;

  /// Band by band, and in a band from the heaviest team to the lightest. Every other round is dealt backwards, but not
  /// the last: the last workers start late, on the multiprocessors that were slowest, and should be spared it.
  [[nodiscard]] BSGEMM_PORTABLE PanelTile from_formula(uint32_t worker, uint32_t round) const {
    const uint32_t item = round * workers_ + (round % 2 == forward_parity_ ? worker : workers_ - 1 - worker);
    if (item >= tiles_) return {-1, 0};
    const uint32_t band = band_tiles_.divide(item);
    const uint32_t place = band_tiles_.remainder(item);
    const Divisor height = band < full_bands_ ? band_ : last_band_;
    return {static_cast<int32_t>(height.divide(place)),
            static_cast<int32_t>(band * band_.value() + height.remainder(place))};
  }

  /// The table lists the work of *gangs*: one worker, or two neighbours that take neighbouring row tiles.
  [[nodiscard]] BSGEMM_PORTABLE PanelTile from_table(uint32_t worker, uint32_t round) const {
    const uint32_t gang = worker >> gang_shift_;
    const uint32_t place = list_starts_[gang] + round;
    if (place >= list_starts_[gang + 1]) return {-1, 0};
    return {static_cast<int32_t>(gang_rows_.divide(listed_[place])),
            static_cast<int32_t>(gang_rows_.remainder(listed_[place]) << gang_shift_ | (worker & gang_shift_))};
  }

  [[nodiscard]] double formula_clocks(const TileSet& tiles) const;
  /// Returns the clocks of the busiest gang.
  double fill_table(const TileSet& tiles);

  uint32_t tiles_ = 0, workers_ = 1, full_bands_ = 0, forward_parity_ = 0;
  Divisor band_tiles_, band_, last_band_;

  bool has_table_ = false;
  uint32_t gang_shift_ = 0;
  Divisor gang_rows_;
  uint16_t list_starts_[kMostGangs + 1] = {};
  uint16_t listed_[kMostListed] = {};  ///< team * gang_rows_ + row.
};

}  // namespace bsgemm::schedule
