// The spmm family: describes a product's operands to TMA, and launches its kernel.
#include "cuda/kernels/spmm/sm90/family.h"

#include <algorithm>
#include <limits>

#include "cuda/kernels/spmm/family.h"
#include "cuda/kernels/spmm/schedule/steps.h"
#include "cuda/kernels/spmm/sm90/params.h"

namespace bsgemm::cuda::sm90 {
namespace {

using schedule::FastDivmod;
using schedule::SubblockFormat;

/// The type of the outputs that can leave in boxes.
DType half_type(const Product& product) { return is_8_bit(product.a.dtype) ? product.dtype : product.a.dtype; }

class WgmmaSpmm final : public SpmmFamily {
 public:
  WgmmaSpmm(Preparation& preparation, const SubblockFormat& format)
      : SpmmFamily(schedule::kSpmmFamily, preparation, schedules_for(format), true), format_(format) {
    if (format.weight_bytes == 2) {
      kernel_ = load_spmm_kernel(format);
    } else if (format.input_bytes == 2) {
      kernel_ = load_widening_spmm_kernel(format);
    } else {
      two_strip_kernel_ = load_two_strip_spmm_kernel(format);
      if (!has_two_warpgroups(format, schedule::SpmmShape{})) kernel_ = load_fp8_spmm_kernel(format);
    }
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
                      .bfloat = half_type(product) == DType::kBF16,
                      .streams_output = chosen.box_width == schedule::kStripWidth &&
                                        streams_output(chosen.cost, entries * product.rows * oriented.features, gpu()),
                      .box_width = chosen.box_width,
                      .partials = partials,
                      .scheduler = scheduler,
                      .input_type = product.a.dtype,
                      .weight_type = product.b.dtype};
    describe_input(oriented.input, {product.rows, oriented.depth, 1, entries}, shape.cta_rows(), params);
    describe_weights(product, oriented, params);
    if (partials.first == nullptr) describe_output(product, {product.rows, oriented.features, 1, entries}, params);
    launch_spmm_kernel(has_two_warpgroups(format_, shape) ? two_strip_kernel_ : kernel_, params, launch.stream);
  }

  [[nodiscard]] bool can_read(const Product& product) const override {
    const Geometry& geometry = pattern().geometry();
    const View& w = product.b;
    const bool has_8_bits = format_.weight_bytes == 1;
    if (has_8_bits && !can_read_8_bits(product)) return false;
    const bool blocks_differ = pattern().blocks() == 1 || product.storage == Storage::kDense || w.block_stride != 0;
    if (format_.side > 16) return blocks_differ;
    const bool is_contiguous =
        has_8_bits ? w.col_stride == geometry.block_rows : w.col_stride == 1 && w.row_stride == geometry.block_cols;
    return product.storage == Storage::kPacked && is_contiguous &&
           (pattern().blocks() == 1 || w.block_stride == int64_t{geometry.block_rows} * geometry.block_cols);
  }

 private:
  static BuildSchedules schedules_for(const SubblockFormat& format) {
    return [format](const Layer& layer, ProductKind product, const schedule::GpuSpec& gpu, TableBuilder& tables) {
      return build_spmm_schedules(layer, product, format, gpu, tables);
    };
  }

