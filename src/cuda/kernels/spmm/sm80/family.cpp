#include "cuda/kernels/spmm/sm80/family.h"

#include "cuda/kernels/spmm/family.h"
#include "cuda/kernels/spmm/schedule/mma_steps.h"
#include "cuda/kernels/spmm/sm80/params.h"

namespace bsgemm::cuda::sm80 {
namespace {

using schedule::FastDivmod;

class MmaSpmm final : public SpmmFamily {
 public:
  explicit MmaSpmm(Preparation& preparation)
      : SpmmFamily(schedule::sm80_family(preparation.layer.dtype), preparation, schedule::build_mma_spmm_schedules,
                   false) {
    for (const schedule::MmaSpmmVariant& variant : schedule::mma_spmm_variants_for(pattern().geometry())) {
      (variant.in_columns ? prepare_column_kernel : prepare_spmm_kernel)(variant.shape, preparation.gpu);
    }
  }

 protected:
  [[nodiscard]] bool can_read(const Product& product) const override {
    return product.rows <= int64_t{1} << 30 && Operand::can_address(product.a) && Operand::can_address(product.b);
  }

  void launch_tiles(const Tiled& tiled, const Launch& launch) const override {
    const auto& [product, oriented, chosen, row_tiles, scheduler, partials] = tiled;
    const MatrixExtent& block = oriented.weight_extent;
    Operand weights(oriented.weights, block.rows, block.cols);
    if (product.storage == Storage::kDense) weights.block_stride = 0;
    const SpmmParams params{.input = {transposed(product.a), oriented.depth, product.rows},
                            .weights = weights,
                            .dtype = product.a.dtype,
                            .depth = static_cast<int32_t>(oriented.depth),
                            .packed = product.storage == Storage::kPacked,
                            .block_depth = FastDivmod(block.rows),
                            .block_width = FastDivmod(block.cols),
                            .heads = launch.table<schedule::TileHead>(chosen.heads),
                            .words = launch.table<uint32_t>(chosen.words),
                            .step_subblocks = chosen.format.subblocks,
                            .stages = static_cast<uint32_t>(chosen.cost.stages),
                            .stage_bytes = static_cast<uint32_t>(chosen.format.stage_bytes()),
                            .row_tiles_per_entry = row_tiles,
                            .output = {product.out, product.epilogue, product.rows, oriented.features},
                            .partials = partials,
                            .scheduler = scheduler};
    (chosen.format.in_columns ? launch_column_kernel : launch_spmm_kernel)(chosen.format.shape, params, launch.stream);
  }
};

}  // namespace

std::unique_ptr<SparseFamily> make_spmm(Preparation& preparation) {
  if (!schedule::fits_mma_spmm_tables(preparation.layer.pattern)) return nullptr;
  return std::make_unique<MmaSpmm>(preparation);
}

VariantNames spmm_variants() {
  return names_of(schedule::mma_spmm_variants_for({.block_rows = 128, .block_cols = 128}));
}

}  // namespace bsgemm::cuda::sm80
