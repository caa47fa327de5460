#include "cuda/layer/staging/widened_product.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "cuda/layer/staging/widen.h"
#include "cuda/parts/dense_splits.h"

namespace bsgemm::cuda {
namespace {

DType wider_type(const Product& product, const WeightMatrix& weights) {
  // With no plan's kernels to suit, two 8-bit operands can have the tensor cores whatever the output's type.
  const bool is_free = weights.pattern == nullptr && product.kind == ProductKind::kForward &&
                       is_8_bit(product.a.dtype) && is_8_bit(product.b.dtype);
  return is_free && !is_16_bit_float(product.dtype) ? DType::kBF16 : product.dtype;
}

/// What a buffer is laid out after. An operand is broadcast along a dimension only if its scales are too.
View model_of(View operand, const View& scales, DType dtype) {
  operand.dtype = dtype;
  for (int d = 0; d < kMaxBatchDims; d++) operand.batch_strides[d] |= scales.batch_strides[d];
  return operand;
}

}  // namespace

WidenedProduct::WidenedProduct(const Product& product, const WeightMatrix& weights, Widening widening,
                               std::byte* workspace)
    : product_(product), weights_(weights), inner_(product), layout_(workspace) {
  const DType dtype = inner_.dtype = wider_type(product, weights);
  if (is_8_bit(product.a.dtype)) {
    if (!is_16_bit_float(dtype)) a_scales_ = std::exchange(inner_.x_scale, {});
    View model = model_of(product.a, a_scales_, dtype);
    if (widening == Widening::kInput) model.row_stride = 0;  // Those families read only rows.
    a_ = layout_.add_activations(model, product.batch, product.rows, input_features(), false);
    inner_.a = a_->view;
  }
  if (is_8_bit(product.b.dtype) && widening == Widening::kAll) {
    if (!is_16_bit_float(dtype) || product.kind != ProductKind::kForward || product.gate.data != nullptr) {
      b_scales_ = std::exchange(inner_.w_scale, {});
    }
    const View model = model_of(product.b, b_scales_, dtype);
    if (weights.pattern != nullptr) {
      b_ = layout_.add_blocks(model, product.batch, weights.pattern->host(), dtype);
      inner_.storage = Storage::kPacked;
    } else {
      b_ = layout_.add_activations(model, product.batch, weights.rows, weights.cols, false);
    }
    inner_.b = b_->view;
    inner_.gate = {};
  }
  if (widening == Widening::kAll && (inner_.x_scale.data != nullptr || inner_.w_scale.data != nullptr)) {
    View model{.dtype = DType::kF32};
    std::ranges::fill(model.batch_strides, 1);
    sums_ = layout_.add_activations(model, product.batch, product.rows, output_features(), false);
    inner_.out = sums_->view;
    inner_.epilogue = {};
    inner_.x_scale = inner_.w_scale = {};
  }
  if (layout_.is_too_large()) {
    fail(BSGEMM_OUT_OF_MEMORY, "no kernel reads these 8-bit operands in place, and their copies would take 64 GiB");
  }
}

int64_t WidenedProduct::input_features() const {
  return product_.kind == ProductKind::kForward ? weights_.rows : weights_.cols;
}

int64_t WidenedProduct::output_features() const {
  return product_.kind == ProductKind::kForward ? weights_.cols : weights_.rows;
}

void WidenedProduct::widen_inputs(const Launch& launch) const {
  if (a_) {
    const BlockMatrix to = whole_matrix(a_->view, product_.rows, input_features());
    launch_widening_copy({a_->filled, product_.a, Storage::kDense, to, a_scales_}, launch.stream);
  }
  if (!b_) return;
  const BlockMatrix to = weights_.pattern != nullptr
                             ? BlockMatrix{b_->view, Storage::kPacked, weights_.pattern->device(launch)}
                             : whole_matrix(b_->view, weights_.rows, weights_.cols);
  launch_widening_copy({b_->filled, product_.b, product_.storage, to, b_scales_, product_.gate}, launch.stream);
}

void WidenedProduct::finish_output(const Launch& launch) const {
  if (!sums_) return;
  const auto unless_copied = [](const View& scales, const View& copied) {
    return copied.data == nullptr ? scales : View{};
  };
  launch_dense_reduce({.batch = product_.batch,
                       .rows = product_.rows,
                       .cols = output_features(),
                       .parts = static_cast<const float*>(sums_->view.data),
                       .pitch = sums_->view.row_stride,
                       .out = product_.out,
                       .epilogue = product_.epilogue,
                       .scales = {product_.x_scale, unless_copied(product_.w_scale, b_scales_)}},
                      launch.stream);
}

}  // namespace bsgemm::cuda
