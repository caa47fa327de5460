// The gemm family: its tiles, and the launch of its kernel.
#include "cuda/kernels/gemm/sm90/family.h"

#include <algorithm>
#include <array>

#include "cuda/kernels/gemm/family.h"
#include "cuda/kernels/gemm/sm90/params.h"

namespace bsgemm::cuda::sm90 {
namespace {

using schedule::FastDivmod;

constexpr std::array<GemmVariant, 7> kVariants = {{{"256x256", {2, 256, 2}},
                                                   {"128x256", {2, 256, 1}},
                                                   {"256x128", {2, 128, 2}},
                                                   {"128x128", {2, 128, 1}},
                                                   {"128x64", {2, 64, 1}},
                                                   {"64x128", {1, 128, 1}},
                                                   {"64x64", {1, 64, 1}}}};

/// Enough for a whole tile, so that no warp waits for its own stores.
int buffers(const schedule::DenseShape& shape) { return std::max(shape.cols / kSubtileCols, 2); }

DenseStages pipeline(const schedule::DenseShape& shape) {
  return {shape.row_groups + shape.cols / kBoxSide, shape.row_groups, buffers(shape)};
}

class WgmmaGemm final : public GemmFamily {
 public:
  explicit WgmmaGemm(const Gpu& gpu) : GemmFamily("gemm", kVariants, gpu) {}

 protected:
  [[nodiscard]] int32_t stages(int variant) const override {
    return static_cast<int32_t>(pipeline(kVariants.at(variant).shape).stages);
  }

  void prepare_kernels() const override { prepare_gemm_kernels(); }

  void launch_tiles(const Tiled& tiled, int variant, cudaStream_t stream) const override {
    const Product& product = tiled.product;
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
        .bfloat = product.a.dtype == DType::kBF16};
    launch_gemm_kernel(shape.cols, params, gpu(), stream);
  }
};

}  // namespace

std::unique_ptr<DenseFamily> make_gemm(const Gpu& gpu) { return std::make_unique<WgmmaGemm>(gpu); }

VariantNames gemm_variants() { return names_of(kVariants); }

}  // namespace bsgemm::cuda::sm90
