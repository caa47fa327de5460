// What the SDDMM families share: building their schedules with the plan, choosing one, and adding up splits.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "cuda/kernels/sddmm/params.h"
#include "cuda/kernels/sddmm/schedule/cost.h"
#include "cuda/runtime/preparation.h"

namespace bsgemm::cuda {

/// For backward_weights, in the form of layer/staging/staging.h.
class SddmmFamily : public SparseFamily {
 public:
  [[nodiscard]] std::optional<Choice> choose(const Product& product) const final;
  void launch(const Product& product, const Choice& choice, const Launch& launch) const final;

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
  virtual void launch_items(const Product& product, const SddmmWork& work, cudaStream_t stream) const = 0;

 private:
  struct Schedule {
    std::string_view variant;
    schedule::SddmmCost cost;
    size_t heads, tiles, chunks, blocks;  ///< Among the plan's tables.
  };

  void build_schedules(const Layer& layer, TableBuilder& tables);

  std::string_view name_;
  std::span<const schedule::SddmmVariant> variants_;
  Geometry geometry_;
  const Gpu& gpu_;
  int side_;
  std::vector<Schedule> schedules_;
};

}  // namespace bsgemm::cuda
