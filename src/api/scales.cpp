#include "api/scales.h"

#include <algorithm>

#include "core/error.h"

namespace bsgemm::api {
namespace {

/// Dimensions past the target's may be 1.
bool broadcasts_to(const Shape& shape, const Shape& target) {
  for (int dim = 0; dim < shape.ndim; dim++) {
    if (shape[dim] != 1 && shape[dim] != target[dim]) return false;
  }
  return true;
}

/// Inserts a dimension of extent 1. If there is no room, the outermost has that extent too, and is dropped.
Tensor with_unit_dim(const Tensor& tensor, int inserted) {
  Tensor result = tensor;
  result.shape.ndim = std::clamp(tensor.shape.ndim + 1, inserted + 1, kMaxDims);
  for (int dim = 0; dim < result.shape.ndim; dim++) {
    const int source = dim < inserted ? dim : dim - 1;
    result.shape.extents[dim] = dim == inserted ? 1 : tensor.shape[source];
    result.strides[dim] = dim == inserted ? 0 : tensor.stride(source);
  }
  return result;
}

}  // namespace

bool has_scales(const Operand& operand, const bsgemm_tensor* scales, const char* name) {
  const bool needed = is_8_bit(operand.dtype);
  if (needed == (scales != nullptr)) return needed;
  fail(BSGEMM_INVALID, name, needed ? " is NULL; expected scales, as " : " is set; expected it unset, as ",
       operand.name, ".dtype is ", info_of(operand.dtype).name, needed ? "" : " and only 8-bit types have scales");
}

Tensor as_row_scales(const Operand& scales, const Operand& operand) {
  const bool is_column = scales.shape.ndim == operand.shape.ndim && scales.shape[0] == 1;
  const Shape rows = operand.shape.leading(1);
  if (!broadcasts_to(scales.shape.leading(is_column ? 1 : 0), rows)) {
    fail(BSGEMM_INVALID, scales.name, ".shape is ", scales.shape, "; expected it to broadcast to ", rows,
         ", a scale for each row of ", operand.name);
  }
  if (is_column) return scales;
  return with_unit_dim(scales, 0);
}

Tensor as_column_scales(const Operand& scales, int64_t cols, const Shape& batch) {
  const Shape columns = Shape{1, {cols}}.with_leading(batch);
  if (!broadcasts_to(scales.shape, columns)) {
    fail(BSGEMM_INVALID, scales.name, ".shape is ", scales.shape, "; expected it to broadcast to ", columns,
         ", a scale for each output feature");
  }
  return with_unit_dim(scales, 1);
}

}  // namespace bsgemm::api
