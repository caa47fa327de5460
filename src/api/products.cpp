// The three products and the dense product, and the queries that describe them.
#include <array>

#include "api/arguments.h"
#include "api/call.h"
#include "api/call_info.h"
#include "api/devices.h"
#include "api/guard.h"
#include "api/plan.h"
#include "api/scales.h"

using namespace bsgemm;
using namespace bsgemm::api;

namespace {

/// What a product multiplies by: a plan, or the dense matrix that bsgemm_gemm() is given.
struct Weights {
  const Backend* backend;
  int32_t device;
  DType dtype;
  int64_t rows, cols;
  const bsgemm_plan* plan;  ///< Null for bsgemm_gemm().

  [[nodiscard]] bool is_dense() const { return plan == nullptr || plan->is_dense(); }
  [[nodiscard]] Storage storage() const { return is_dense() ? Storage::kDense : plan->layer.storage; }
  [[nodiscard]] Shape shape() const { return is_dense() ? Shape{2, {cols, rows}} : plan->weight_shape(storage()); }
};

Weights weights_of(const bsgemm_plan* plan) {
  const Layer& layer = dereference(plan, "plan").layer;
  const Geometry& geometry = layer.pattern.geometry();
  return {plan->backend, plan->device, layer.dtype, geometry.rows, geometry.cols, plan};
}

/// The type of the first operand that does not have 8 bits.
DType gemm_type(const bsgemm_tensor* a, const bsgemm_tensor* b, const bsgemm_tensor* c) {
  const DType first = checked_dtype(a->dtype, kFloatTypes | kQuantizedTypes, "a");
  if (!is_8_bit(first)) return first;
  const DType second = checked_dtype(dereference(b, "b").dtype, kNarrowTypes | kQuantizedTypes, "b");
  return is_8_bit(second) ? checked_dtype(dereference(c, "c").dtype, kNarrowTypes, "c") : second;
}

Weights weights_of(const bsgemm_tensor* a, const bsgemm_tensor* b, const bsgemm_tensor* c) {
  const Backend& backend = backend_of(dereference(a, "a").device, "a.device");
  const DType dtype = gemm_type(a, b, c);
  Operand matrix{{}, "b"};
  read_tensor(b, a->device, input_types(dtype), matrix);
  check_range(matrix.shape.ndim, 2, kMaxDims, "b.ndim");
  return {&backend, a->device, dtype, matrix.shape[1], matrix.shape[0], nullptr};
}

struct Arguments {
  const bsgemm_tensor *a, *b, *out;
  const bsgemm_options* options;
};

Inner inner_of_activation(const Operand& activation) { return activation.shape.ndim == 1 ? Inner::kRow : Inner::kRows; }

/// Returns its batch dimensions, which are those before M.
Shape check_activation(const Operand& activation, int64_t features) {
  return check_inner_shape(activation, {1, {features}}).leading(1);
}

/// A product's arguments, checked and normalised.
class ProductCall {
 public:
  ProductCall(ProductKind kind, const Weights& weights, const Arguments& arguments)
      : weights_(weights),
        call_(*weights.backend, weights.device, arguments.options, takes(kind, weights)),
        product_{.kind = kind, .storage = weights.storage(), .dtype = weights.dtype} {
    if (kind == ProductKind::kBackwardWeights) {
      read_weight_gradient(arguments);
    } else {
      read_multiplication(arguments);
    }
    if (call_.options().gate != nullptr) {
      const Operand& gate = call_.input("options.gate", call_.options().gate, compute_type(weights_.dtype));
      check_shape(gate, weights.plan->per_block_shape());
      product_.gate = inner_view(gate, Inner::kRow);
    }
  }

  void run() {
    call_.read_workspace();
    if (!call_.ready()) return;
    if (weights_.is_dense()) {
      weights_.backend->run(dense_layer(), product_, call_.execution());
    } else {
      weights_.plan->prepared->run(product_, call_.execution());
    }
  }

