// The grouped products, the layer of experts, and the queries that describe them.
#include "core/experts.h"

#include "api/arguments.h"
#include "api/call.h"
#include "api/call_info.h"
#include "api/devices.h"
#include "api/guard.h"
#include "api/scales.h"
#include "core/transposed.h"

using namespace bsgemm;
using namespace bsgemm::api;

namespace {

/// Of a matrix, or of one for each group.
View matrix_view(const Tensor& tensor) {
  return {tensor.data, tensor.dtype, tensor.stride(1), tensor.stride(0), 0, {tensor.stride(2)}};
}

/// Of a row, or of one for each group.
View row_view(const Tensor& tensor) { return {tensor.data, tensor.dtype, 0, tensor.stride(0), 0, {tensor.stride(1)}}; }

/// Checks the shape too.
View matrix_view(const Operand& operand, const Shape& shape) {
  check_shape(operand, shape);
  return matrix_view(operand);
}

Integers integers_of(const Tensor& tensor) {
  if (tensor.shape.ndim == 1) return {tensor.data, tensor.dtype, tensor.stride(0)};
  return {tensor.data, tensor.dtype, tensor.stride(1), tensor.stride(0)};
}

/// What the calls of this file share. The first operand gives the device.
class PlanlessCall {
 public:
  template <typename Problem>
  void run(const Problem& problem) {
    call_.read_workspace();
    if (call_.ready()) backend_.run(problem, preferences_of(call_.options()), call_.execution());
  }

  template <typename Problem>
  [[nodiscard]] CallInfo describe(const Problem& problem) const {
    return call_.ready() ? backend_.describe(problem, preferences_of(call_.options())) : kNothingToRun;
  }

 protected:
  PlanlessCall(int32_t device, const char* device_name, const bsgemm_options* options, const Takes& takes)
      : backend_(backend_of(device, device_name)), call_(backend_, device, options, takes) {}

  Call& call() { return call_; }

  /// An input of `ndim` dimensions, which `form` names.
  const Operand& input(const char* name, const bsgemm_tensor* tensor, TypeSet types, int ndim, const char* form) {
    const Operand& operand = call_.input(name, tensor, types);
    if (operand.shape.ndim != ndim) fail(BSGEMM_INVALID, name, ".shape is ", operand.shape, "; expected ", form);
    return operand;
  }

  /// An option with a row of `cols` for each group, or one for all.
  View per_group(const char* name, const bsgemm_tensor* tensor, TypeSet types, int64_t groups, int64_t cols) {
    const Operand& operand = call_.input(name, tensor, types);
    if (operand.shape != Shape{1, {cols}}) check_shape(operand, {2, {cols, groups}});
    return row_view(operand);
  }

  /// Of weights `w` with `cols` output features, or null if they need none.
  View scales_of(const Operand& w, int64_t cols, const char* name, const bsgemm_tensor* given) {
    if (!has_scales(w, given, name)) return {};
    return matrix_view(as_column_scales(call_.input(name, given, DType::kF32), cols, w.shape.leading(2)));
  }

  /// Returns the columns of the activation of a pre-activation that has `cols`.
  [[nodiscard]] int64_t activated_cols(const Operand& w, int64_t cols) const {
    if (call_.options().gated == 0) return cols;
    if (cols % 2 != 0) {
      fail(BSGEMM_INVALID, w.name, ".shape is ", w.shape,
           "; expected an even number of output features, as they are gated");
    }
    return cols / 2;
  }

