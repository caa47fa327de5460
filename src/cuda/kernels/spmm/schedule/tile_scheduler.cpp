#include "cuda/kernels/spmm/schedule/tile_scheduler.h"

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <utility>

namespace bsgemm::schedule {
namespace {

constexpr uint32_t kMostRounds = 64;  // With more, the formula's differences hardly count. Entries fit 16 bits.
constexpr uint32_t kBalancingRounds = 4;
constexpr double kLeastBalancingGain = 1.025;
constexpr double kNever = std::numeric_limits<double>::infinity();

using Timed = std::pair<double, uint32_t>;

}  // namespace

TileScheduler::TileScheduler(const LaunchTiles& tiles)
    : tiles_(tiles.col_tile_clocks.size() * tiles.row_tiles),
      workers_(tiles.workers),
      full_bands_(tiles.row_tiles / tiles.band),
      forward_parity_((tiles_ - 1) / workers_ % 2),
      band_tiles_(tiles.band * tiles.col_tile_clocks.size()),
      band_(tiles.band),
      last_band_(std::max(tiles.row_tiles % tiles.band, 1)),
      gang_shift_(tiles.neighbours_share && (tiles.row_tiles | tiles.workers | tiles.band) % 2 == 0 ? 1 : 0),
      gang_rows_(tiles.row_tiles >> gang_shift_) {
  const uint32_t rounds = ceil_div(tiles_, workers_);
  if (rounds == 1 || rounds > kMostRounds || workers_ >> gang_shift_ > kMostGangs) return;
  double by_formula = 0;
  for (uint32_t worker = 0; worker < workers_; worker++) {
    by_formula = std::max(by_formula, formula_clocks(tiles, worker, rounds));
  }
  // The formula keeps the column tiles closest together in the activations, so the table takes no more than it must.
  const double to_beat = by_formula / kLeastBalancingGain;
  const double balanced = rounds > kBalancingRounds ? try_table(tiles, rounds - kBalancingRounds, to_beat) : kNever;
  try_table(tiles, 0, std::min(by_formula, balanced / kLeastBalancingGain) / tiles.least_gain);
}

double TileScheduler::formula_clocks(const LaunchTiles& tiles, uint32_t worker, uint32_t rounds) const {
  double clocks = 0;
  for (uint32_t round = 0; round < rounds; round++) {
    if (const int32_t col_tile = from_formula(worker, round).col_tile; col_tile >= 0)
      clocks += tiles.col_tile_clocks[col_tile];
  }
  return clocks;
}

double TileScheduler::try_table(const LaunchTiles& tiles, uint32_t rounds, double most_clocks) {
  const uint32_t gangs = workers_ >> gang_shift_;
  const uint32_t count = (tiles_ - rounds * workers_) >> gang_shift_;
  if (count > kMostListed) return kNever;
  std::array<uint16_t, kMostListed> entry_storage{};
  const auto entries = std::span(entry_storage).first(count);
  for (uint32_t i = 0; i < count; i++) {
    const WorkTile tile = numbered(rounds * workers_ + (i << gang_shift_));
    entries[i] = static_cast<uint16_t>(tile.col_tile * gang_rows_.value() + (tile.row_tile >> gang_shift_));
  }
  std::ranges::sort(entries);

  // From the heaviest tile to the lightest, each goes to the gang that has the least so far.
  std::array<double, kMostGangs> starts{};
  std::array<Timed, kMostGangs> gang_storage{};
  const auto loads = std::span(gang_storage).first(gangs);
  for (uint32_t gang = 0; gang < gangs; gang++) {
    starts[gang] = formula_clocks(tiles, gang << gang_shift_, rounds);
    loads[gang] = {starts[gang], gang};
  }
  std::ranges::make_heap(loads, std::greater{});
  std::array<uint16_t, kMostListed> owners{};
  for (uint32_t tile = 0; tile < count; tile++) {
    std::ranges::pop_heap(loads, std::greater{});
    loads.back().first += tiles.col_tile_clocks[gang_rows_.divide(entries[tile])];
    owners[tile] = static_cast<uint16_t>(loads.back().second);
    std::ranges::push_heap(loads, std::greater{});
  }
  std::ranges::sort(loads, std::greater{});
  if (loads.front().first >= most_clocks) return kNever;
  formula_rounds_ = rounds;
  std::ranges::fill(list_starts_, 0);

  // The last gangs start late, so they get the lightest lists, if those are all their work.
  std::array<uint16_t, kMostGangs> places{};
  for (uint32_t gang = 0; gang < gangs; gang++) {
    places[loads[gang].second] = static_cast<uint16_t>(rounds == 0 ? gang : loads[gang].second);
  }
  for (uint32_t tile = 0; tile < count; tile++) list_starts_[places[owners[tile]] + 1]++;
  for (uint32_t gang = 0; gang < gangs; gang++) list_starts_[gang + 1] += list_starts_[gang];
  std::array<uint16_t, kMostGangs> filled{};
  for (uint32_t tile = 0, first = 0; tile < count; tile++) {
    if (gang_rows_.divide(entries[tile]) != gang_rows_.divide(entries[first])) first = tile;
    const uint16_t gang = places[owners[tile]];
    listed_[list_starts_[gang] + filled[gang]++] = static_cast<uint16_t>(first);
  }
  order_in_time(tiles, entries, std::span(starts).first(gangs));
  return loads.front().first;
}

/// The lists come with the place of each tile's column tile in `entries`. Gangs start at different places in their
/// lists, which spreads each column tile's tiles over the whole run. The tiles then take their rows in the order of
/// time, so that all column tiles read the same activations at about the same time.
void TileScheduler::order_in_time(const LaunchTiles& tiles, std::span<const uint16_t> entries,
                                  std::span<const double> starts) {
  std::array<Timed, kMostListed> storage{};
  const auto times = std::span(storage).first(entries.size());
  for (uint32_t gang = 0; gang < starts.size(); gang++) {
    const auto list = std::span(listed_).first(list_starts_[gang + 1]).subspan(list_starts_[gang]);
    if (list.empty()) continue;
    // NOLINTNEXTLINE(modernize-use-ranges): Clang 14, which builds the fuzzer, cannot compile that one.
    std::rotate(list.begin(), list.begin() + gang % list.size(), list.end());
    double clock = starts[gang];
    for (uint32_t place = list_starts_[gang]; place < list_starts_[gang + 1]; place++) {
      times[place] = {clock, place};
      clock += tiles.col_tile_clocks[gang_rows_.divide(entries[listed_[place]])];
    }
  }
  std::ranges::sort(times);
  std::array<uint16_t, kMostListed> rows_taken{};
  for (const auto& [clock, place] : times) {
    const uint16_t first = listed_[place];
    listed_[place] = entries[first + rows_taken[first]++];
  }
}

}  // namespace bsgemm::schedule