  /// No staging layer stands before the kernels for 8 bits.
  [[nodiscard]] bool can_read_8_bits(const Product& product) const {
    const Geometry& geometry = pattern().geometry();
    const View &x = product.a, &w = product.b;
    const bool reads_input =
        format_.input_bytes == 1
            ? is_fp8(x.dtype) && is_fp8(w.dtype) && has_tileable_pairs(x, product.rows, geometry.rows)
            : is_16_bit_float(x.dtype) && is_tileable(x, product.rows, geometry.rows) &&
                  !tiles_by_column(x, product.rows, geometry.rows);
    const bool packed = product.storage == Storage::kPacked;
    // A partial block's padding meets zeros, and in fp8 it may hold NaN.
    const bool sums_over_nan = packed && is_fp8(w.dtype) && geometry.rows % format_.depth != 0;
    // TMA would take a lone pair for a row.
    return product.batch.ndim <= 1 && reads_input && !sums_over_nan && geometry.rows > 2 &&
           has_tileable_pairs(transposed(w), geometry.cols, packed ? geometry.block_rows : geometry.rows);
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
    View weights = oriented.weights;
    if (format_.side == 16) {
      params.weight_map.column_major = weights.row_stride == 1;
      params.weights = static_cast<const uint16_t*>(weights.data);
      params.weight_batch_stride = weights.batch_strides[0];
      params.weight_pitch = static_cast<int32_t>(std::max(weights.row_stride, weights.col_stride));
      return;
    }
    MatrixExtent extent = oriented.weight_extent;
    const BoxExtent subblock{format_.line_bytes() / 2, format_.side};
    BoxExtent box = subblock;
    params.joins_lines = product.storage == Storage::kPacked && box.rows < 64 && extent.rows == box.rows &&
                         extent.cols == box.cols && weights.row_stride * weights.col_stride == box.rows;
    if (params.joins_lines) {
      const bool by_column = weights.row_stride == 1;
      const int lines = format_.bytes() / 128;
      (by_column ? weights.col_stride : weights.row_stride) = 64;
      box = by_column ? BoxExtent{64, lines} : BoxExtent{lines, 64};
      extent.rows = box.rows;
      extent.cols = box.cols;
    }
    params.weight_map = make_tensor_map(weights, extent, box);
    params.block_depth = FastDivmod(ceil_div(oriented.weight_extent.rows, subblock.rows));
    params.block_width = FastDivmod(ceil_div(oriented.weight_extent.cols, subblock.cols));
    params.dense_weights = product.storage == Storage::kDense;
  }

  static void describe_output(const Product& product, const MatrixExtent& extent, SpmmParams& params) {
    const bool by_column = tiles_by_column(product.out, extent.rows, extent.cols);
    const auto fits_boxes = [&](const View& view) {
      return view.data == nullptr || (view.dtype == half_type(product) && can_store_boxes(view, extent, by_column));
    };
    const Epilogue& epilogue = product.epilogue;
    params.out = product.out;
    params.epilogue = epilogue;
    params.scales = scales_of(product);
    params.boxed_output = fits_boxes(product.out) && fits_boxes(epilogue.addend) && fits_boxes(epilogue.preactivation);
    if (!params.boxed_output) return;
    params.only_rounds = is_identity(epilogue);
    const BoxExtent box{kHalfRows, params.box_width};
    params.out_map = make_tensor_map(product.out, extent, box);
    if (epilogue.addend.data != nullptr) params.addend_map = make_tensor_map(epilogue.addend, extent, box);
    if (epilogue.preactivation.data != nullptr)
      params.preactivation_map = make_tensor_map(epilogue.preactivation, extent, box);
  }

  SubblockFormat format_;
  SpmmKernel kernel_{}, two_strip_kernel_{};
};

std::unique_ptr<SparseFamily> make_family(Preparation& preparation, const SubblockFormat& format) {
  const Pattern& pattern = preparation.layer.pattern;
  if (format.side == 0 || pattern.blocks() == 0 || !schedule::fits_spmm_tables(pattern)) return nullptr;
  return std::make_unique<WgmmaSpmm>(preparation, format);
}

}  // namespace

std::unique_ptr<SparseFamily> make_spmm(Preparation& preparation) {
  return make_family(preparation, {schedule::subblock_side(preparation.layer.pattern.geometry())});
}

std::unique_ptr<SparseFamily> make_widening_spmm(Preparation& preparation) {
  if (!is_16_bit_float(preparation.layer.dtype)) return nullptr;
  const int side = schedule::subblock_side(preparation.layer.pattern.geometry());
  return make_family(preparation, {.side = side, .weight_bytes = 1});
}

std::unique_ptr<SparseFamily> make_fp8_spmm(Preparation& preparation) {
  return make_family(preparation, schedule::fp8_format(preparation.layer.pattern.geometry()));
}

VariantNames spmm_variants() { return names_of(schedule::kSpmmVariants); }

}  // namespace bsgemm::cuda::sm90