 private:
  const Backend& backend_;
  Call call_;
};

struct GroupedArguments {
  const bsgemm_tensor *a, *b, *ends, *out;
  const bsgemm_options* options;
};

class GroupedCall : public PlanlessCall {
 public:
  GroupedCall(ProductKind kind, const GroupedArguments& arguments)
      : PlanlessCall(dereference(arguments.a, first_name(kind)).device,
                     kind == ProductKind::kBackwardInput ? "dy.device" : "x.device", arguments.options, takes(kind)),
        grouped_{.product = {.kind = kind, .storage = Storage::kDense}, .gated = call().options().gated != 0} {
    const Operand& a = input(first_name(kind), arguments.a, kFloatTypes, 2, "[rows, features]");
    const Operand& ends = input("ends", arguments.ends, kIntegerTypes, 1, "[groups]");
    product().dtype = a.dtype;
    product().a = matrix_view(a);
    product().rows = grouped_.source_rows = a.shape[1];
    product().batch = {.ndim = 1, .shape = {ends.shape[0]}};
    grouped_.ends = integers_of(ends);
    if (call().options().gather != nullptr) {
      const Operand& gather = input("options.gather", call().options().gather, kIntegerTypes, 1, "[rows]");
      grouped_.gather = integers_of(gather);
      product().rows = gather.shape[0];
    }
    if (kind == ProductKind::kBackwardWeights) {
      read_weight_gradient(a, arguments);
    } else {
      read_multiplication(a, arguments);
    }
    read_epilogue();
  }

  [[nodiscard]] const GroupedProduct& problem() const { return grouped_; }

 private:
  static const char* first_name(ProductKind kind) { return kind == ProductKind::kBackwardInput ? "dy" : "x"; }

  static Takes takes(ProductKind kind) {
    const bool forward = kind == ProductKind::kForward;
    return {.workspace = true,
            .alpha = true,
            .addend = true,
            .activation = forward,
            .bias = forward,
            .preferences = true,
            .gather = true,
            .gated = forward,
            .w_scale = forward};
  }

  Product& product() { return grouped_.product; }

  void read_multiplication(const Operand& a, const GroupedArguments& arguments) {
    const bool forward = product().kind == ProductKind::kForward;
    const Operand& w = input("w", arguments.b, forward ? input_types(a.dtype) : a.dtype, 3, "[groups, K, N]");
    grouped_.inner = forward ? a.shape[0] : w.shape[1];
    grouped_.cols = forward ? w.shape[0] : a.shape[0];
    product().b = matrix_view(w, weight_shape());
    product().w_scale = scales_of(w, grouped_.cols, "options.w_scale", call().options().w_scale);
    const int64_t cols = forward ? activated_cols(w, grouped_.cols) : grouped_.inner;
    product().out =
        matrix_view(call().output(forward ? "y" : "dx", arguments.out, output_types(a.dtype)), rows_of(cols));
  }

  void read_weight_gradient(const Operand& x, const GroupedArguments& arguments) {
    const Operand& dy = input("dy", arguments.b, x.dtype, 2, "[rows, features]");
    grouped_.inner = x.shape[0];
    grouped_.cols = dy.shape[0];
    product().b = matrix_view(dy, rows_of(grouped_.cols));
    product().out = matrix_view(call().output("dw", arguments.out, output_types(x.dtype)), weight_shape());
  }

  void read_epilogue() {
    const bsgemm_options& options = call().options();
    const DType dtype = product().a.dtype;
    Epilogue& epilogue = product().epilogue;
    call().read_scalars(epilogue, compute_type(dtype));
    if (const Operand* addend = call().read_addend(epilogue, dtype)) epilogue.addend = matrix_view(*addend);
    if (options.bias != nullptr) {
      epilogue.bias = per_group("options.bias", options.bias, output_types(dtype), grouped_.groups(), grouped_.cols);
    }
    if (options.preactivation != nullptr) {
      epilogue.preactivation = matrix_view(
          call().output("options.preactivation", options.preactivation, output_types(dtype)), rows_of(grouped_.cols));
    }
  }

  [[nodiscard]] Shape rows_of(int64_t cols) const { return {2, {cols, grouped_.product.rows}}; }
  [[nodiscard]] Shape weight_shape() const { return {3, {grouped_.cols, grouped_.inner, grouped_.groups()}}; }

