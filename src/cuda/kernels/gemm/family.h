// What the dense families share: choosing a tile and a split, and adding up the parts.
#pragma once

#include <span>
#include <string_view>

#include "cuda/runtime/dense_product.h"
#include "cuda/schedule/dense_cost.h"

namespace bsgemm::cuda {

struct GemmVariant {
  std::string_view name;
  schedule::DenseShape shape;
};

/// For products in the form of layer/staging/staging.h.
class GemmFamily : public DenseFamily {
 public:
  [[nodiscard]] std::optional<Choice> choose(const DenseProduct& given) const override;
  void launch(const DenseProduct& given, const Choice& choice, const Launch& launch) const final;

 protected:
  GemmFamily(std::string_view name, std::span<const GemmVariant> variants, const Gpu& gpu)
      : name_(name), variants_(variants), gpu_(gpu) {}

  /// What a kernel computes. The output of a split sum is its parts, whose entries are `part * entries + entry`.
  struct Tiled {
    Product product;
    schedule::DenseWork work;
    int64_t out_cols;  ///< To write: the work's, or more to fill the parts' rows.
    int32_t parts, tiles_down, tiles_across;

    [[nodiscard]] uint32_t items() const {
      return static_cast<uint32_t>(work.entries * tiles_down * tiles_across * parts);
    }
  };

  [[nodiscard]] const Gpu& gpu() const { return gpu_; }
  [[nodiscard]] virtual int32_t stages(int variant) const = 0;
  virtual void prepare_kernels() const = 0;
  virtual void launch_tiles(const Tiled& tiled, int variant, cudaStream_t stream) const = 0;

 private:
  std::string_view name_;
  std::span<const GemmVariant> variants_;
  const Gpu& gpu_;
  FirstLaunch first_launch_;
};

}  // namespace bsgemm::cuda
