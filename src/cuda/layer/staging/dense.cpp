#include <optional>
#include <utility>

#include "cuda/layer/staging/copy.h"
#include "cuda/layer/staging/staged_call.h"
#include "cuda/layer/staging/staging.h"
#include "cuda/runtime/tileable.h"

namespace bsgemm::cuda {
namespace {

class StagedDense final : public DenseFamily {
 public:
  explicit StagedDense(std::unique_ptr<DenseFamily> inner) : inner_(std::move(inner)) {}

  [[nodiscard]] std::optional<Choice> choose(const DenseProduct& dense) const override {
    const Product& product = dense.product;
    if (!is_16_bit_float(product.a.dtype) || product.rows == 0 || product.batch.summed_entries() == 0)
      return std::nullopt;
    if (product.batch.ndim <= 1 && is_tileable(product.a, product.rows, dense.out_rows) &&
        is_tileable(product.b, product.rows, dense.out_cols)) {
      return inner_->choose(dense);
    }
    const std::optional<StagedCall> call = stage_call(dense, stand_in_workspace());
    const std::optional<CallInfo> info =
        call ? call->describe([&](const Product& pass) { return inner_->choose(with(dense, pass)); }) : std::nullopt;
    if (!info) return std::nullopt;
    return Choice{.info = *info, .staging = 1};
  }

  void launch(const DenseProduct& dense, const Choice& choice, const Launch& launch) const override {
    if (choice.staging == 0) {
      inner_->launch(dense, choice, launch);
      return;
    }
    const Product& product = dense.product;
    const StagedCall call = chosen(stage_call(dense, launch.workspace));
    if (call.a) copy_activations(product.a, *call.a, product.rows, dense.out_rows, launch.stream);
    if (call.b) copy_activations(product.b, *call.b, product.rows, dense.out_cols, launch.stream);
    for (int64_t index = 0; index < call.batching.passes; index++) {
      const DenseProduct pass = with(dense, call.pass(index));
      inner_->launch(pass, chosen(inner_->choose(pass)), call.inner_launch(launch));
    }
  }

 private:
  static DenseProduct with(DenseProduct dense, const Product& product) {
    dense.product = product;
    return dense;
  }

  static std::optional<StagedCall> stage_call(const DenseProduct& dense, std::byte* workspace) {
    const std::optional<Batching> batching = plan_batching(dense.product, false);
    if (!batching) return std::nullopt;
    StagedCall call{*batching, dense.product, BufferLayout(workspace)};
    call.a = call.stage_activations(&Product::a, dense.out_rows);
    call.b = call.stage_activations(&Product::b, dense.out_cols);
    if (call.layout.is_too_large()) return std::nullopt;
    return call;
  }

  std::unique_ptr<DenseFamily> inner_;
};

}  // namespace

std::unique_ptr<DenseFamily> make_staged_dense(std::unique_ptr<DenseFamily> inner) {
  return std::make_unique<StagedDense>(std::move(inner));
}

}  // namespace bsgemm::cuda
