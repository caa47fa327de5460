#include "schedule/panel_order.h"

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

namespace bsgemm::schedule {

PanelOrder::PanelOrder(const TileSet& tiles)
    : tiles_(tiles.team_clocks.size() * tiles.row_tiles),
      workers_(tiles.workers),
      full_bands_(tiles.row_tiles / tiles.band),
      forward_parity_((tiles_ - 1) / workers_ % 2),
      band_tiles_(tiles.band * tiles.team_clocks.size()),
      band_(tiles.band),
      last_band_(std::max(tiles.row_tiles % tiles.band, 1)),
      gang_shift_(tiles.neighbours_share && tiles.row_tiles % 2 == 0 && tiles.workers % 2 == 0 ? 1 : 0),
      gang_rows_(tiles.row_tiles >> gang_shift_) {
  if (tiles_ > workers_ && tiles_ >> gang_shift_ <= kMostListed && workers_ >> gang_shift_ <= kMostGangs) {
    has_table_ = fill_table(tiles) * tiles.least_gain < formula_clocks(tiles);
  }
}

double PanelOrder::formula_clocks(const TileSet& tiles) const {
  double busiest = 0;
  for (uint32_t worker = 0; worker < workers_; worker++) {
    double clocks = 0;
    for (uint32_t round = 0; from_formula(worker, round).team >= 0; round++) {
      clocks += tiles.team_clocks[from_formula(worker, round).team];
    }
    busiest = std::max(busiest, clocks);
  }
  return busiest;
}

double PanelOrder::fill_table(const TileSet& tiles) {
  const uint32_t gangs = workers_ >> gang_shift_;
  const uint32_t count = tiles_ >> gang_shift_;
  using Timed = std::pair<double, uint32_t>;

  // From the heaviest tile to the lightest, each goes to the gang that has the least so far.
  std::array<Timed, kMostGangs> gang_storage{};
  const auto loads = std::span(gang_storage).first(gangs);
  for (uint32_t gang = 0; gang < gangs; gang++) loads[gang] = {0, gang};
  std::array<uint16_t, kMostListed> owners{};
  for (uint32_t tile = 0; tile < count; tile++) {
    std::ranges::pop_heap(loads, std::greater{});
    loads.back().first += tiles.team_clocks[gang_rows_.divide(tile)];
    owners[tile] = static_cast<uint16_t>(loads.back().second);
    std::ranges::push_heap(loads, std::greater{});
  }
  // The last gangs start late, so they get the lightest lists.
  std::ranges::sort(loads, std::greater{});
  std::array<uint16_t, kMostGangs> places{};
  for (uint32_t gang = 0; gang < gangs; gang++) places[loads[gang].second] = static_cast<uint16_t>(gang);
  for (uint32_t tile = 0; tile < count; tile++) {
    owners[tile] = places[owners[tile]];
    list_starts_[owners[tile] + 1]++;
  }
  for (uint32_t gang = 0; gang < gangs; gang++) list_starts_[gang + 1] += list_starts_[gang];
  std::array<uint16_t, kMostGangs> filled{};
  for (uint32_t tile = 0; tile < count; tile++) {
    listed_[list_starts_[owners[tile]] + filled[owners[tile]]++] = static_cast<uint16_t>(gang_rows_.divide(tile));
  }

  // Gangs start at different places in their lists, which spreads each team's tiles over the whole run. The tiles
  // then take their rows in the order of time, so that all teams read the same activations at about the same time.
  std::array<Timed, kMostListed> tile_storage{};
  const auto times = std::span(tile_storage).first(count);
  for (uint32_t gang = 0; gang < gangs; gang++) {
    const auto list = std::span(listed_).subspan(list_starts_[gang], filled[gang]);
    // NOLINTNEXTLINE(modernize-use-ranges): Clang 14, which builds the fuzzer, cannot compile that one.
    std::rotate(list.begin(), list.begin() + gang % list.size(), list.end());
    double clock = 0;
    for (uint32_t place = list_starts_[gang]; place < list_starts_[gang + 1]; place++) {
      times[place] = {clock, place};
      clock += tiles.team_clocks[listed_[place]];
    }
  }
  std::ranges::sort(times);
  std::array<uint16_t, kMostListed> rows_taken{};
  for (const auto& [clock, place] : times) {
    const uint16_t team = listed_[place];
    listed_[place] = static_cast<uint16_t>(team * gang_rows_.value() + rows_taken[team]++);
  }
  return loads.front().first;
}

}  // namespace bsgemm::schedule
