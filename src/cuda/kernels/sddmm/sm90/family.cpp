// The sddmm family: builds its schedules with the plan, and turns a product into a launch.
#include "cuda/kernels/sddmm/sm90/family.h"

#include <algorithm>
#include <bit>
#include <deque>

#include "core/hint.h"
#include "cuda/kernels/sddmm/schedule/tile_groups.h"
#include "cuda/kernels/sddmm/sm90/params.h"
#include "cuda/runtime/views.h"
#include "cuda/schedule/planning.h"

namespace bsgemm::cuda::sm90 {
namespace {

using schedule::FastDivmod;
using schedule::kSddmmVariants;
using schedule::SddmmCost;
using schedule::SddmmVariant;

constexpr std::string_view kFamily = "sddmm";
constexpr int kMostStages = 16;
constexpr int64_t kMostItems = int64_t{1} << 30;

struct Schedule {
  std::string_view variant;
  SddmmCost cost;
  size_t heads, tiles, chunks, blocks;  ///< Among the plan's tables.
};

FragmentStore pick_store(const View& out, const View& addend) {
  if (out.dtype == DType::kF32) {
    const bool addend_matches =
        addend.data == nullptr ||
        (addend.dtype == out.dtype && has_aligned_rows(addend, 8) && addend.row_stride == out.row_stride &&
         addend.block_stride == out.block_stride && addend.batch_strides[0] == out.batch_strides[0]);
    return has_aligned_rows(out, 8) && addend_matches ? FragmentStore::kFloatRows : FragmentStore::kElements;
  }
  if (addend.data != nullptr) return FragmentStore::kElements;
  if (has_aligned_rows(out, 8)) return FragmentStore::kHalfRows;
  return has_aligned_rows(transposed(out), 8) ? FragmentStore::kHalfColumns : FragmentStore::kElements;
}

class SddmmFamily final : public SparseFamily {
 public:
  explicit SddmmFamily(Preparation& preparation)
      : geometry_(preparation.layer.pattern.geometry()),
        gpu_(preparation.gpu),
        side_(schedule::subblock_side(geometry_)) {
    for (const int tile : {side_, 64}) prepare_sddmm_kernel(tile);
    preparation.later.emplace_back(
        [this, &layer = preparation.layer, &tables = preparation.tables] { build_schedules(layer, tables); });
  }

  [[nodiscard]] std::optional<Choice> choose(const Product& product) const override {
    if (product.kind != ProductKind::kBackwardWeights) return std::nullopt;
    const int64_t entries = product.batch.kept_entries();
    const int64_t rows = product.rows * product.batch.summed_entries();
    if (product.batch.summed_entries() >= kMostItems / ceil_div(product.rows, 16)) return std::nullopt;
    std::optional<Choice> choice;
    double best = std::numeric_limits<double>::infinity();
    for (size_t i = 0; i < schedules_.size(); i++) {
      const SddmmCost& cost = schedules_[i].cost;
      if (entries >= kMostItems / cost.groups) continue;
      const auto [splits, clocks] = cost.best_split(rows, entries, geometry_.rows + geometry_.cols, gpu_);
      if (clocks >= best) continue;
      best = clocks;
      choice = {{.family = kFamily,
                 .variant = schedules_[i].variant,
                 .workspace_bytes = static_cast<size_t>(splits > 1 ? entries * splits * cost.partial_bytes() : 0),
                 .tile_rows = cost.shape.tile,
                 .tile_cols = cost.shape.tile,
                 .stages = stages(cost, step_rows(cost, product)),
                 .splits = splits,
                 .launches = splits > 1 ? 2 : 1,
                 .tensor_cores = true},
                static_cast<int32_t>(i)};
    }
    return choice;
  }