  [[nodiscard]] CallInfo describe() const {
    if (!call_.ready()) return kNothingToRun;
    return weights_.is_dense() ? weights_.backend->describe(dense_layer(), product_)
                               : weights_.plan->prepared->describe(product_);
  }

 private:
  static Takes takes(ProductKind kind, const Weights& weights) {
    const bool forward = kind == ProductKind::kForward;
    return {.workspace = true,
            .alpha = true,
            .addend = true,
            .activation = forward,
            .bias = forward,
            .gate = !weights.is_dense(),
            .preferences = weights.plan == nullptr,
            .x_scale = kind != ProductKind::kBackwardWeights,
            .w_scale = kind != ProductKind::kBackwardWeights};
  }

  [[nodiscard]] DenseLayer dense_layer() const {
    const bsgemm_plan* plan = weights_.plan;
    return {weights_.rows, weights_.cols,
            plan == nullptr ? preferences_of(call_.options())
                            : Preferences{plan->layer.allow_tf32, plan->layer.kernel_hint}};
  }

  [[nodiscard]] std::array<const char*, 3> multiplication_names() const {
    if (weights_.plan == nullptr) return {"a", "b", "c"};
    if (product_.kind == ProductKind::kForward) return {"x", "w", "y"};
    return {"dy", "w", "dx"};
  }

  /// Forward or backward_input, which differ only in the side of W that is summed over.
  void read_multiplication(const Arguments& arguments) {
    const bool forward = product_.kind == ProductKind::kForward;
    const auto [input_name, w_name, out_name] = multiplication_names();
    const Operand& input = call_.input(input_name, arguments.a, input_types(weights_.dtype));
    const Operand& w = call_.input(w_name, arguments.b, input_types(weights_.dtype));
    const Operand& out = call_.output(out_name, arguments.out, output_types(weights_.dtype));

    const Shape input_batch = check_activation(input, forward ? weights_.rows : weights_.cols);
    const Shape w_batch = check_inner_shape(w, weights_.shape());
    const Shape batch = broadcast(input, input_batch, w, w_batch);
    const Inner inner = inner_of_activation(input);
    Shape matrix{1, {forward ? weights_.cols : weights_.rows}};
    if (inner == Inner::kRows) matrix.add_outer(input.shape[1]);
    check_shape(out, matrix.with_leading(batch));

    Folder folder(batch, input.shape[1]);
    call_.read_epilogue(product_.epilogue, product_.out, inner, weights_.dtype, folder);
    folder.add(product_.a, input, inner);
    folder.add(product_.b, w, inner_of(product_.storage));
    if (has_scales(input, call_.options().x_scale, "options.x_scale")) {
      const Operand& scales = call_.input("options.x_scale", call_.options().x_scale, DType::kF32);
      folder.add(product_.x_scale, as_row_scales(scales, input), inner);
    }
    if (has_scales(w, call_.options().w_scale, "options.w_scale")) {
      const Operand& scales = call_.input("options.w_scale", call_.options().w_scale, DType::kF32);
      folder.add(product_.w_scale, as_column_scales(scales, weights_.cols, w_batch), Inner::kMatrix);
    }
    if (!out.empty()) folder.fold(product_.batch, product_.rows);
  }

