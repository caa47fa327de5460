#include "cuda/kernels/generic/families.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>

#include "core/hint.h"
#include "cuda/kernels/generic/params.h"
#include "cuda/layer/transfer.h"
#include "cuda/runtime/launch.h"
#include "cuda/runtime/views.h"

namespace bsgemm::cuda::generic {
namespace {

constexpr std::string_view kFamily = "simt";

struct Arithmetic {
  TiledKernel (*kernel)(int shape);
  std::span<const TileShape> shapes;
};

constexpr Arithmetic kFp32{fp32_kernel, kTileShapes};
constexpr Arithmetic kFp64{fp64_kernel, std::span(kTileShapes).first(shape_count(DType::kF64))};

const Arithmetic& arithmetic_for(DType dtype) { return dtype == DType::kF64 ? kFp64 : kFp32; }

/// The output as equal strips that tiles may not cross: block columns of y or dx, or blocks of dW.
struct Strips {
  int64_t count, rows, cols;

  [[nodiscard]] int64_t tiles(const TileShape& shape) const {
    return count * ceil_div(rows, shape.rows) * ceil_div(cols, shape.cols);
  }
};

Strips strips_of(const Product& product, const Pattern& pattern) {
  const Geometry& geometry = pattern.geometry();
  const int64_t entries = product.batch.kept_entries();
  if (product.kind == ProductKind::kBackwardWeights) {
    return {entries * pattern.blocks(), geometry.block_rows, geometry.block_cols};
  }
  if (product.kind == ProductKind::kForward) {
    return {entries * pattern.by_col().count(), product.rows, std::min<int64_t>(geometry.block_cols, geometry.cols)};
  }
  return {entries * pattern.by_row().count(), product.rows, std::min<int64_t>(geometry.block_rows, geometry.rows)};
}

Strips strips_of(const DenseProduct& dense) {
  return {dense.product.batch.kept_entries(), dense.out_rows, dense.out_cols};
}

/// An operand with a term in each of its `terms` rows. It has edges at multiples of the last two numbers.
struct Operand {
  View view;
  int64_t terms, sides, term_edges, side_edges;
};

OperandOrder order_of(const Operand& operand) {
  const View& view = operand.view;
  const bool terms_adjacent = is_column_major(view);
  const View lines = terms_adjacent ? transposed(view) : view;
  const int64_t edges = terms_adjacent ? operand.term_edges : operand.side_edges;
  const bool wide = !is_16_bit_float(view.dtype) && has_aligned_rows(lines, kWidestVectorBytes) &&
                    edges % (kWidestVectorBytes / size_of(view.dtype)) == 0;
  return {view.col_stride, terms_adjacent, wide};
}

/// Counts a term's multiply-adds and loads. Too few tiles to fill the GPU take as long as enough of them would.
int cheapest_shape(const Arithmetic& arithmetic, const Strips& strips, const Gpu& gpu) {
  constexpr int kMultiplyAddsPerLoad = 16;
  const auto cost = [&](const TileShape& shape) {
    const int64_t tiles = std::max(strips.tiles(shape), int64_t{2} * gpu.multiprocessors);
    return static_cast<double>(tiles) * (shape.rows * shape.cols + kMultiplyAddsPerLoad * (shape.rows + shape.cols));
  };
  return static_cast<int>(std::ranges::min_element(arithmetic.shapes, {}, cost) - arithmetic.shapes.begin());
}

Choice choose_shape(const Arithmetic& arithmetic, const Strips& strips, std::string_view hinted, const Gpu& gpu) {
  const auto found = std::ranges::find(arithmetic.shapes, hinted, &TileShape::name);
  const int index = found == arithmetic.shapes.end() ? cheapest_shape(arithmetic, strips, gpu)
                                                     : static_cast<int>(found - arithmetic.shapes.begin());
  const TileShape& shape = arithmetic.shapes[index];
  return {.info = {.family = kFamily,
                   .variant = shape.name,
                   .tile_rows = shape.rows,
                   .tile_cols = shape.cols,
                   .stages = 2,
                   .launches = strips.count > 0 ? 1 : 0},
          .candidate = index};
}

void prepare_kernels(const Arithmetic& arithmetic) {
  for (int shape = 0; shape < std::ssize(arithmetic.shapes); shape++) {
    const TiledKernel kernel = arithmetic.kernel(shape);
    load_kernel(kernel.entry, kernel.shared_bytes);
  }
}

/// `work` has its product, pattern and operand orders.
void launch_tiles(const Arithmetic& arithmetic, TiledProduct work, const Strips& strips, int shape_index,
                  const Launch& launch) {
  const TileShape& shape = arithmetic.shapes[shape_index];
  work.out_column_major = is_column_major(work.product.out);
  work.tiles_down = static_cast<int32_t>(ceil_div(strips.rows, shape.rows));
  work.tiles_across = static_cast<int32_t>(ceil_div(strips.cols, shape.cols));
  work.tiles = strips.tiles(shape);
  const TiledKernel kernel = arithmetic.kernel(shape_index);
  GridShape grid = strided_grid(work.tiles, kThreads);
  grid.shared_bytes = kernel.shared_bytes;
  launch_kernel(kernel.entry, grid, launch.stream, work);
}

class TiledFamily final : public SparseFamily {
 public:
  explicit TiledFamily(const Preparation& preparation)
      : arithmetic_(arithmetic_for(preparation.layer.dtype)),
        gpu_(preparation.gpu),
        pattern_(preparation.pattern),
        hint_(preparation.layer.kernel_hint) {
    prepare_kernels(arithmetic_);
    load_transfer_kernels();
  }

