// The spmm family: picks one of the plan's schedules for a product, and turns that into a launch.
#include "cuda/kernels/spmm/sm90/family.h"

#include <array>
#include <limits>

#include "core/hint.h"
#include "cuda/kernels/spmm/schedule/steps.h"
#include "cuda/kernels/spmm/schedule/variants.h"
#include "cuda/kernels/spmm/sm90/params.h"
#include "cuda/runtime/views.h"

namespace bsgemm::cuda::sm90 {
namespace {

using schedule::FastDivmod;
using schedule::SpmmSchedule;

/// The grid that adds up splits has a side for the batch's entries, and one for the rows.
constexpr int64_t kMostGridExtent = 65535;

/// A product's operands, with W turned so that its rows are summed over.
struct Oriented {
  int64_t depth, features;
  View weights;
  MatrixExtent weight_extent;

  Oriented(const Pattern& pattern, const Product& product) : weights(product.b) {
    const Geometry& geometry = pattern.geometry();
    depth = geometry.rows;
    features = geometry.cols;
    weight_extent = product.storage == Storage::kDense
                        ? MatrixExtent{geometry.rows, geometry.cols}
                        : MatrixExtent{geometry.block_rows, geometry.block_cols, pattern.blocks()};
    weight_extent.entries = product.batch.kept_entries();
    if (product.kind == ProductKind::kBackwardInput) {
      std::swap(depth, features);
      std::swap(weight_extent.rows, weight_extent.cols);
      weights = transposed(weights);
    }
  }
};

class SpmmFamily final : public SparseFamily {
 public:
  explicit SpmmFamily(Preparation& preparation)
      : pattern_(preparation.layer.pattern),
        gpu_(preparation.gpu),
        side_(schedule::subblock_side(pattern_.geometry())) {
    for (const ProductKind product : {ProductKind::kForward, ProductKind::kBackwardInput}) {
      preparation.later.emplace_back([this, product, &layer = preparation.layer, &tables = preparation.tables] {
        schedules_.at(index_of(product)) = build_spmm_schedules(layer, product, gpu_, tables);
      });
    }
    prepare_spmm_kernel(side_);
    prepare_spmm_reduce();
  }

  [[nodiscard]] std::optional<Choice> choose(const Product& product) const override {
    if (product.kind == ProductKind::kBackwardWeights || product.gate.data != nullptr || !can_read_weights(product)) {
      return std::nullopt;
    }
    std::optional<Choice> choice;
    double best = std::numeric_limits<double>::infinity();
    const std::vector<SpmmSchedule>& schedules = schedules_for(product);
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
      choice = {{.family = schedule::kSpmmFamily,
                 .variant = schedules[i].variant,
                 .workspace_bytes = static_cast<size_t>(partial_bytes),
                 .tile_rows = cost.shape.rows(),
                 .tile_cols = cost.shape.cols(),
                 .stages = schedule::kStepsInFlight,
                 .splits = schedules[i].most_parts,
                 .launches = is_split ? 2 : 1,
                 .tensor_cores = true},
                static_cast<int32_t>(i)};
    }
    return choice;
  }

  void launch(const Product& product, const Choice& choice, const Launch& launch) const override {
    const SpmmSchedule& chosen = schedules_for(product)[choice.candidate];
    const Oriented oriented(pattern_, product);
    SpmmParams params = describe_mainloop(product, oriented, chosen, launch);
    const auto entries = static_cast<int32_t>(product.batch.kept_entries());
    if (chosen.most_parts == 1) {
      describe_output(product, {product.rows, oriented.features, 1, entries}, params);
      launch_spmm_kernel(side_, params, launch.stream);
      return;
    }
    params.partials = {reinterpret_cast<PartialSums*>(launch.workspace), ceil_div(params.rows, schedule::kSliceWidth),
                       chosen.partials};
    launch_spmm_kernel(side_, params, launch.stream);
    launch_spmm_reduce({.partials = params.partials,
                        .first_partials = launch.table<int32_t>(chosen.first_partials),
                        .most_parts = chosen.most_parts,
                        .entries = entries,
                        .rows = params.rows,
                        .features = params.features,
                        .only_rounds = is_identity(product.epilogue),
                        .out = product.out,
                        .epilogue = product.epilogue},
                       launch.stream);
  }

 private:
  /// The least that they can be.
  [[nodiscard]] double operand_bytes(const Product& product) const {
    const Geometry& geometry = pattern_.geometry();
    return 2.0 * static_cast<double>(product.rows) * static_cast<double>(geometry.rows + geometry.cols) +
           2.0 * pattern_.blocks() * geometry.block_rows * geometry.block_cols;
  }

  /// All but where the results go.
  [[nodiscard]] SpmmParams describe_mainloop(const Product& product, const Oriented& oriented,
                                             const SpmmSchedule& chosen, const Launch& launch) const {
    const schedule::SpmmShape& shape = chosen.cost.shape;
    const int64_t entries = product.batch.kept_entries();
    const int64_t row_tiles = ceil_div(product.rows, shape.rows());
    const auto schedule_tiles = [&](int32_t count) {
      return schedule::schedule_tiles(chosen.cost, count, {oriented.depth, oriented.features}, gpu_);
    };
    SpmmParams params{.heads = launch.table<schedule::TileHead>(chosen.heads),
                      .steps = launch.table<schedule::KStep>(chosen.steps),
                      .words = launch.table<uint32_t>(chosen.words),
                      .row_groups = shape.row_groups,
                      .strips = shape.strips,
                      .ranks = shape.ranks,
                      .row_ranks = shape.row_ranks,
                      .ring_bytes = static_cast<uint32_t>(shape.ring_bytes(chosen.cost.result_room)),
                      .results_in_ring = chosen.cost.result_room == schedule::ResultRoom::kOwnStep,
                      .row_tiles_per_entry = FastDivmod(row_tiles),
                      .rows = static_cast<int32_t>(product.rows),
                      .features = static_cast<int32_t>(oriented.features),
                      .bfloat = product.a.dtype == DType::kBF16,
                      .box_width = chosen.box_width,
                      .scheduler = chosen.schedulers->find(static_cast<int32_t>(entries * row_tiles), schedule_tiles)};
    describe_input(product.a, {product.rows, oriented.depth, 1, entries}, shape.cta_rows(), params);
    describe_weights(product, oriented, params);
    return params;
  }

