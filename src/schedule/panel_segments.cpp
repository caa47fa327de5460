#include "schedule/panel_segments.h"

#include <algorithm>
#include <numeric>
#include <queue>
#include <utility>

#include "schedule/step_split.h"

namespace bsgemm::schedule {
namespace {

// Fitted with the panels' costs.
constexpr double kUncutClocks = 1500;           // What a tile costs, however little it sums.
constexpr double kSlotStoreClocks = 280;        // What fp32 results add to that, for each warpgroup.
constexpr double kAddingClocks = 6000;          // The second kernel,
constexpr double kPartialBytesPerClock = 1130;  // and the writing and reading of the parts.

double segment_clocks(const PanelCost& cost, int32_t team, int32_t parts) {
  const double stores = kSlotStoreClocks * cost.shape.row_groups * cost.shape.strips;
  return (cost.team_clocks[team] - kUncutClocks) / parts + kUncutClocks + stores;
}

/// One more part at a time, for the team whose segments are longest.
std::vector<int32_t> count_parts(std::span<const PanelHead> heads, const PanelCost& cost, int32_t wanted) {
  std::vector<int32_t> parts(cost.teams(), 1);
  std::priority_queue<std::pair<double, int32_t>> longest;
  for (int32_t team = 0; team < cost.teams(); team++) longest.emplace(segment_clocks(cost, team, 1), team);
  for (int32_t count = cost.teams(); count < wanted; count++) {
    const int32_t team = longest.top().second;
    if (2 * (parts[team] + 1) > heads[static_cast<size_t>(team) * cost.shape.ranks].steps) break;
    longest.pop();
    longest.emplace(segment_clocks(cost, team, ++parts[team]), team);
  }
  return parts;
}

}  // namespace

double segment_adding_clocks(double partial_bytes) { return kAddingClocks + partial_bytes / kPartialBytesPerClock; }

std::optional<PanelSegments> cut_into_segments(std::span<const PanelHead> heads, const PanelCost& cost,
                                               int64_t features, int32_t wanted) {
  const size_t ranks = cost.shape.ranks;
  if (cost.teams() >= wanted) return std::nullopt;
  const std::vector<int32_t> parts = count_parts(heads, cost, wanted);
  if (parts.front() == 1) return std::nullopt;

  PanelSegments cut{.first_slots = std::vector<int32_t>(ceil_div(features, kSliceWidth) + 1),
                    .most_parts = std::ranges::max(parts),
                    .cost = cost};
  cut.cost.result_room = ResultRoom::kNone;
  cut.cost.team_clocks.clear();
  cut.cost.row_tile_clocks = 0;
  const auto is_output = [&](int32_t feature) { return feature >= 0 && feature < features; };
  for (size_t panel = 0; panel < heads.size(); panel++) {
    for (const int32_t feature : heads[panel].features) {
      if (is_output(feature)) cut.first_slots[feature / kSliceWidth + 1] = parts[panel / ranks];
    }
  }
  std::partial_sum(cut.first_slots.begin(), cut.first_slots.end(), cut.first_slots.begin());

  const auto add_segment = [&](PanelHead head, const StepSplit& steps, int32_t part) {
    head.first_step += static_cast<int32_t>(steps.first(part));
    head.steps = steps.count(part);
    for (int32_t& feature : head.features) {
      feature = is_output(feature) ? (cut.first_slots[feature / kSliceWidth] + part) * kSliceWidth : -1;
    }
    cut.heads.push_back(head);
  };

  std::vector<int32_t> order(cost.teams());
  std::iota(order.begin(), order.end(), 0);
  const auto clocks = [&](int32_t team) { return segment_clocks(cost, team, parts[team]); };
  std::ranges::sort(order, {}, [&](int32_t team) { return std::pair(-clocks(team), team); });
  for (const int32_t team : order) {
    const StepSplit steps(heads[team * ranks].steps, parts[team]);
    for (int32_t part = 0; part < parts[team]; part++) {
      for (const PanelHead& whole : heads.subspan(team * ranks, ranks)) add_segment(whole, steps, part);
      cut.cost.team_clocks.push_back(clocks(team));
      cut.cost.row_tile_clocks += clocks(team);
    }
  }
  return cut;
}

}  // namespace bsgemm::schedule
