// Grouped products and the layer of experts as the back ends see them: checked, and plain data for a kernel to take.
#pragma once

#include <cstdint>

#include "core/problem.h"

namespace bsgemm {

/// A list or a matrix of int32 or int64 on the call's device. It may hold any values.
struct Integers {
  const void* data = nullptr;  ///< Null for an option that is not given, and for a view with no elements.
  DType dtype = DType::kI32;
  int64_t row_stride = 1, col_stride = 0;  ///< A list is one column.

  [[nodiscard]] BSGEMM_PORTABLE int64_t at(int64_t row, int64_t col = 0) const {
    const int64_t offset = row * row_stride + col * col_stride;
    return dtype == DType::kI64 ? static_cast<const int64_t*>(data)[offset] : static_cast<const int32_t*>(data)[offset];
  }
  /// at(), or -1 if that is not one of `count` things.
  [[nodiscard]] BSGEMM_PORTABLE int64_t index(int64_t count, int64_t row, int64_t col = 0) const {
    const int64_t value = at(row, col);
    return value >= 0 && value < count ? value : -1;
  }
};

/// One of the three products, where each group of consecutive rows has its own dense K x N matrix. The output has
/// elements, and any other extent may be 0.
struct GroupedProduct {
  /// `rows` counts the rows of all groups, and those past the last. The batch has one dimension, the groups, along
  /// which only w or dw, and the options shaped by group, move: the bias, w_scale, and dw's addend. Only a
  /// forward product's w may have 8 bits.
  Product product;
  int64_t inner = 0, cols = 0;  ///< K and N of w or dw, whichever the product.
  Integers ends;                ///< [groups].
  Integers gather;          ///< Optional, [rows]: which row of `product.a` each row is. Others than those are zeros.
  int64_t source_rows = 0;  ///< Of `product.a`.
  /// Forward only: the output has N / 2 columns, activation(z[j]) * z[N / 2 + j]. The pre-activation z has all N.
  bool gated = false;
  /// Rows past the last group have zeros for z. If this is false nobody reads them, so they need not be written.
  bool fills_rest = true;

  [[nodiscard]] BSGEMM_PORTABLE int64_t groups() const { return product.batch.shape[0]; }
  /// Where a group ends, given where it starts: at 0, or where the one before it ends.
  [[nodiscard]] BSGEMM_PORTABLE int64_t end_of(int64_t group, int64_t start) const {
    const int64_t end = ends.at(group);
    if (end < start) return start;
    return end < product.rows ? end : product.rows;
  }
};

/// The layer. Its y has elements or its pre-activation has, and any other extent may be 0.
struct Experts {
  int64_t tokens = 0, top = 0, experts = 0;  ///< tokens * top is below 2^31.
  int64_t width = 0, inner = 0;              ///< d and f.
  View x, y;                                 ///< [tokens, d].
  /// As each expert's K x N matrix, d x up_cols() and f x d, which is the transpose of what the caller wrote. The
  /// experts lie along `batch_strides[0]`.
  View up, down;
  View up_scale, down_scale;  ///< As Product::w_scale.
  Integers choice;            ///< [tokens, top].
  View weights;               ///< [tokens, top], of x's type or of the sums'.
  View preactivation;         ///< [rows(), up_cols()] of x's type, in sorted order. Optional in the forward pass.
  Activation activation = Activation::kNone;
  Scalar slope{0.01};
  bool gated = false;

  [[nodiscard]] BSGEMM_PORTABLE int64_t rows() const { return tokens * top; }
  [[nodiscard]] BSGEMM_PORTABLE int64_t up_cols() const { return gated ? 2 * inner : inner; }
};

/// Each gradient is laid out as its tensor is, and is null if it is not wanted or has no elements. Not all are null.
struct ExpertsBackward {
  Experts forward;  ///< Without y, and with no 8-bit weights.
  View dy, dx, dup, ddown, dweights;
};

}  // namespace bsgemm