  void read_weight_gradient(const Arguments& arguments) {
    const Operand& x = call_.input("x", arguments.a, weights_.dtype);
    const Operand& dy = call_.input("dy", arguments.b, weights_.dtype);
    const Operand& dw = call_.output("dw", arguments.out, output_types(weights_.dtype));

    const Shape x_batch = check_activation(x, weights_.rows);
    const Shape dy_batch = check_activation(dy, weights_.cols);
    if (dy.shape[1] != x.shape[1]) {
      fail(BSGEMM_INVALID, "dy.shape is ", dy.shape, "; expected as many rows as x has, ", x.shape[1]);
    }
    const Shape batch = broadcast(x, x_batch, dy, dy_batch);
    check_countable(batch, x.shape[1]);
    const Shape dw_batch = check_inner_shape(dw, weights_.shape());
    for (int dim = 0; dim < dw_batch.ndim; dim++) {
      if (dw_batch[dim] == 1 || dw_batch[dim] == batch[dim]) continue;
      fail(BSGEMM_INVALID, "dw.shape is ", dw.shape, "; expected its leading dimensions, ", dw_batch,
           ", to broadcast to those of x and dy, ", batch);
    }

    Folder folder(batch, x.shape[1]);
    call_.read_epilogue(product_.epilogue, product_.out, inner_of(product_.storage), weights_.dtype, folder);
    folder.add(product_.a, x, inner_of_activation(x));
    folder.add(product_.b, dy, inner_of_activation(dy));
    if (!dw.empty()) folder.fold(product_.batch, product_.rows);
  }

  /// No one operand has the whole of a summed batch, so its size is not yet known to fit.
  static void check_countable(const Shape& batch, int64_t rows) {
    if (Shape{1, {rows}}.with_leading(batch).countable()) return;
    fail(BSGEMM_INVALID, "x and dy broadcast to ", batch, " matrices of ", rows,
         " rows; expected a total that fits in 64 bits");
  }

  Weights weights_;
  Call call_;
  Product product_;
};

}  // namespace

bsgemm_status bsgemm_forward(const bsgemm_plan* plan, const bsgemm_tensor* x, const bsgemm_tensor* w,
                             const bsgemm_tensor* y, const bsgemm_options* options) {
  return guard(__func__, [&] { ProductCall(ProductKind::kForward, weights_of(plan), {x, w, y, options}).run(); });
}

bsgemm_status bsgemm_backward_input(const bsgemm_plan* plan, const bsgemm_tensor* dy, const bsgemm_tensor* w,
                                    const bsgemm_tensor* dx, const bsgemm_options* options) {
  return guard(__func__,
               [&] { ProductCall(ProductKind::kBackwardInput, weights_of(plan), {dy, w, dx, options}).run(); });
}

bsgemm_status bsgemm_backward_weights(const bsgemm_plan* plan, const bsgemm_tensor* x, const bsgemm_tensor* dy,
                                      const bsgemm_tensor* dw, const bsgemm_options* options) {
  return guard(__func__,
               [&] { ProductCall(ProductKind::kBackwardWeights, weights_of(plan), {x, dy, dw, options}).run(); });
}

bsgemm_status bsgemm_query_product(int32_t product, const bsgemm_plan* plan, const bsgemm_tensor* a,
                                   const bsgemm_tensor* b, const bsgemm_tensor* out, const bsgemm_options* options,
                                   bsgemm_call_info* info) {
  return guard(__func__, [&] {
    check_range(product, BSGEMM_PRODUCT_FORWARD, BSGEMM_PRODUCT_BACKWARD_WEIGHTS, "product");
    check_size(info, "info");
    write_info(info, ProductCall(static_cast<ProductKind>(product), weights_of(plan), {a, b, out, options}).describe());
  });
}

bsgemm_status bsgemm_gemm(const bsgemm_tensor* a, const bsgemm_tensor* b, const bsgemm_tensor* c,
                          const bsgemm_options* options) {
  return guard(__func__, [&] { ProductCall(ProductKind::kForward, weights_of(a, b, c), {a, b, c, options}).run(); });
}

bsgemm_status bsgemm_query_gemm(const bsgemm_tensor* a, const bsgemm_tensor* b, const bsgemm_tensor* c,
                                const bsgemm_options* options, bsgemm_call_info* info) {
  return guard(__func__, [&] {
    check_size(info, "info");
    write_info(info, ProductCall(ProductKind::kForward, weights_of(a, b, c), {a, b, c, options}).describe());
  });
}
