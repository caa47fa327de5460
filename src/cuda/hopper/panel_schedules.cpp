#include "cuda/hopper/panel_schedules.h"

#include <iterator>
#include <utility>

#include "core/hint.h"
#include "cuda/hopper/families.h"
#include "schedule/panel_segments.h"
#include "schedule/panel_steps.h"
#include "schedule/shortlist.h"
#include "schedule/side_by_side.h"

namespace bsgemm::cuda::hopper {
namespace {

struct Variant {
  std::string_view name;
  schedule::PanelShape shape;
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

/// The hinted variant, or else all that suit the cells. 16-cells are loaded in a way that cannot serve a pair.
std::vector<Variant> variants_for(std::string_view hinted, int side) {
  std::vector<Variant> variants;
  for (const Variant& variant : kVariants) {
    if (side == 16 && variant.shape.row_ranks > 1) continue;
    if (variant.name == hinted) return {variant};
    variants.push_back(variant);
  }
  return variants;
}

/// `whole`, and before it as many segments of it as fill the GPU with one tile of rows, with two, with four and so on.
std::vector<PanelSchedule> with_segments(PanelSchedule whole, schedule::PanelTables written, int64_t features,
                                         const DeviceTraits& device, TableBuilder& tables) {
  whole.steps = tables.add(std::move(written.steps));
  whole.words = tables.add(std::move(written.words));
  std::vector<PanelSchedule> schedules;
  for (int32_t wanted = device.multiprocessors / whole.cost.shape.ctas();; wanted /= 2) {
    auto cut = schedule::cut_into_segments(written.heads, whole.cost, features, wanted);
    if (!cut) break;
    const int32_t slots = cut->first_slots.back();
    schedules.push_back({whole.variant, cut->cost, whole.box_width, tables.add(std::move(cut->heads)), whole.steps,
                         whole.words, cut->most_parts, slots, tables.add(std::move(cut->first_slots))});
  }
  whole.heads = tables.add(std::move(written.heads));
  schedules.push_back(std::move(whole));
  return schedules;
}

}  // namespace

std::vector<PanelSchedule> build_panel_schedules(const Layer& layer, ProductKind product, const DeviceTraits& device,
                                                 TableBuilder& tables) {
  const Geometry& geometry = layer.pattern.geometry();
  const bool forward = product == ProductKind::kForward;
  const schedule::Axis axis = forward ? schedule::Axis::kColumns : schedule::Axis::kRows;
  const schedule::CellGrid grid = schedule::cut_into_cells(layer.pattern, axis, schedule::Padding::kDropped);
  const schedule::Strips strips = schedule::form_strips(grid);
  const std::vector<Variant> variants =
      variants_for(hinted_variant(layer.kernel_hint, kPanelFamily, product), grid.side);
  std::vector<schedule::PanelShape> shapes(variants.size());
  std::ranges::transform(variants, shapes.begin(), &Variant::shape);
  const std::vector<schedule::Teams> arrangements = schedule::form_teams(strips, grid.side, shapes);
  const auto clocks = [&](size_t i, int64_t rows) {
    return arrangements[i].cost.clocks(ceil_div(rows, variants[i].shape.rows()), device.multiprocessors);
  };
  const std::vector<size_t> kept =
      schedule::shortlist(variants.size(), layer.batch_hint, layer.pattern.blocks(), clocks);
  std::vector<std::vector<PanelSchedule>> by_variant(kept.size());
  schedule::side_by_side(kept.size(), layer.pattern.blocks(), [&](size_t i) {
    const schedule::Teams& teams = arrangements[kept[i]];
    by_variant[i] = with_segments({variants[kept[i]].name, teams.cost, strips.box_width},
                                  write_panel_tables(geometry, axis, grid, strips, teams),
                                  forward ? geometry.cols : geometry.rows, device, tables);
  });
  std::vector<PanelSchedule> schedules;
  for (std::vector<PanelSchedule>& some : by_variant) std::ranges::move(some, std::back_inserter(schedules));
  return schedules;
}

VariantNames panel_variants() { return names_of(kVariants); }

}  // namespace bsgemm::cuda::hopper
