// What the SpMM families share: choosing among a plan's schedules, dealing out the tiles, and adding up splits.
#pragma once

#include <array>
#include <functional>
#include <string_view>
#include <vector>

#include "cuda/kernels/spmm/reduce.h"
#include "cuda/kernels/spmm/schedule/variants.h"
#include "cuda/runtime/preparation.h"
#include "cuda/runtime/views.h"

namespace bsgemm::cuda {

/// A product's operands, with W turned so that its rows are summed over. 8-bit ones are in pairs along the sum.
struct Oriented {
  int64_t depth, features;
  View input, weights;
  MatrixExtent weight_extent;

  Oriented(const Pattern& pattern, const Product& product) : input(product.a), weights(product.b) {
    const Geometry& geometry = pattern.geometry();
    depth = geometry.rows;
    features = geometry.cols;
    weight_extent = product.storage == Storage::kDense
                        ? MatrixExtent{geometry.rows, geometry.cols}
                        : MatrixExtent{geometry.block_rows, geometry.block_cols, pattern.blocks()};
    weight_extent.entries = product.batch.kept_entries();
    if (product.kind == ProductKind::kBackwardInput) {
      std::swap(depth, features);
      std::swap(weight_extent.rows, weight_extent.cols);
      weights = transposed(weights);
    }
    if (is_8_bit(input.dtype)) {
      input = as_pairs(input);
      depth /= 2;
    }
    if (is_8_bit(weights.dtype)) {
      weights = transposed(as_pairs(transposed(weights)));
      weight_extent.rows /= 2;
    }
  }
};

/// For forward and backward_input, in the form of layer/staging/staging.h.
class SpmmFamily : public SparseFamily {
 public:
  [[nodiscard]] std::optional<Choice> choose(const Product& product) const final;
  void launch(const Product& product, const Choice& choice, const Launch& launch) const final;

 protected:
  using BuildSchedules = std::function<std::vector<schedule::SpmmSchedule>(
      const Layer& layer, ProductKind product, const schedule::GpuSpec& gpu, TableBuilder& tables)>;

  /// If `transposed`, the rows of the kernel's fragments are features.
  SpmmFamily(std::string_view name, Preparation& preparation, const BuildSchedules& build, bool transposed);

  /// What a kernel computes.
  struct Tiled {
    const Product& product;
    Oriented oriented;
    const schedule::SpmmSchedule& schedule;
    schedule::FastDivmod row_tiles_per_entry;
    schedule::TileScheduler scheduler;
    SplitPartials partials;  ///< If there are any, the tiles are splits, and have no output or epilogue.
  };

  [[nodiscard]] const Pattern& pattern() const { return pattern_; }
  [[nodiscard]] const Gpu& gpu() const { return gpu_; }
  /// Beyond the operands' being tileable.
  [[nodiscard]] virtual bool can_read(const Product& /*product*/) const { return true; }
  virtual void launch_tiles(const Tiled& tiled, const Launch& launch) const = 0;

 private:
  /// The least that they can be.
  [[nodiscard]] double operand_bytes(const Product& product) const;

  std::string_view name_;
  const Pattern& pattern_;
  const Gpu& gpu_;
  bool transposed_;
  std::array<std::vector<schedule::SpmmSchedule>, 2> schedules_;
};

}  // namespace bsgemm::cuda
