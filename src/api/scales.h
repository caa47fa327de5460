// Checks of the scales of 8-bit operands.
#pragma once

#include <cstdint>

#include "api/tensors.h"

namespace bsgemm::api {

/// What an input of a product of this type may be.
constexpr TypeSet input_types(DType dtype) { return dtype == DType::kF64 ? dtype : kQuantizedTypes | dtype; }

/// Whether `operand` has 8 bits. Refuses it unless the option called `name` is given just then.
bool has_scales(const Operand& operand, const bsgemm_tensor* scales, const char* name);

/// Checks scales for the rows of `operand`, and gives them as `[..., M, 1]`.
Tensor as_row_scales(const Operand& scales, const Operand& operand);

/// Checks scales for the columns of a batch of matrices, and gives them as `[..., 1, cols]`.
Tensor as_column_scales(const Operand& scales, int64_t cols, const Shape& batch);

}  // namespace bsgemm::api
