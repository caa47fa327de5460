// What the library's cost models predict for one timed call, with other costs than their own. fit.py calls this.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <string>

#include "cuda/kernels/sddmm/schedule/tile_groups.h"
#include "cuda/kernels/spmm/schedule/variants.h"
#include "cuda/schedule/costs.h"
#include "cuda/schedule/dense_cost.h"

namespace {

using namespace bsgemm;
using namespace bsgemm::schedule;

/// The schedule that was timed is the variant's with the nearest number of splits.
double spmm_clocks(const Layer& layer, int splits, const GpuSpec& gpu) {
  cuda::TableBuilder tables;
  const std::vector<SpmmSchedule> schedules =
      build_spmm_schedules(layer, ProductKind::kForward, {subblock_side(layer.pattern.geometry())}, gpu, tables);
  const auto distance = [&](const SpmmSchedule& schedule) { return std::abs(schedule.most_parts - splits); };
  return std::ranges::min_element(schedules, {}, distance)->clocks(1, layer.batch_hint, gpu);
}

/// The cut that was timed is the one that the library's own costs prefer.
double sddmm_clocks(const Layer& layer, std::string_view variant, int splits, const GpuSpec& gpu) {
  const GpuSpec as_timed{.multiprocessors = gpu.multiprocessors};
  const SddmmShape shape = std::ranges::find(kSddmmVariants, variant, &SddmmVariant::name)->shape;
  const TileGrid grid = cover_with_tiles(cut_into_subblocks(layer.pattern, Axis::kColumns, Padding::kKept), shape.tile);
  const int64_t features = layer.pattern.geometry().rows + layer.pattern.geometry().cols;
  std::vector<SddmmCost> cuts;
  for (const GroupCount count : group_counts(grid, shape, as_timed)) {
    cuts.push_back(GroupCut(grid, shape, count, as_timed).cost());
  }
  const auto best = [&](const SddmmCost& cut) { return cut.best_split(layer.batch_hint, 1, features, as_timed); };
  const SddmmCost& timed = *std::ranges::min_element(cuts, {}, [&](const SddmmCost& cut) { return best(cut).clocks; });
  return timed.clocks(layer.batch_hint, 1, {splits, best(timed).split.in_cluster}, gpu);
}

double dense_clocks(int64_t m, int64_t k, int64_t n, const std::string& variant, int splits, const GpuSpec& gpu) {
  const int boxes = std::stoi(variant) / kBoxSide;
  const DenseShape shape{std::min(boxes, 2), std::stoi(variant.substr(variant.find('x') + 1)), boxes > 2 ? 2 : 1};
  const DenseWork work{1, m, n, ceil_div(k, kBoxSide), 2.0 * static_cast<double>(m * k + k * n + m * n)};
  return gemm_clocks(work, shape, splits, gpu);
}

template <typename Costs>
bool set_costs(Costs& costs, const double* values, size_t count) {
  if (count * sizeof(double) != sizeof(Costs)) return false;
  std::memcpy(static_cast<void*>(&costs), values, sizeof(Costs));
  return true;
}

}  // namespace

/// `kernel` is a name that a query gave, `shape` is M, K, N and the block's sides, and `costs` are the family's, in the
/// order of costs.h. NaN if they are not as many as it has.
extern "C" double predicted_clocks(const char* kernel, const int64_t* shape, const uint8_t* mask, int splits,
                                   int multiprocessors, const double* costs, size_t count) {
  const std::string name = kernel, variant = name.substr(name.find(':') + 1);
  const auto layer = [&] {
    const Geometry geometry{shape[1], shape[2], static_cast<int32_t>(shape[3]), static_cast<int32_t>(shape[4])};
    return Layer{.pattern = Pattern::from_mask(geometry, mask), .batch_hint = shape[0], .kernel_hint = name};
  };
  Costs tried;
  const GpuSpec gpu{.multiprocessors = multiprocessors, .costs = &tried};
  if (name.starts_with("spmm") && set_costs(tried.spmm, costs, count)) return spmm_clocks(layer(), splits, gpu);
  if (name.starts_with("sddmm") && set_costs(tried.sddmm, costs, count))
    return sddmm_clocks(layer(), variant, splits, gpu);
  if (name.starts_with("gemm") && set_costs(tried.gemm, costs, count)) {
    return dense_clocks(shape[0], shape[1], shape[2], variant, splits, gpu);
  }
  return std::numeric_limits<double>::quiet_NaN();
}
