#include "cuda/kernels/sddmm/family.h"

#include <algorithm>
#include <bit>
#include <deque>

#include "core/hint.h"
#include "cuda/kernels/sddmm/schedule/tile_groups.h"
#include "cuda/runtime/views.h"
#include "cuda/schedule/planning.h"

namespace bsgemm::cuda {
namespace {

using schedule::FastDivmod;
using schedule::SddmmCost;
using schedule::SddmmVariant;

constexpr int64_t kMostItems = int64_t{1} << 30;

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

}  // namespace

SddmmFamily::SddmmFamily(std::string_view name, std::span<const SddmmVariant> variants, Preparation& preparation)
    : name_(name),
      variants_(variants),
      geometry_(preparation.layer.pattern.geometry()),
      gpu_(preparation.gpu),
      side_(std::min(schedule::subblock_side(geometry_), variants.back().shape.tile)),
      absent_elements_(static_cast<double>(geometry_.grid_rows() * int64_t{geometry_.grid_cols()} -
                                           preparation.layer.pattern.blocks()) *
                       geometry_.block_rows * geometry_.block_cols) {
  prepare_sddmm_reduce();
  preparation.later.emplace_back(
      [this, &layer = preparation.layer, &tables = preparation.tables] { build_schedules(layer, tables); });
}

std::optional<Choice> SddmmFamily::choose(const Product& product) const {
  if (product.kind != ProductKind::kBackwardWeights || !can_read(product)) return std::nullopt;
  const int64_t entries = product.batch.kept_entries();
  const int64_t rows = product.rows * product.batch.summed_entries() * size_of(product.a.dtype) / 2;
  if (product.batch.summed_entries() >= kMostItems / ceil_div(product.rows, 8)) return std::nullopt;
  std::optional<Choice> choice;
  double best = std::numeric_limits<double>::infinity();
  for (size_t i = 0; i < schedules_.size(); i++) {
    const SddmmCost& cost = schedules_[i].cost;
    if (entries >= kMostItems / cost.groups) continue;
    const auto [split, clocks] = best_split(cost, rows, entries, product.storage);
    if (clocks >= best) continue;
    best = clocks;
    choice = {{.family = name_,
               .variant = schedules_[i].variant,
               .workspace_bytes =
                   static_cast<size_t>(split.takes_second_kernel() ? entries * split.parts * cost.partial_bytes() : 0),
               .tile_rows = cost.shape.tile,
               .tile_cols = cost.shape.tile,
               .stages = pipeline(cost, product).stages,
               .splits = split.parts,
               .launches = split.takes_second_kernel() ? 2 : 1,
               .tensor_cores = true},
              static_cast<int32_t>(i)};
  }
  return choice;
}

void SddmmFamily::launch_covered(const Product& product, const Choice& choice, const Launch& launch,
                                 const CoveredBlocks& blocks) const {
  const Schedule& chosen = schedules_[choice.candidate];
  const SddmmCost& cost = chosen.cost;
  const auto [rows, stages] = pipeline(cost, product);
  const auto splits = static_cast<uint32_t>(choice.info.splits);
  const bool second_kernel_adds = choice.info.launches > 1;
  const auto entries = static_cast<int32_t>(product.batch.kept_entries());
  const auto steps_per_entry = static_cast<uint32_t>(ceil_div(product.rows, rows));
  const auto steps = static_cast<uint32_t>(steps_per_entry * product.batch.summed_entries());
  const SddmmWork work{
      .heads = launch.table<schedule::GroupHead>(chosen.heads),
      .chunks = launch.table<schedule::SddmmChunk>(chosen.chunks),
      .groups = FastDivmod(cost.groups),
      .items = cost.groups * splits * entries,
      .ctas = cost.ctas,
      .cluster_adds = splits > 1 && !second_kernel_adds,
      .chunk_entries = cost.most_chunks,
      .chunk_width = cost.shape.chunk,
      .step_rows = rows,
      .stages = static_cast<uint32_t>(stages),
      .stage_bytes = static_cast<uint32_t>(cost.stage_bytes(rows) * size_of(product.a.dtype) / 2),
      .steps_per_entry = FastDivmod(steps_per_entry),
      .steps = {steps, splits},
      .bfloat = product.a.dtype == DType::kBF16,
      .target = {.tiles = launch.table<schedule::SddmmTile>(chosen.tiles),
                 .blocks = launch.table<int32_t>(chosen.blocks),
                 .covered_blocks = blocks.table,
                 .cover_shift = std::countr_zero(static_cast<unsigned>(geometry_.block_rows)),
                 .tile_count = static_cast<int32_t>(cost.tiles),
                 .tile_shift = std::countr_zero(static_cast<unsigned>(cost.shape.tile)),
                 .subblock_shift = std::countr_zero(static_cast<unsigned>(side_)),
                 .rows = static_cast<int32_t>(geometry_.rows),
                 .cols = static_cast<int32_t>(geometry_.cols),
                 .block_rows = FastDivmod(blocks.block_rows),
                 .block_cols = FastDivmod(blocks.block_cols),
                 .packed = product.storage == Storage::kPacked,
                 .store = pick_store(product.out, product.epilogue.addend),
                 .store_width = has_aligned_rows(product.out, 16) ? side_ / 16 : 1,
                 .out = product.out,
                 .gate = product.gate,
                 .epilogue = product.epilogue,
                 .partials = second_kernel_adds ? reinterpret_cast<PartialSums*>(launch.workspace) : nullptr,
                 .entries = entries,
                 .splits = FastDivmod(splits)}};
  launch_items(product, cost, work, launch.stream);
  if (second_kernel_adds) launch_sddmm_reduce(work.target, launch.stream);
}

SddmmCost::Best SddmmFamily::best_split(const SddmmCost& cost, int64_t rows, int64_t entries, Storage storage) const {
  SddmmCost::Best best = cost.best_split(rows, entries, geometry_.rows + geometry_.cols, gpu_);
  // Large groups leave no registers for the kernel that zeroes the absent blocks, which then has to wait.
  if (cost.shape.large && storage == Storage::kDense) {
    best.clocks += 2 * static_cast<double>(entries) * absent_elements_ / gpu_.memory_bytes_per_clock;
  }
  return best;
}

bool SddmmFamily::reads_by_column(const Product& product) const {
  return tiles_by_column(product.a, product.rows, geometry_.rows) ||
         tiles_by_column(product.b, product.rows, geometry_.cols);
}

void SddmmFamily::build_schedules(const Layer& layer, TableBuilder& tables) {
  const schedule::SubblockGrid subblocks =
      cut_into_subblocks(layer.pattern, schedule::Axis::kColumns, schedule::Padding::kKept, side_);
  const std::vector<SddmmVariant> variants = schedule::variants_worth_cutting(
      variants_, subblocks, hinted_variant(layer.kernel_hint, name_, ProductKind::kBackwardWeights));
  std::deque<schedule::TileGrid> grids;
  std::vector<std::pair<std::string_view, schedule::GroupCut>> cuts;
  for (const SddmmVariant& variant : variants) {
    if (grids.empty() || grids.back().tiles.side != variant.shape.tile) {
      grids.push_back(cover_with_tiles(subblocks, variant.shape.tile));
    }
    for (const schedule::GroupCount count : group_counts(grids.back(), variant.shape, gpu_)) {
      // A large group that would hold no more than a usual one gains nothing.
      const bool is_large =
          std::ssize(grids.back().tiles.lines.entries) > int64_t{count.groups} * schedule::SddmmShape{}.most_tiles();
      if (variant.shape.large && !is_large && variants.size() > 1) continue;
      cuts.emplace_back(variant.name, schedule::GroupCut(grids.back(), variant.shape, count, gpu_));
    }
  }
  const auto clocks = [&](size_t i, int64_t rows) {
    return best_split(cuts[i].second.cost(), rows, 1, layer.storage).clocks;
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

}  // namespace bsgemm::cuda