  void launch(const Product& product, const Choice& choice, const Launch& launch) const override {
    const Schedule& chosen = schedules_[choice.candidate];
    const SddmmCost& cost = chosen.cost;
    const int rows = step_rows(cost, product);
    const auto splits = static_cast<uint32_t>(choice.info.splits);
    const auto entries = static_cast<int32_t>(product.batch.kept_entries());
    const auto steps_per_entry = static_cast<uint32_t>(ceil_div(product.rows, rows));
    const auto steps = static_cast<uint32_t>(steps_per_entry * product.batch.summed_entries());
    const auto map = [&](const View& view, int64_t features) {
      // With two stages of large tiles, the next step's lines are worth fetching into L2 beside this one's.
      const bool looks_ahead =
          cost.shape.tile == 64 && stages(cost, rows) == 2 && tiles_by_column(view, product.rows, features);
      return make_tensor_map(view, {product.rows, features, 1, product.batch.entries(0, product.batch.ndim)},
                             {rows, cost.shape.chunk}, looks_ahead ? Fetch::kTwoLines : Fetch::kOneLine);
    };
    const SddmmParams params{
        .x_map = map(product.a, geometry_.rows),
        .dy_map = map(product.b, geometry_.cols),
        .heads = launch.table<schedule::GroupHead>(chosen.heads),
        .chunks = launch.table<schedule::SddmmChunk>(chosen.chunks),
        .groups = FastDivmod(cost.groups),
        .items = cost.groups * splits * entries,
        .ctas = cost.ctas,
        .chunk_entries = cost.most_chunks,
        .chunk_width = cost.shape.chunk,
        .step_rows = rows,
        .stages = static_cast<uint32_t>(stages(cost, rows)),
        .stage_bytes = static_cast<uint32_t>(cost.stage_bytes(rows)),
        .steps_per_entry = FastDivmod(steps_per_entry),
        .steps = {steps, splits},
        .bfloat = product.a.dtype == DType::kBF16,
        .target = {.tiles = launch.table<schedule::SddmmTile>(chosen.tiles),
                   .blocks = launch.table<int32_t>(chosen.blocks),
                   .tile_count = static_cast<int32_t>(cost.tiles),
                   .tile_shift = std::countr_zero(static_cast<unsigned>(cost.shape.tile)),
                   .subblock_shift = std::countr_zero(static_cast<unsigned>(side_)),
                   .rows = static_cast<int32_t>(geometry_.rows),
                   .cols = static_cast<int32_t>(geometry_.cols),
                   .block_rows = FastDivmod(geometry_.block_rows),
                   .block_cols = FastDivmod(geometry_.block_cols),
                   .packed = product.storage == Storage::kPacked,
                   .store = pick_store(product.out, product.epilogue.addend),
                   .store_width = has_aligned_rows(product.out, 16) ? side_ / 16 : 1,
                   .out = product.out,
                   .gate = product.gate,
                   .epilogue = product.epilogue,
                   .partials = splits > 1 ? reinterpret_cast<PartialSums*>(launch.workspace) : nullptr,
                   .entries = entries,
                   .splits = FastDivmod(splits)}};
    launch_sddmm_kernel(cost.shape.tile, params, gpu_, launch.stream);
  }

 private:
  void build_schedules(const Layer& layer, TableBuilder& tables) {
    const schedule::SubblockGrid subblocks =
        cut_into_subblocks(layer.pattern, schedule::Axis::kColumns, schedule::Padding::kKept);
    const auto suits = [&](const SddmmVariant& variant) {
      return variant.shape.tile == side_ || variant.shape.tile == 64;
    };
    const auto* hinted = std::ranges::find(
        kSddmmVariants, hinted_variant(layer.kernel_hint, kFamily, ProductKind::kBackwardWeights), &SddmmVariant::name);
    const bool forced = hinted != kSddmmVariants.end() && suits(*hinted);

    std::deque<schedule::TileGrid> grids;
    std::vector<std::pair<std::string_view, schedule::GroupCut>> cuts;
    for (const SddmmVariant& variant : kSddmmVariants) {
      if (forced ? &variant != hinted : !suits(variant) || !schedule::is_promising(subblocks, variant.shape)) continue;
      if (grids.empty() || grids.back().tiles.side != variant.shape.tile) {
        grids.push_back(cover_with_tiles(subblocks, variant.shape.tile));
      }
      for (const schedule::GroupCount count : group_counts(grids.back(), variant.shape, gpu_.multiprocessors)) {
        cuts.emplace_back(variant.name, schedule::GroupCut(grids.back(), variant.shape, count, gpu_));
      }
    }
    const auto clocks = [&](size_t i, int64_t rows) {
      return cuts[i].second.cost().best_split(rows, 1, geometry_.rows + geometry_.cols, gpu_).clocks;
    };
    const std::vector<size_t> kept = schedule::shortlist(cuts.size(), layer.batch_hint, layer.pattern.blocks(), clocks);
    schedules_.resize(kept.size());
    schedule::parallel_for(kept.size(), layer.pattern.blocks(), [&](size_t i) {
      const auto& [variant, cut] = cuts[kept[i]];
      schedule::SddmmTables written = cut.write_tables(gpu_.multiprocessors);
      schedules_[i] = {variant,
                       cut.cost(),
                       tables.add(std::move(written.heads)),
                       tables.add(std::move(written.tiles)),
                       tables.add(std::move(written.chunks)),
                       tables.add(std::move(written.blocks))};
    });
  }

  /// A column-major operand's lines are a step's rows, and short lines load slowly: it is worth all but two stages.
  [[nodiscard]] int step_rows(const SddmmCost& cost, const Product& product) const {
    const bool by_column = tiles_by_column(product.a, product.rows, geometry_.rows) ||
                           tiles_by_column(product.b, product.rows, geometry_.cols);
    return cost.step_rows(by_column ? 2 : schedule::kSddmmStages);
  }

  static int stages(const SddmmCost& cost, int rows) {
    return std::min(schedule::kSddmmPipelineBytes / cost.stage_bytes(rows), kMostStages);
  }

  Geometry geometry_;
  const Gpu& gpu_;
  int side_;
  std::vector<Schedule> schedules_;
};

}  // namespace

std::unique_ptr<SparseFamily> make_sddmm(Preparation& preparation) {
  const Pattern& pattern = preparation.layer.pattern;
  if (schedule::subblock_side(pattern.geometry()) == 0 || !schedule::fits_sddmm_tables(pattern)) return nullptr;
  return std::make_unique<SddmmFamily>(preparation);
}

VariantNames sddmm_variants() { return names_of(kSddmmVariants); }

}  // namespace bsgemm::cuda::sm90