  GroupedProduct grouped_;
};

struct LayerInputs {
  const bsgemm_tensor *x, *up, *down, *choice, *weights;
  const bsgemm_options* options;
};

struct LayerGradients {
  const bsgemm_tensor *dy, *dx, *dup, *ddown, *dweights;
};

enum class Pass : uint8_t { kForward, kBackward };

class ExpertsCall : public PlanlessCall {
 public:
  ExpertsCall(Pass pass, const LayerInputs& inputs)
      : PlanlessCall(dereference(inputs.x, "x").device, "x.device", inputs.options, takes(pass)) {
    const Operand& x = input("x", inputs.x, kFloatTypes, 2, "[tokens, features]");
    const TypeSet weight_types = pass == Pass::kForward ? input_types(x.dtype) : x.dtype;
    const Operand& up = input("up", inputs.up, weight_types, 3, "[experts, hidden features, features]");
    const Operand& down = call().input("down", inputs.down, weight_types);
    const Operand& choice = input("choice", inputs.choice, kIntegerTypes, 2, "[tokens, top]");
    layer_ = {.tokens = x.shape[1],
              .top = choice.shape[0],
              .experts = up.shape[2],
              .width = x.shape[0],
              .inner = activated_cols(up, up.shape[1]),
              .x = matrix_view(x),
              .choice = integers_of(choice),
              .activation = static_cast<Activation>(call().options().activation),
              .gated = call().options().gated != 0};
    layer_.up = experts_view(up, up_shape());
    layer_.down = experts_view(down, down_shape());
    layer_.up_scale = scales_of(up, layer_.up_cols(), "options.up_scale", call().options().up_scale);
    layer_.down_scale = scales_of(down, layer_.width, "options.down_scale", call().options().down_scale);
    check_shape(choice, choice_shape());
    if (layer_.rows() > kMaxExtent) {
      fail(BSGEMM_INVALID, "choice.shape is ", choice.shape, "; expected fewer than 2^31 choices");
    }
    layer_.weights = matrix_view(call().input("weights", inputs.weights, output_types(x.dtype)), choice_shape());
    call().read_scalar(layer_.slope, call().options().slope, compute_type(x.dtype), "options.slope.pointer");
  }

  Experts forward(const bsgemm_tensor* y) {
    const DType dtype = layer_.x.dtype;
    layer_.y = matrix_view(call().output("y", y, output_types(dtype)), x_shape());
    if (const bsgemm_tensor* saved = call().options().preactivation) {
      layer_.preactivation = matrix_view(call().output("options.preactivation", saved, dtype), saved_shape());
    }
    return layer_;
  }

  ExpertsBackward backward(const bsgemm_tensor* preactivation, const LayerGradients& given) {
    const DType dtype = layer_.x.dtype;
    const TypeSet types = output_types(dtype);
    layer_.preactivation = matrix_view(call().input("preactivation", preactivation, dtype), saved_shape());
    ExpertsBackward result{layer_, matrix_view(call().input("dy", given.dy, dtype), x_shape())};
    if (given.dx != nullptr) result.dx = matrix_view(call().output("dx", given.dx, types), x_shape());
    if (given.dup != nullptr) result.dup = experts_view(call().output("dup", given.dup, types), up_shape());
    if (given.ddown != nullptr) result.ddown = experts_view(call().output("ddown", given.ddown, types), down_shape());
    if (given.dweights != nullptr) {
      result.dweights = matrix_view(call().output("dweights", given.dweights, types), choice_shape());
    }
    return result;
  }

 private:
  static Takes takes(Pass pass) {
    return {
        .workspace = true, .activation = true, .preferences = true, .gated = true, .experts = pass == Pass::kForward};
  }

  /// Each expert's weights as the K x N matrix that multiplies a row.
  static View experts_view(const Operand& operand, const Shape& shape) {
    return transposed(matrix_view(operand, shape));
  }

  [[nodiscard]] Shape x_shape() const { return {2, {layer_.width, layer_.tokens}}; }
  [[nodiscard]] Shape up_shape() const { return {3, {layer_.width, layer_.up_cols(), layer_.experts}}; }
  [[nodiscard]] Shape down_shape() const { return {3, {layer_.inner, layer_.width, layer_.experts}}; }
  [[nodiscard]] Shape choice_shape() const { return {2, {layer_.top, layer_.tokens}}; }
  [[nodiscard]] Shape saved_shape() const { return {2, {layer_.up_cols(), layer_.rows()}}; }

  Experts layer_;
};

bsgemm_status run_grouped(const char* function, ProductKind kind, const GroupedArguments& arguments) {
  return guard(function, [&] {
    GroupedCall call(kind, arguments);
    call.run(call.problem());
  });
}

}  // namespace

