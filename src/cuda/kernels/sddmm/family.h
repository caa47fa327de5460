// What the SDDMM families share: building their schedules with the plan, choosing one, and adding up splits.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "cuda/kernels/sddmm/params.h"
#include "cuda/kernels/sddmm/schedule/cost.h"
#include "cuda/layer/staging/covered_blocks.h"
#include "cuda/runtime/preparation.h"

namespace bsgemm::cuda {

/// For backward_weights, in the form of layer/staging/staging.h.
class SddmmFamily : public CoveredGradientFamily {
 public:
  [[nodiscard]] std::optional<Choice> choose(const Product& product) const final;
  void launch(const Product& product, const Choice& choice, const Launch& launch) const final {
    launch_covered(product, choice, launch, {.block_rows = geometry_.block_rows, .block_cols = geometry_.block_cols});
  }
  /// Without a table, the blocks are the layer's own.
  void launch_covered(const Product& product, const Choice& choice, const Launch& launch,
                      const CoveredBlocks& blocks) const final;

 protected:
  /// The variants come from the smallest tile to the largest.
  SddmmFamily(std::string_view name, std::span<const schedule::SddmmVariant> variants, Preparation& preparation);

  struct Pipeline {
    int step_rows, stages;
  };

  [[nodiscard]] const Geometry& geometry() const { return geometry_; }
  [[nodiscard]] const Gpu& gpu() const { return gpu_; }
  [[nodiscard]] int subblock_side() const { return side_; }
  /// Whether one of the inputs is column-major.
  [[nodiscard]] bool reads_by_column(const Product& product) const;

  [[nodiscard]] virtual bool can_read(const Product& /*product*/) const { return true; }
  [[nodiscard]] virtual Pipeline pipeline(const schedule::SddmmCost& cost, const Product& product) const = 0;
  virtual void launch_items(const Product& product, const schedule::SddmmCost& cost, const SddmmWork& work,
                            cudaStream_t stream) const = 0;

 private:
  struct Schedule {
    std::string_view variant;
    schedule::SddmmCost cost;
    size_t heads, tiles, chunks, blocks;  ///< Among the plan's tables.
  };

  [[nodiscard]] schedule::SddmmCost::Best best_split(const schedule::SddmmCost& cost, int64_t rows, int64_t entries,
                                                     Storage storage) const;
  void build_schedules(const Layer& layer, TableBuilder& tables);

  std::string_view name_;
  std::span<const schedule::SddmmVariant> variants_;
  Geometry geometry_;
  const Gpu& gpu_;
  int side_;
  double absent_elements_;
  std::vector<Schedule> schedules_;
};

}  // namespace bsgemm::cuda
