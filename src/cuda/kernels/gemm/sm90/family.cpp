// The gemm family: its tiles, and the launch of its kernel.
#include "cuda/kernels/gemm/sm90/family.h"

#include <algorithm>
#include <array>

#include "cuda/kernels/gemm/family.h"
#include "cuda/kernels/gemm/sm90/params.h"

namespace bsgemm::cuda::sm90 {
namespace {

using schedule::FastDivmod;

/// Those that fp8 has no kernel for come last.
constexpr std::array<GemmVariant, 7> kVariants = {{{"256x256", {2, 256, 2}},
                                                   {"128x256", {2, 256, 1}},
                                                   {"256x128", {2, 128, 2}},
                                                   {"128x128", {2, 128, 1}},
                                                   {"64x128", {1, 128, 1}},
                                                   {"128x64", {2, 64, 1}},
                                                   {"64x64", {1, 64, 1}}}};

constexpr size_t kFp8Variants = 5;

bool can_read_fp8(const DenseProduct& dense) {
  const Product& product = dense.product;
  const auto can_read = [&](const View& view, int64_t lines) {
    return is_fp8(view.dtype) && has_tileable_pairs(transposed(view), lines, product.rows);
  };
  // TMA would take a lone pair for a line across the sum.
  return dense.called_as == ProductKind::kForward && product.batch.ndim <= 1 && product.rows > 2 &&
         can_read(product.a, dense.out_rows) && can_read(product.b, dense.out_cols);
}

/// The product as the kernel loads it, with fp8 operands in pairs along the sum.
Product as_loaded(Product product) {
  if (!is_fp8(product.a.dtype)) return product;
  for (View* view : {&product.a, &product.b}) *view = transposed(as_pairs(transposed(*view)));
  product.rows /= 2;
  return product;
}

/// Enough for a whole tile, so that no warp waits for its own stores.
int buffers(const schedule::DenseShape& shape) { return std::max(shape.cols / kSubtileCols, 2); }

DenseStages pipeline(const schedule::DenseShape& shape) {
  return {shape.row_groups + shape.cols / kBoxSide, shape.row_groups, buffers(shape)};
}

class WgmmaGemm final : public GemmFamily {
 public:
  WgmmaGemm(const Gpu& gpu, bool fp8)
      : GemmFamily("gemm", std::span(kVariants).first(fp8 ? kFp8Variants : kVariants.size()), gpu), fp8_(fp8) {}

  [[nodiscard]] std::optional<Choice> choose(const DenseProduct& given) const override {
    if (fp8_ && !can_read_fp8(given)) return std::nullopt;
    return GemmFamily::choose(given);
  }

 protected:
  [[nodiscard]] int32_t stages(int variant) const override {
    return static_cast<int32_t>(pipeline(kVariants.at(variant).shape).stages);
  }

  void prepare_kernels() const override { prepare_gemm_kernels(fp8_); }

  void launch_tiles(const Tiled& tiled, int variant, cudaStream_t stream) const override {
    const Product product = as_loaded(tiled.product);
    const schedule::DenseWork& work = tiled.work;
    const schedule::DenseShape& shape = kVariants.at(variant).shape;
    const bool few_lines = work.rows < kBoxSide && tiles_by_column(product.a, product.rows, work.rows);
    const int a_lines = few_lines ? static_cast<int>(work.rows) : kBoxSide;
    const auto map = [&](const View& view, int64_t side, int box_side) {
      return make_tensor_map(view, {product.rows, side, 1, product.batch.entries(0, product.batch.ndim)},
                             {kBoxSide, box_side});
    };
    const GemmParams params{
        .a_map = map(product.a, work.rows, a_lines),
        .b_map = map(product.b, work.cols, kBoxSide),
        .target = {product.out, product.epilogue, {work.rows, tiled.out_cols, 1, work.entries}, buffers(shape)},
        .pipeline = pipeline(shape),
        .a_box_bytes = a_lines * kBoxPitch,
        .row_groups = shape.row_groups,
        .ranks = shape.ranks,
        .tiles_down = tiled.tiles_down,
        .tiles_across = tiled.tiles_across,
        .tiles = FastDivmod(tiled.tiles_down * tiled.tiles_across),
        .entries = FastDivmod(work.entries),
        .items = tiled.items(),
        .steps_per_entry = FastDivmod(ceil_div(product.rows, kBoxSide)),
        .steps = {work.steps, tiled.parts},
        .a_type = tiled.product.a.dtype,
        .b_type = tiled.product.b.dtype,
        .scales = scales_of(product),
        .rows = static_cast<int32_t>(work.rows),
        .cols = static_cast<int32_t>(work.cols)};
    launch_gemm_kernel(shape.cols, params, gpu(), stream);
  }

 private:
  bool fp8_;
};

}  // namespace

std::unique_ptr<DenseFamily> make_gemm(const Gpu& gpu) { return std::make_unique<WgmmaGemm>(gpu, false); }

std::unique_ptr<DenseFamily> make_fp8_gemm(const Gpu& gpu) { return std::make_unique<WgmmaGemm>(gpu, true); }

VariantNames gemm_variants() { return names_of(kVariants); }

}  // namespace bsgemm::cuda::sm90
