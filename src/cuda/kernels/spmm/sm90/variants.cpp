#include "cuda/kernels/spmm/sm90/variants.h"

#include <iterator>
#include <utility>

#include "core/hint.h"
#include "cuda/kernels/spmm/schedule/splits.h"
#include "cuda/kernels/spmm/schedule/steps.h"
#include "cuda/kernels/spmm/sm90/family.h"
#include "cuda/schedule/parallel_for.h"
#include "cuda/schedule/shortlist.h"

namespace bsgemm::cuda::sm90 {
namespace {

struct Variant {
  std::string_view name;
  schedule::SpmmShape shape;
};

constexpr std::array<Variant, 10> kVariants = {{{"128x256", {1, 4, 1, 1}},
                                                {"128x512", {1, 4, 2, 1}},
                                                {"256x256", {1, 4, 1, 2}},
                                                {"256x128", {2, 2, 1, 1}},
                                                {"512x128", {2, 2, 1, 2}},
                                                {"128x192", {1, 3, 1, 1}},
                                                {"128x384", {1, 3, 2, 1}},
                                                {"256x192", {1, 3, 1, 2}},
                                                {"128x128", {1, 2, 1, 1}},
                                                {"128x64", {1, 1, 1, 1}}}};

/// The hinted variant, or else all that suit the subblocks. 16 x 16 subblocks are loaded in a way that cannot serve a
/// pair.
std::vector<Variant> variants_for(std::string_view hinted, int side) {
  std::vector<Variant> variants;
  for (const Variant& variant : kVariants) {
    if (side == 16 && variant.shape.row_ranks > 1) continue;
    if (variant.name == hinted) return {variant};
    variants.push_back(variant);
  }
  return variants;
}

/// `whole`, and before it as many splits of it as fill the GPU with one tile of rows, with two, with four and so on.
std::vector<SpmmSchedule> with_splits(SpmmSchedule whole, schedule::SpmmTables written, int64_t features,
                                      const Gpu& gpu, TableBuilder& tables) {
  whole.steps = tables.add(std::move(written.steps));
  whole.words = tables.add(std::move(written.words));
  std::vector<SpmmSchedule> schedules;
  for (int32_t wanted = gpu.multiprocessors / whole.cost.shape.ctas();; wanted /= 2) {
    auto cut = schedule::cut_into_splits(written.heads, whole.cost, features, wanted);
    if (!cut) break;
    const int32_t partials = cut->first_partials.back();
    schedules.push_back({whole.variant, cut->cost, whole.box_width, tables.add(std::move(cut->heads)), whole.steps,
                         whole.words, cut->most_parts, partials, tables.add(std::move(cut->first_partials))});
  }
  whole.heads = tables.add(std::move(written.heads));
  schedules.push_back(std::move(whole));
  return schedules;
}

}  // namespace

std::vector<SpmmSchedule> build_spmm_schedules(const Layer& layer, ProductKind product, const Gpu& gpu,
                                               TableBuilder& tables) {
  const Geometry& geometry = layer.pattern.geometry();
  const bool forward = product == ProductKind::kForward;
  const schedule::Axis axis = forward ? schedule::Axis::kColumns : schedule::Axis::kRows;
  const schedule::SubblockGrid grid = schedule::cut_into_subblocks(layer.pattern, axis, schedule::Padding::kDropped);
  const schedule::Strips strips = schedule::form_strips(grid);
  const std::vector<Variant> variants =
      variants_for(hinted_variant(layer.kernel_hint, kSpmmFamily, product), grid.side);
  std::vector<schedule::SpmmShape> shapes(variants.size());
  std::ranges::transform(variants, shapes.begin(), &Variant::shape);
  const std::vector<schedule::ColTiles> arrangements = schedule::form_col_tiles(strips, grid.side, shapes);
  const auto clocks = [&](size_t i, int64_t rows) {
    return arrangements[i].cost.clocks(ceil_div(rows, variants[i].shape.rows()), gpu.multiprocessors);
  };
  const std::vector<size_t> kept =
      schedule::shortlist(variants.size(), layer.batch_hint, layer.pattern.blocks(), clocks);
  std::vector<std::vector<SpmmSchedule>> by_variant(kept.size());
  schedule::parallel_for(kept.size(), layer.pattern.blocks(), [&](size_t i) {
    const schedule::ColTiles& col_tiles = arrangements[kept[i]];
    by_variant[i] = with_splits({variants[kept[i]].name, col_tiles.cost, strips.box_width},
                                write_spmm_tables(geometry, axis, grid, strips, col_tiles),
                                forward ? geometry.cols : geometry.rows, gpu, tables);
  });
  std::vector<SpmmSchedule> schedules;
  for (std::vector<SpmmSchedule>& some : by_variant) std::ranges::move(some, std::back_inserter(schedules));
  return schedules;
}

VariantNames spmm_variants() { return names_of(kVariants); }

}  // namespace bsgemm::cuda::sm90