  [[nodiscard]] const std::vector<SpmmSchedule>& schedules_for(const Product& product) const {
    return schedules_.at(index_of(product.kind));
  }

  [[nodiscard]] bool can_read_weights(const Product& product) const {
    const Oriented oriented(pattern_, product);
    if (!is_tileable(oriented.weights, oriented.weight_extent.rows, oriented.weight_extent.cols)) return false;
    const Geometry& geometry = pattern_.geometry();
    const View& w = product.b;
    const bool blocks_differ = pattern_.blocks() == 1 || product.storage == Storage::kDense || w.block_stride != 0;
    if (side_ > 16) return blocks_differ;
    return product.storage == Storage::kPacked && w.col_stride == 1 && w.row_stride == geometry.block_cols &&
           (pattern_.blocks() == 1 || w.block_stride == int64_t{geometry.block_rows} * geometry.block_cols);
  }

  static void describe_input(const View& input, const MatrixExtent& extent, int tile_rows, SpmmParams& params) {
    const bool by_column = tiles_by_column(input, extent.rows, extent.cols);
    params.input_map = make_tensor_map(input, extent, {by_column ? kHalfRows : tile_rows, schedule::kChunkWidth});
    const auto short_rows = static_cast<int>(by_column ? 0 : extent.rows % tile_rows);
    params.short_row =
        short_rows == 0 ? std::numeric_limits<int32_t>::max() : static_cast<int32_t>(extent.rows - short_rows);
    if (short_rows == 0) return;
    params.short_input_map = make_tensor_map(input, extent, {short_rows, schedule::kChunkWidth}).descriptor;
    params.short_chunk_bytes = 2 * short_rows * schedule::kChunkWidth;
  }

  void describe_weights(const Product& product, const Oriented& oriented, SpmmParams& params) const {
    if (side_ == 16) {
      params.weight_map.column_major = product.kind == ProductKind::kBackwardInput;
      params.weights = static_cast<const uint16_t*>(product.b.data);
      params.weight_batch_stride = product.b.batch_strides[0];
      params.weight_pitch = pattern_.geometry().block_cols;
      return;
    }
    View weights = oriented.weights;
    MatrixExtent extent = oriented.weight_extent;
    BoxExtent box{side_, side_};
    params.joins_lines = product.storage == Storage::kPacked && extent.rows == 32 && extent.cols == 32 &&
                         weights.row_stride * weights.col_stride == 32;
    if (params.joins_lines) {
      const bool by_column = weights.row_stride == 1;
      (by_column ? weights.col_stride : weights.row_stride) = 64;
      box = by_column ? BoxExtent{64, 16} : BoxExtent{16, 64};
      extent.rows = box.rows;
      extent.cols = box.cols;
    }
    params.weight_map = make_tensor_map(weights, extent, box);
    params.block_depth = FastDivmod(ceil_div(oriented.weight_extent.rows, side_));
    params.block_width = FastDivmod(ceil_div(oriented.weight_extent.cols, side_));
    params.dense_weights = product.storage == Storage::kDense;
  }

  static void describe_output(const Product& product, const MatrixExtent& extent, SpmmParams& params) {
    const bool by_column = tiles_by_column(product.out, extent.rows, extent.cols);
    const auto fits_boxes = [&](const View& view) {
      return view.data == nullptr || (view.dtype == product.a.dtype && can_store_boxes(view, extent, by_column));
    };
    const Epilogue& epilogue = product.epilogue;
    params.out = product.out;
    params.epilogue = epilogue;
    params.boxed_output = fits_boxes(product.out) && fits_boxes(epilogue.addend) && fits_boxes(epilogue.preactivation);
    if (!params.boxed_output) return;
    params.only_rounds = is_identity(epilogue);
    const BoxExtent box{kHalfRows, params.box_width};
    params.out_map = make_tensor_map(product.out, extent, box);
    if (epilogue.addend.data != nullptr) params.addend_map = make_tensor_map(epilogue.addend, extent, box);
    if (epilogue.preactivation.data != nullptr)
      params.preactivation_map = make_tensor_map(epilogue.preactivation, extent, box);
  }

  const Pattern& pattern_;
  const Gpu& gpu_;
  int side_;
  std::array<std::vector<SpmmSchedule>, 2> schedules_;
};

}  // namespace

std::unique_ptr<SparseFamily> make_spmm(Preparation& preparation) {
  const Layer& layer = preparation.layer;
  if (schedule::subblock_side(layer.pattern.geometry()) == 0 || !schedule::fits_spmm_tables(layer.pattern))
    return nullptr;
  return std::make_unique<SpmmFamily>(preparation);
}

VariantNames spmm_variants() { return names_of(schedule::kSpmmVariants); }

}  // namespace bsgemm::cuda::sm90
