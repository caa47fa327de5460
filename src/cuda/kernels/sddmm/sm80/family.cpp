#include "cuda/kernels/sddmm/sm80/family.h"

#include "cuda/kernels/sddmm/family.h"
#include "cuda/kernels/sddmm/schedule/tile_groups.h"
#include "cuda/kernels/sddmm/sm80/params.h"

namespace bsgemm::cuda::sm80 {
namespace {

std::span<const schedule::SddmmVariant> variants_for(DType dtype) {
  if (dtype == DType::kF32) return schedule::kTf32SddmmVariants;
  return schedule::kMmaSddmmVariants;
}

class MmaSddmm final : public SddmmFamily {
 public:
  explicit MmaSddmm(Preparation& preparation)
      : SddmmFamily(schedule::sm80_family(preparation.layer.dtype), variants_for(preparation.layer.dtype),
                    preparation) {
    for (const int tile : {subblock_side(), 32}) prepare_sddmm_kernel(tile, gpu());
  }

 protected:
  [[nodiscard]] bool can_read(const Product& product) const override {
    return Operand::can_address(product.a) && Operand::can_address(product.b);
  }

  [[nodiscard]] Pipeline pipeline(const schedule::SddmmCost& cost, const Product& product) const override {
    const int rows = cost.step_rows(schedule::kSddmmStages);
    return {rows * 2 / size_of(product.a.dtype), sm80_stages(gpu(), cost.stage_bytes(rows))};
  }

  void launch_items(const Product& product, const schedule::SddmmCost& cost, const SddmmWork& work,
                    cudaStream_t stream) const override {
    const SddmmParams params{work,
                             {product.a, product.rows, geometry().rows},
                             {product.b, product.rows, geometry().cols},
                             product.a.dtype,
                             static_cast<int32_t>(product.rows)};
    launch_sddmm_kernel(cost.shape.tile, params, gpu(), stream);
  }
};

}  // namespace

std::unique_ptr<SparseFamily> make_sddmm(Preparation& preparation) {
  if (!schedule::fits_sddmm_tables(preparation.layer.pattern)) return nullptr;
  return std::make_unique<MmaSddmm>(preparation);
}

VariantNames sddmm_variants() { return names_of(schedule::kMmaSddmmVariants); }

}  // namespace bsgemm::cuda::sm80
