// The sddmm family: describes a product's operands to TMA, and launches its kernel.
#include "cuda/kernels/sddmm/sm90/family.h"

#include <algorithm>

#include "cuda/kernels/sddmm/family.h"
#include "cuda/kernels/sddmm/schedule/tile_groups.h"
#include "cuda/kernels/sddmm/sm90/params.h"

namespace bsgemm::cuda::sm90 {
namespace {

constexpr int kMostStages = 16;

class HopperSddmm final : public SddmmFamily {
 public:
  explicit HopperSddmm(Preparation& preparation) : SddmmFamily("sddmm", schedule::kSddmmVariants, preparation) {
    for (const schedule::SddmmShape& shape : {schedule::SddmmShape{subblock_side()}, {64}, {.large = true}}) {
      prepare_sddmm_kernel(shape);
    }
  }

 protected:
  /// A column-major operand's lines are a step's rows, and short lines load slowly: it is worth all but two stages.
  [[nodiscard]] Pipeline pipeline(const schedule::SddmmCost& cost, const Product& product) const override {
    const int rows = cost.step_rows(reads_by_column(product) ? 2 : schedule::kSddmmStages);
    return {rows, std::min(schedule::kSddmmPipelineBytes / cost.stage_bytes(rows), kMostStages)};
  }

  void launch_items(const Product& product, const schedule::SddmmCost& cost, const SddmmWork& work,
                    cudaStream_t stream) const override {
    const auto map = [&](const View& view, int64_t features) {
      const MatrixExtent extent{product.rows, features, 1, product.batch.entries(0, product.batch.ndim)};
      const BoxExtent box{work.step_rows, work.chunk_width};
      const bool by_column = tiles_by_column(view, product.rows, features);
      if (cost.reads_half_lines() && !by_column) return make_tensor_map(view, extent, box, Fetch::kHalfLine);
      // With two stages of large tiles, the next step's lines are worth fetching into L2 beside this one's.
      const bool looks_ahead = cost.shape.tile == 64 && work.stages == 2 && by_column;
      return make_tensor_map(view, extent, box, looks_ahead ? Fetch::kTwoLines : Fetch::kOneLine);
    };
    launch_sddmm_kernel(cost.shape, {{map(product.a, geometry().rows), map(product.b, geometry().cols)}, work}, gpu(),
                        stream);
  }
};

}  // namespace

std::unique_ptr<SparseFamily> make_sddmm(Preparation& preparation) {
  const Pattern& pattern = preparation.layer.pattern;
  if (schedule::subblock_side(pattern.geometry()) == 0 || !schedule::fits_sddmm_tables(pattern)) return nullptr;
  return std::make_unique<HopperSddmm>(preparation);
}

VariantNames sddmm_variants() { return names_of(schedule::kSddmmVariants); }

}  // namespace bsgemm::cuda::sm90