bsgemm_status bsgemm_grouped_forward(const bsgemm_tensor* x, const bsgemm_tensor* w, const bsgemm_tensor* ends,
                                     const bsgemm_tensor* y, const bsgemm_options* options) {
  return run_grouped(__func__, ProductKind::kForward, {x, w, ends, y, options});
}

bsgemm_status bsgemm_grouped_backward_input(const bsgemm_tensor* dy, const bsgemm_tensor* w, const bsgemm_tensor* ends,
                                            const bsgemm_tensor* dx, const bsgemm_options* options) {
  return run_grouped(__func__, ProductKind::kBackwardInput, {dy, w, ends, dx, options});
}

bsgemm_status bsgemm_grouped_backward_weights(const bsgemm_tensor* x, const bsgemm_tensor* dy,
                                              const bsgemm_tensor* ends, const bsgemm_tensor* dw,
                                              const bsgemm_options* options) {
  return run_grouped(__func__, ProductKind::kBackwardWeights, {x, dy, ends, dw, options});
}

bsgemm_status bsgemm_query_grouped(int32_t product, const bsgemm_tensor* a, const bsgemm_tensor* b,
                                   const bsgemm_tensor* ends, const bsgemm_tensor* out, const bsgemm_options* options,
                                   bsgemm_call_info* info) {
  return guard(__func__, [&] {
    check_range(product, BSGEMM_PRODUCT_FORWARD, BSGEMM_PRODUCT_BACKWARD_WEIGHTS, "product");
    check_size(info, "info");
    const GroupedCall call(static_cast<ProductKind>(product), {a, b, ends, out, options});
    write_info(info, call.describe(call.problem()));
  });
}

bsgemm_status bsgemm_experts(const bsgemm_tensor* x, const bsgemm_tensor* up, const bsgemm_tensor* down,
                             const bsgemm_tensor* choice, const bsgemm_tensor* weights, const bsgemm_tensor* y,
                             const bsgemm_options* options) {
  return guard(__func__, [&] {
    ExpertsCall call(Pass::kForward, {x, up, down, choice, weights, options});
    call.run(call.forward(y));
  });
}

bsgemm_status bsgemm_query_experts(const bsgemm_tensor* x, const bsgemm_tensor* up, const bsgemm_tensor* down,
                                   const bsgemm_tensor* choice, const bsgemm_tensor* weights, const bsgemm_tensor* y,
                                   const bsgemm_options* options, bsgemm_call_info* info) {
  return guard(__func__, [&] {
    check_size(info, "info");
    ExpertsCall call(Pass::kForward, {x, up, down, choice, weights, options});
    write_info(info, call.describe(call.forward(y)));
  });
}

bsgemm_status bsgemm_experts_backward(const bsgemm_tensor* dy, const bsgemm_tensor* x, const bsgemm_tensor* up,
                                      const bsgemm_tensor* down, const bsgemm_tensor* choice,
                                      const bsgemm_tensor* weights, const bsgemm_tensor* preactivation,
                                      const bsgemm_tensor* dx, const bsgemm_tensor* dup, const bsgemm_tensor* ddown,
                                      const bsgemm_tensor* dweights, const bsgemm_options* options) {
  return guard(__func__, [&] {
    ExpertsCall call(Pass::kBackward, {x, up, down, choice, weights, options});
    call.run(call.backward(preactivation, {dy, dx, dup, ddown, dweights}));
  });
}

bsgemm_status bsgemm_query_experts_backward(const bsgemm_tensor* dy, const bsgemm_tensor* x, const bsgemm_tensor* up,
                                            const bsgemm_tensor* down, const bsgemm_tensor* choice,
                                            const bsgemm_tensor* weights, const bsgemm_tensor* preactivation,
                                            const bsgemm_tensor* dx, const bsgemm_tensor* dup,
                                            const bsgemm_tensor* ddown, const bsgemm_tensor* dweights,
                                            const bsgemm_options* options, bsgemm_call_info* info) {
  return guard(__func__, [&] {
    check_size(info, "info");
    ExpertsCall call(Pass::kBackward, {x, up, down, choice, weights, options});
    write_info(info, call.describe(call.backward(preactivation, {dy, dx, dup, ddown, dweights})));
  });
}
