// Conversion of activations and weights to 8 bits.
#include <utility>

#include "api/arguments.h"
#include "api/call.h"
#include "api/devices.h"
#include "api/guard.h"
#include "api/plan.h"
#include "api/scales.h"

using namespace bsgemm;
using namespace bsgemm::api;

namespace {

struct Scales {
  const Operand& operand;
  Scaling scaling;
};

/// The scales that a call writes, which have the shape `lines` or none, or else those of the option called `name`.
Scales read_scales(Call& call, const bsgemm_tensor* written, const Shape& lines, const bsgemm_tensor* given,
                   const char* name) {
  if ((written == nullptr) == (given == nullptr)) {
    fail(BSGEMM_INVALID, "scales and ", name, " are both ", given == nullptr ? "NULL" : "set",
         "; expected one of them");
  }
  if (given != nullptr) return {call.input(name, given, DType::kF32), Scaling::kGiven};
  const Operand& scales = call.output("scales", written, DType::kF32);
  if (scales.shape == lines) return {scales, Scaling::kPerLine};
  if (scales.shape.ndim == 0) return {scales, Scaling::kPerTensor};
  fail(BSGEMM_INVALID, "scales.shape is ", scales.shape, "; expected ", lines, ", or [] for one scale");
}

/// The first view that a Folder gets must move along every dimension, which empty values do not.
void add_views(Folder& folder, Quantization& problem, const Tensor& from, const Tensor& values, Inner inner,
               const Tensor& scales, Inner inner_of_scales) {
  const bool scales_first = problem.scaling == Scaling::kPerLine;
  if (scales_first) folder.add(problem.scales, scales, inner_of_scales);
  folder.add(problem.values, values, inner);
  folder.add(problem.from, from, inner);
  if (!scales_first) folder.add(problem.scales, scales, inner_of_scales);
}

/// The one scale of a tensor with no elements is that of one empty row.
bool writes_only_one_scale(const Quantization& problem, const Operand& values) {
  return problem.scaling == Scaling::kPerTensor && values.empty();
}

Quantization one_empty_row(const Quantization& problem) {
  return {.rows = 1, .from = problem.from, .values = problem.values, .scales = problem.scales};
}

/// A dense W's columns are the rows of its transpose.
Quantization transposed(Quantization problem) {
  std::swap(problem.rows, problem.cols);
  for (View* view : {&problem.from, &problem.values, &problem.scales}) std::swap(view->row_stride, view->col_stride);
  return problem;
}

}  // namespace

bsgemm_status bsgemm_quantize(const bsgemm_tensor* x, const bsgemm_tensor* values, const bsgemm_tensor* scales,
                              const bsgemm_options* options) {
  return guard(__func__, [&] {
    const Backend& backend = backend_of(dereference(x, "x").device, "x.device");
    Call call(backend, x->device, options, {.x_scale = true});
    const Operand& from = call.input("x", x, kFloatTypes);
    check_range(from.shape.ndim, 1, kMaxDims, "x.ndim");
    const Operand& to = call.output("values", values, kQuantizedTypes);
    check_shape(to, from.shape);
    const Scales read = read_scales(call, scales, from.shape.leading(1), call.options().x_scale, "options.x_scale");
    const Tensor row_scales = as_row_scales(read.operand, from);
    if (!call.ready()) return;

    Quantization problem{.scaling = read.scaling, .cols = from.shape[0]};
    Folder folder(from.shape.leading(2), from.shape[1]);
    add_views(folder, problem, from, to, Inner::kRows, row_scales, Inner::kRows);
    if (writes_only_one_scale(problem, to)) {
      problem = one_empty_row(problem);
    } else {
      folder.fold(problem.batch, problem.rows);
    }
    backend.run(problem, call.execution());
  });
}

bsgemm_status bsgemm_quantize_weights(const bsgemm_plan* plan, const bsgemm_tensor* w, const bsgemm_tensor* values,
                                      const bsgemm_tensor* scales, const bsgemm_options* options) {
  return guard(__func__, [&] {
    const Geometry& geometry = dereference(plan, "plan").layer.pattern.geometry();
    const Storage storage = plan->is_dense() ? Storage::kDense : plan->layer.storage;
    Call call(*plan->backend, plan->device, options, {.w_scale = true});
    const Operand& from = call.input("w", w, kFloatTypes);
    const Shape batch = check_inner_shape(from, plan->weight_shape(storage));
    const Operand& to = call.output("values", values, kQuantizedTypes);
    check_shape(to, from.shape);
    const Shape columns = Shape{1, {geometry.cols}}.with_leading(batch);
    const Scales read = read_scales(call, scales, columns, call.options().w_scale, "options.w_scale");
    const Tensor column_scales = as_column_scales(read.operand, geometry.cols, batch);
    if (!call.ready()) return;

    Quantization problem{.scaling = read.scaling, .storage = storage, .rows = geometry.rows, .cols = geometry.cols};
    Folder folder(batch);
    add_views(folder, problem, from, to, inner_of(storage), column_scales, Inner::kMatrix);
    if (writes_only_one_scale(problem, to)) {
      plan->backend->run(one_empty_row(problem), call.execution());
      return;
    }
    folder.fold(problem.batch);
    if (plan->is_dense()) {
      plan->backend->run(transposed(problem), call.execution());
    } else {
      plan->prepared->run(problem, call.execution());
    }
  });
}
