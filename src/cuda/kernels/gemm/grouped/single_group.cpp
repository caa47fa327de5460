// A dense product is a grouped one with a single group.
#include <memory>
#include <optional>

#include "cuda/kernels/gemm/grouped/families.h"

namespace bsgemm::cuda::grouped {
namespace {

class SingleGroup final : public DenseFamily {
 public:
  explicit SingleGroup(const Gpu& gpu) : decode_(make_decode(gpu)) {}

  [[nodiscard]] std::optional<Choice> choose(const DenseProduct& dense) const override {
    if (dense.called_as != ProductKind::kForward || dense.product.batch.ndim > 0) return std::nullopt;
    return decode_->choose(as_grouped(dense));
  }

  void launch(const DenseProduct& dense, const Choice& choice, const Launch& launch) const override {
    decode_->launch(as_grouped(dense), choice, launch);
  }

 private:
  static GroupedCall as_grouped(const DenseProduct& dense) {
    const Product& product = dense.product;
    const auto rows = static_cast<int32_t>(dense.out_rows), depth = static_cast<int32_t>(product.rows);
    return {.gemm = {.rows = rows,
                     .groups = 1,
                     .a = {transposed(product.a), rows, depth, {}},
                     .b = {product.b, depth, static_cast<int32_t>(dense.out_cols), {}},
                     .out = product.out,
                     .scale = product.w_scale,
                     .epilogue = product.epilogue},
            .preferences = dense.preferences,
            .called_as = dense.called_as};
  }

  std::unique_ptr<GroupedFamily> decode_;
};

}  // namespace

std::unique_ptr<DenseFamily> make_dense_decode(const Gpu& gpu) { return std::make_unique<SingleGroup>(gpu); }

}  // namespace bsgemm::cuda::grouped
