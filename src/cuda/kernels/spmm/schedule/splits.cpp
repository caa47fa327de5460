#include <algorithm>
#include <numeric>
#include <queue>
#include <utility>

#include "cuda/kernels/spmm/schedule/steps.h"
#include "cuda/schedule/costs.h"
#include "cuda/schedule/split_k.h"

namespace bsgemm::schedule {
namespace {

double split_clocks(const SpmmCost& cost, int32_t col_tile, int32_t parts, const GpuSpec& gpu) {
  return (cost.col_tile_clocks[col_tile] - gpu.costs->spmm.uncut_clocks) / parts +
         split_overhead_clocks(cost.shape, gpu);
}

/// One more part at a time, for the column tile whose splits are longest.
std::vector<int32_t> count_parts(std::span<const TileHead> heads, const SpmmCost& cost, int32_t wanted,
                                 const GpuSpec& gpu) {
  std::vector<int32_t> parts(cost.col_tiles(), 1);
  std::priority_queue<std::pair<double, int32_t>> longest;
  for (int32_t col_tile = 0; col_tile < cost.col_tiles(); col_tile++)
    longest.emplace(split_clocks(cost, col_tile, 1, gpu), col_tile);
  for (int32_t count = cost.col_tiles(); count < wanted; count++) {
    const int32_t col_tile = longest.top().second;
    if (2 * (parts[col_tile] + 1) > heads[static_cast<size_t>(col_tile) * cost.shape.ranks].steps) break;
    longest.pop();
    longest.emplace(split_clocks(cost, col_tile, ++parts[col_tile], gpu), col_tile);
  }
  return parts;
}

}  // namespace

double split_overhead_clocks(const SpmmShape& shape, const GpuSpec& gpu) {
  return gpu.costs->spmm.uncut_clocks + gpu.costs->spmm.partial_store_clocks * shape.row_groups * shape.strips;
}

std::optional<SplitTiles> cut_into_splits(std::span<const TileHead> heads, const SpmmCost& cost, int64_t features,
                                          int32_t wanted, const GpuSpec& gpu) {
  const size_t ranks = cost.shape.ranks;
  if (cost.col_tiles() >= wanted) return std::nullopt;
  const std::vector<int32_t> parts = count_parts(heads, cost, wanted, gpu);
  if (parts.front() == 1) return std::nullopt;

  SplitTiles cut{.first_partials = std::vector<int32_t>(ceil_div(features, kSliceWidth) + 1),
                 .most_parts = std::ranges::max(parts),
                 .cost = cost};
  cut.cost.result_room = ResultRoom::kNone;
  cut.cost.col_tile_clocks.clear();
  cut.cost.col_tile_clocks.reserve(wanted);
  cut.heads.reserve(wanted * ranks);
  cut.cost.row_tile_clocks = 0;
  const auto is_output = [&](int32_t feature) { return feature >= 0 && feature < features; };
  for (size_t cta_tile = 0; cta_tile < heads.size(); cta_tile++) {
    for (const int32_t feature : heads[cta_tile].features) {
      if (is_output(feature)) cut.first_partials[feature / kSliceWidth + 1] = parts[cta_tile / ranks];
    }
  }
  std::partial_sum(cut.first_partials.begin(), cut.first_partials.end(), cut.first_partials.begin());

  const auto add_split = [&](TileHead head, const SplitK& steps, int32_t part) {
    head.first_step += static_cast<int32_t>(steps.first(part));
    head.steps = steps.count(part);
    for (int32_t& feature : head.features) {
      feature = is_output(feature) ? (cut.first_partials[feature / kSliceWidth] + part) * kSliceWidth : -1;
    }
    cut.heads.push_back(head);
  };

  std::vector<int32_t> order(cost.col_tiles());
  std::iota(order.begin(), order.end(), 0);
  const auto clocks = [&](int32_t col_tile) { return split_clocks(cost, col_tile, parts[col_tile], gpu); };
  std::ranges::sort(order, {}, [&](int32_t col_tile) { return std::pair(-clocks(col_tile), col_tile); });
  for (const int32_t col_tile : order) {
    const SplitK steps(heads[col_tile * ranks].steps, parts[col_tile]);
    for (int32_t part = 0; part < parts[col_tile]; part++) {
      for (const TileHead& whole : heads.subspan(col_tile * ranks, ranks)) add_split(whole, steps, part);
      cut.cost.col_tile_clocks.push_back(clocks(col_tile));
      cut.cost.row_tile_clocks += clocks(col_tile);
    }
  }
  return cut;
}

}  // namespace bsgemm::schedule
