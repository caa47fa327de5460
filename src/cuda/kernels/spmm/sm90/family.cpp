// The spmm family: describes a product's operands to TMA, and launches its kernel.
#include "cuda/kernels/spmm/sm90/family.h"

#include <limits>

#include "cuda/kernels/spmm/family.h"
#include "cuda/kernels/spmm/schedule/steps.h"
#include "cuda/kernels/spmm/sm90/params.h"

namespace bsgemm::cuda::sm90 {
namespace {

using schedule::FastDivmod;

class WgmmaSpmm final : public SpmmFamily {
 public:
  explicit WgmmaSpmm(Preparation& preparation)
      : SpmmFamily(schedule::kSpmmFamily, preparation, schedule::build_spmm_schedules, true),
        side_(schedule::subblock_side(pattern().geometry())) {
    prepare_spmm_kernel(side_);
  }

 protected:
  void launch_tiles(const Tiled& tiled, const Launch& launch) const override {
    const auto& [product, oriented, chosen, row_tiles, scheduler, partials] = tiled;
    const schedule::SpmmShape& shape = chosen.cost.shape;
    const int64_t entries = product.batch.kept_entries();
    SpmmParams params{.heads = launch.table<schedule::TileHead>(chosen.heads),
                      .steps = launch.table<schedule::KStep>(chosen.steps),
                      .words = launch.table<uint32_t>(chosen.words),
                      .row_groups = shape.row_groups,
                      .strips = shape.strips,
                      .ranks = shape.ranks,
                      .row_ranks = shape.row_ranks,
                      .ring_bytes = static_cast<uint32_t>(shape.ring_bytes(chosen.cost.result_room)),
                      .results_in_ring = chosen.cost.result_room == schedule::ResultRoom::kOwnStep,
                      .row_tiles_per_entry = row_tiles,
                      .rows = static_cast<int32_t>(product.rows),
                      .features = static_cast<int32_t>(oriented.features),
                      .bfloat = product.a.dtype == DType::kBF16,
                      .box_width = chosen.box_width,
                      .partials = partials,
                      .scheduler = scheduler};
    describe_input(product.a, {product.rows, oriented.depth, 1, entries}, shape.cta_rows(), params);
    describe_weights(product, oriented, params);
    if (partials.first == nullptr) describe_output(product, {product.rows, oriented.features, 1, entries}, params);
    launch_spmm_kernel(side_, params, launch.stream);
  }

  [[nodiscard]] bool can_read(const Product& product) const override {
    const Geometry& geometry = pattern().geometry();
    const View& w = product.b;
    const bool blocks_differ = pattern().blocks() == 1 || product.storage == Storage::kDense || w.block_stride != 0;
    if (side_ > 16) return blocks_differ;
    return product.storage == Storage::kPacked && w.col_stride == 1 && w.row_stride == geometry.block_cols &&
           (pattern().blocks() == 1 || w.block_stride == int64_t{geometry.block_rows} * geometry.block_cols);
  }

 private:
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
      params.weight_pitch = pattern().geometry().block_cols;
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

  int side_;
};

}  // namespace

std::unique_ptr<SparseFamily> make_spmm(Preparation& preparation) {
  const Layer& layer = preparation.layer;
  if (schedule::subblock_side(layer.pattern.geometry()) == 0 || !schedule::fits_spmm_tables(layer.pattern))
    return nullptr;
  return std::make_unique<WgmmaSpmm>(preparation);
}

VariantNames spmm_variants() { return names_of(schedule::kSpmmVariants); }

}  // namespace bsgemm::cuda::sm90
