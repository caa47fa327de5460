#include "cuda/kernels/gemm/sm80/family.h"

#include <array>

#include "cuda/kernels/gemm/family.h"
#include "cuda/kernels/gemm/sm80/params.h"

namespace bsgemm::cuda::sm80 {
namespace {

using schedule::FastDivmod;

constexpr int64_t kMostDepth = int64_t{1} << 30;

/// In the order of kGemmShapes.
constexpr std::array<GemmVariant, kGemmShapes.size()> kVariants = {
    {{"256x128", {4, 128, 1, 0.9}}, {"128x128", {2, 128, 1, 0.72}}, {"64x64", {1, 64, 1, 0.5}}}};

class MmaGemm final : public GemmFamily {
 public:
  MmaGemm(const Gpu& gpu, DType dtype) : GemmFamily(schedule::sm80_family(dtype), kVariants, gpu) {}

  [[nodiscard]] std::optional<Choice> choose(const DenseProduct& dense) const override {
    if (!Operand::can_address(dense.product.a) || !Operand::can_address(dense.product.b) ||
        dense.product.rows > kMostDepth)
      return std::nullopt;
    return GemmFamily::choose(dense);
  }

 protected:
  [[nodiscard]] int32_t stages(int variant) const override { return kGemmShapes.at(variant).stages(gpu()); }

  void prepare_kernels() const override { prepare_gemm_kernels(gpu()); }

  void launch_tiles(const Tiled& tiled, int variant, cudaStream_t stream) const override {
    const Product& product = tiled.product;
    const schedule::DenseWork& work = tiled.work;
    const int64_t steps = ceil_div(product.rows * size_of(product.a.dtype), kGemmShapes.at(variant).depth_bytes);
    const GemmParams params{.a = {product.a, product.rows, work.rows},
                            .b = {product.b, product.rows, work.cols},
                            .dtype = product.a.dtype,
                            .rows = static_cast<int32_t>(work.rows),
                            .cols = static_cast<int32_t>(work.cols),
                            .depth = static_cast<int32_t>(product.rows),
                            .tiles_down = tiled.tiles_down,
                            .tiles_across = tiled.tiles_across,
                            .tiles = FastDivmod(tiled.tiles_down * tiled.tiles_across),
                            .entries = FastDivmod(work.entries),
                            .items = tiled.items(),
                            .stages = static_cast<uint32_t>(stages(variant)),
                            .steps_per_entry = FastDivmod(steps),
                            .steps = {steps * product.batch.summed_entries(), tiled.parts},
                            .output = {product.out, product.epilogue, work.rows, tiled.out_cols}};
    launch_gemm_kernel(variant, params, gpu(), stream);
  }
};

}  // namespace

std::unique_ptr<DenseFamily> make_mma_gemm(const Gpu& gpu) { return std::make_unique<MmaGemm>(gpu, DType::kF16); }

std::unique_ptr<DenseFamily> make_tf32_gemm(const Gpu& gpu) { return std::make_unique<MmaGemm>(gpu, DType::kF32); }

VariantNames gemm_variants() { return names_of(kVariants); }

}  // namespace bsgemm::cuda::sm80