  [[nodiscard]] std::optional<Choice> choose(const Product& product) const override {
    Choice choice = choose_shape(arithmetic_, strips_of(product, pattern_.host()),
                                 hinted_variant(hint_, kFamily, product.kind), gpu_);
    if (has_absent_blocks_to_fill(product, pattern_.host())) choice.info.launches++;
    return choice;
  }

  void launch(const Product& product, const Choice& choice, const Launch& launch) const override {
    fill_absent_blocks(product, pattern_, launch);
    const Strips strips = strips_of(product, pattern_.host());
    if (strips.count == 0) return;

    TiledProduct work{.product = product, .pattern = pattern_.device(launch)};
    if (product.kind == ProductKind::kBackwardInput) {
      work.product.kind = ProductKind::kForward;
      work.product.b = transposed(product.b);
      work.pattern = transposed(work.pattern);
    }
    const Geometry& geometry = work.pattern.geometry;
    // Vectors must not cross the edge of a block or of the matrix.
    const int64_t k_edges = std::gcd(geometry.rows, geometry.block_rows);
    const int64_t n_edges = std::gcd(geometry.cols, geometry.block_cols);
    const int64_t rows = product.rows;
    if (product.kind == ProductKind::kBackwardWeights) {
      work.a = order_of({product.a, rows, geometry.rows, rows, k_edges});
      work.b = order_of({product.b, rows, geometry.cols, rows, n_edges});
    } else {
      const bool packed = product.storage == Storage::kPacked;
      work.a = order_of({transposed(product.a), geometry.rows, rows, k_edges, rows});
      work.b = order_of({work.product.b, packed ? geometry.block_rows : geometry.rows,
                         packed ? geometry.block_cols : geometry.cols, k_edges, n_edges});
    }
    launch_tiles(arithmetic_, work, strips, choice.candidate, launch);
  }

 private:
  const Arithmetic& arithmetic_;
  const Gpu& gpu_;
  PatternTables pattern_;
  std::string_view hint_;
};

class DenseTiledFamily final : public DenseFamily {
 public:
  explicit DenseTiledFamily(const Gpu& gpu) : gpu_(gpu) {}

  [[nodiscard]] std::optional<Choice> choose(const DenseProduct& dense) const override {
    return choose_shape(arithmetic_for(dense.product.a.dtype), strips_of(dense), dense.variant_of(kFamily), gpu_);
  }

  void launch(const DenseProduct& dense, const Choice& choice, const Launch& launch) const override {
    const Arithmetic& arithmetic = arithmetic_for(dense.product.a.dtype);
    (&arithmetic == &kFp64 ? first_in_fp64_ : first_launch_).prepare([&] { prepare_kernels(arithmetic); });
    const int64_t terms = dense.product.rows;
    const TiledProduct work{.product = dense.product,
                            .pattern = {.geometry = {.rows = dense.out_rows, .cols = dense.out_cols}},
                            .dense = true,
                            .a = order_of({dense.product.a, terms, dense.out_rows, terms, dense.out_rows}),
                            .b = order_of({dense.product.b, terms, dense.out_cols, terms, dense.out_cols})};
    launch_tiles(arithmetic, work, strips_of(dense), choice.candidate, launch);
  }

 private:
  const Gpu& gpu_;
  FirstLaunch first_launch_, first_in_fp64_;
};

}  // namespace

std::unique_ptr<SparseFamily> make_simt(Preparation& preparation) { return std::make_unique<TiledFamily>(preparation); }

std::unique_ptr<DenseFamily> make_dense_simt(const Gpu& gpu) { return std::make_unique<DenseTiledFamily>(gpu); }

VariantNames tiled_variants() { return names_of(kTileShapes); }

}  // namespace bsgemm::cuda::generic
