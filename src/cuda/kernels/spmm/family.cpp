#include "cuda/kernels/spmm/family.h"

#include <limits>

#include "core/hint.h"

namespace bsgemm::cuda {
namespace {

using schedule::SpmmSchedule;

/// The grid that adds up splits has a side for the batch's entries, and one for the rows.
constexpr int64_t kMostGridExtent = 65535;

}  // namespace

SpmmFamily::SpmmFamily(std::string_view name, Preparation& preparation, const BuildSchedules& build, bool transposed)
    : name_(name), pattern_(preparation.layer.pattern), gpu_(preparation.gpu), transposed_(transposed) {
  for (const ProductKind product : {ProductKind::kForward, ProductKind::kBackwardInput}) {
    preparation.later.emplace_back([this, product, build, &layer = preparation.layer, &tables = preparation.tables] {
      schedules_.at(index_of(product)) = build(layer, product, gpu_, tables);
    });
  }
  prepare_spmm_reduce();
}

std::optional<Choice> SpmmFamily::choose(const Product& product) const {
  if (product.kind == ProductKind::kBackwardWeights || product.gate.data != nullptr) return std::nullopt;
  const Oriented oriented(pattern_, product);
  if (!is_tileable(oriented.weights, oriented.weight_extent.rows, oriented.weight_extent.cols) || !can_read(product)) {
    return std::nullopt;
  }
  std::optional<Choice> choice;
  double best = std::numeric_limits<double>::infinity();
  const std::vector<SpmmSchedule>& schedules = schedules_.at(index_of(product.kind));
  const int64_t entries = product.batch.kept_entries();
  const bool may_split = std::max(entries, product.rows) <= kMostGridExtent;
  for (size_t i = 0; i < schedules.size(); i++) {
    const schedule::SpmmCost& cost = schedules[i].cost;
    const int64_t row_tiles = entries * ceil_div(product.rows, cost.shape.rows());
    if (row_tiles >= (int64_t{1} << 30) / cost.col_tiles()) continue;
    const double clocks = schedules[i].clocks(entries, product.rows, gpu_);
    const double partial_bytes = schedules[i].partial_bytes(entries, product.rows);
    const bool is_split = schedules[i].most_parts > 1;
    if (clocks >= best || (is_split && (!may_split || partial_bytes >= operand_bytes(product)))) continue;
    best = clocks;
    choice = {{.family = name_,
               .variant = schedules[i].variant,
               .workspace_bytes = static_cast<size_t>(partial_bytes),
               .tile_rows = cost.shape.rows(),
               .tile_cols = cost.shape.cols(),
               .stages = cost.stages,
               .splits = schedules[i].most_parts,
               .launches = is_split ? 2 : 1,
               .tensor_cores = true},
              static_cast<int32_t>(i)};
  }
  return choice;
}

void SpmmFamily::launch(const Product& product, const Choice& choice, const Launch& launch) const {
  const SpmmSchedule& chosen = schedules_.at(index_of(product.kind))[choice.candidate];
  const Oriented oriented(pattern_, product);
  const auto entries = static_cast<int32_t>(product.batch.kept_entries()), rows = static_cast<int32_t>(product.rows);
  const int32_t row_tiles = ceil_div(rows, chosen.cost.shape.rows());
  const auto schedule_tiles = [&](int32_t count) {
    return schedule::schedule_tiles(chosen.cost, count, {oriented.depth, oriented.features}, gpu_);
  };
  SplitPartials partials{};
  if (chosen.most_parts > 1) {
    partials = {reinterpret_cast<PartialSums*>(launch.workspace), ceil_div(rows, schedule::kSliceWidth),
                chosen.partials};
  }
  launch_tiles({product, oriented, chosen, schedule::FastDivmod(row_tiles),
                chosen.schedulers->find(entries * row_tiles, schedule_tiles), partials},
               launch);
  if (chosen.most_parts == 1) return;
  launch_spmm_reduce({.partials = partials,
                      .first_partials = launch.table<int32_t>(chosen.first_partials),
                      .most_parts = chosen.most_parts,
                      .entries = entries,
                      .rows = rows,
                      .features = static_cast<int32_t>(oriented.features),
                      .transposed = transposed_,
                      .only_rounds = is_identity(product.epilogue) && !is_quantized(product),
                      .out = product.out,
                      .epilogue = product.epilogue,
                      .scales = scales_of(product)},
                     launch.stream);
}

double SpmmFamily::operand_bytes(const Product& product) const {
  const Geometry& geometry = pattern_.geometry();
  return 2.0 * static_cast<double>(product.rows) * static_cast<double>(geometry.rows + geometry.cols) +
         2.0 * pattern_.blocks() * geometry.block_rows * geometry.block_cols;
}

}  // namespace bsgemm::cuda
