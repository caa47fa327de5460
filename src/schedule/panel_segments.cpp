#include "schedule/panel_segments.h"

#include <algorithm>
#include <numeric>
#include <queue>
#include <utility>

#include "schedule/step_split.h"

namespace bsgemm::schedule {
namespace {

constexpr double kSlotStoreClocks = 1500;  // Results in fp32 go from the registers, an element at a time.

double segment_clocks(double team_clocks, int32_t parts) {
  return (team_clocks - kPanelTileClocks) / parts + kPanelTileClocks + kSlotStoreClocks;
}

/// One more part at a time, for the panel whose segments are longest.
std::vector<int32_t> count_parts(std::span<const PanelHead> heads, const PanelCost& cost, int32_t wanted) {
  std::vector<int32_t> parts(heads.size(), 1);
  std::priority_queue<std::pair<double, int32_t>> longest;
  for (int32_t team = 0; team < cost.teams(); team++) longest.emplace(segment_clocks(cost.team_clocks[team], 1), team);
  for (int32_t count = cost.teams(); count < wanted; count++) {
    const int32_t team = longest.top().second;
    if (2 * (parts[team] + 1) > heads[team].steps) break;
    longest.pop();
    longest.emplace(segment_clocks(cost.team_clocks[team], ++parts[team]), team);
  }
  return parts;
}

}  // namespace

std::optional<PanelSegments> cut_into_segments(std::span<const PanelHead> heads, const PanelCost& cost,
                                               int64_t features, int32_t wanted) {
  if (cost.shape.ctas() > 1 || cost.teams() >= wanted) return std::nullopt;
  const std::vector<int32_t> parts = count_parts(heads, cost, wanted);
  if (parts.front() == 1) return std::nullopt;

  PanelSegments cut{.first_slots = std::vector<int32_t>(ceil_div(features, kSliceWidth) + 1),
                    .most_parts = std::ranges::max(parts),
                    .cost = cost};
  cut.cost.team_clocks.clear();
  cut.cost.row_tile_clocks = 0;
  const auto is_output = [&](int32_t feature) { return feature >= 0 && feature < features; };
  for (int32_t team = 0; team < cost.teams(); team++) {
    for (const int32_t feature : heads[team].features) {
      if (is_output(feature)) cut.first_slots[feature / kSliceWidth + 1] = parts[team];
    }
  }
  std::partial_sum(cut.first_slots.begin(), cut.first_slots.end(), cut.first_slots.begin());

  std::vector<int32_t> order(cost.teams());
  std::iota(order.begin(), order.end(), 0);
  const auto clocks = [&](int32_t team) { return segment_clocks(cost.team_clocks[team], parts[team]); };
  std::ranges::sort(order, {}, [&](int32_t team) { return std::pair(-clocks(team), team); });
  for (const int32_t team : order) {
    const StepSplit steps(heads[team].steps, parts[team]);
    for (int32_t part = 0; part < parts[team]; part++) {
      PanelHead& head = cut.heads.emplace_back(heads[team]);
      head.first_step += static_cast<int32_t>(steps.first(part));
      head.steps = steps.count(part);
      for (int32_t& feature : head.features) {
        feature = is_output(feature) ? (cut.first_slots[feature / kSliceWidth] + part) * kSliceWidth : -1;
      }
      cut.cost.team_clocks.push_back(clocks(team));
      cut.cost.row_tile_clocks += clocks(team);
    }
  }
  return cut;
}

}  // namespace bsgemm::schedule
