// Calls as the back ends see them: checked once and normalised once. All are plain data for a kernel to take by value.
#pragma once

#include <cstdint>

#include "core/dtype.h"
#include "core/portable.h"

namespace bsgemm {

enum class Storage : int32_t { kPacked, kDense };
enum class Activation : int32_t { kNone, kRelu, kLeakyRelu, kGelu, kGeluTanh, kSilu };
enum class ProductKind : int32_t { kForward = 1, kBackwardInput, kBackwardWeights };

inline constexpr int kMaxBatchDims = 6;

/// The leading dimensions that could not be merged or folded into the rows. None has extent 1; the last is innermost.
struct Batch {
  int32_t ndim = 0;
  int32_t summed = 0;  ///< How many of the last dimensions the output sums over; its strides there are 0.
  int64_t shape[kMaxBatchDims] = {};

  /// The number of entries in dimensions [first, last).
  [[nodiscard]] BSGEMM_PORTABLE int64_t entries(int first, int last) const {
    int64_t count = 1;
    for (int d = first; d < last; d++) count *= shape[d];
    return count;
  }
  [[nodiscard]] BSGEMM_PORTABLE int64_t kept_entries() const { return entries(0, ndim - summed); }
  [[nodiscard]] BSGEMM_PORTABLE int64_t summed_entries() const { return entries(ndim - summed, ndim); }
};

/// A batch of matrices, or of lists of blocks. Strides are in elements; they are 0 along a broadcast dimension and
/// along one of extent 1. A vector is one row. W and dW keep their K x N orientation in every product.
struct View {
  void* data = nullptr;  ///< Null for an option that is not given, and perhaps for a view with no elements.
  DType dtype = DType::kF32;
  int64_t row_stride = 0, col_stride = 0;
  int64_t block_stride = 0;  ///< Packed storage only.
  int64_t batch_strides[kMaxBatchDims] = {};

  /// The offset of a batch entry, counted in row-major order over all of the batch's dimensions.
  [[nodiscard]] BSGEMM_PORTABLE int64_t batch_offset(const Batch& batch, int64_t entry) const {
    int64_t offset = 0;
    for (int d = batch.ndim - 1; d >= 0; d--) {
      offset += entry % batch.shape[d] * batch_strides[d];
      entry /= batch.shape[d];
    }
    return offset;
  }
};

struct Scalar {
  double value = 0;
  const void* pointer = nullptr;  ///< If set, it replaces `value`, and points to the type that the call computes in.

  template <typename Real>
  [[nodiscard]] BSGEMM_PORTABLE Real read() const {
    return pointer != nullptr ? *static_cast<const Real*>(pointer) : static_cast<Real>(value);
  }
};

/// out = alpha * activation(product + bias) + beta * addend.
struct Epilogue {
  Scalar alpha{1}, beta{0}, slope{0.01};
  Activation activation = Activation::kNone;
  View bias;
  /// Null if beta is known to be 0, and the output's own view if the call accumulates. A beta behind a pointer may
  /// still turn out to be 0, and then the addend must not be read.
  View addend;
  View preactivation;
};

/// One of the three products, with an output that has elements. The operands are in the C call's order:
/// (x, w, y), (dy, w, dx) or (x, dy, dw).
struct Product {
  ProductKind kind = ProductKind::kForward;
  Storage storage = Storage::kPacked;  ///< Of w or dw.
  int64_t rows = 0;                    ///< M, at most 2^31 - 1. It is 0 for a weight gradient that sums nothing.
  Batch batch;
  View a, b, out;
  View gate;
  Epilogue epilogue;
  /// fp32, and null unless a, or b, has 8 bits. x_scale is one column, with a's rows. w_scale is one row, with W's
  /// columns, so in backward_input it lies along the sum.
  View x_scale, w_scale;
  DType dtype = DType::kF32;  ///< The plan's type, which an input has unless it has 8 bits.
};

BSGEMM_PORTABLE bool is_quantized(const Product& product) {
  return is_8_bit(product.a.dtype) || is_8_bit(product.b.dtype);
}

/// out = (activation(scale * a b^T), masked) c, with an output that has elements. The operands are matrices of
/// rows x inner, middle x inner, middle x width and rows x width, and no batch dimension is summed.
struct Chain {
  int64_t rows = 0, middle = 0, inner = 0, width = 0;  ///< `middle` and `inner` may be 0.
  Batch batch;
  View a, b, c, out;
  Scalar scale{1}, slope{0.01};
  Activation activation = Activation::kNone;
  bool reassociated = false;  ///< a (b^T c); there is then no activation and no mask.
};

/// Pack or unpack.
struct Repack {
  Storage target = Storage::kPacked;
  Batch batch;
  View from, to;
};

/// One sum per block, over the block's elements inside the matrix and over the whole batch: of a * b for the gate's
/// gradient, or of a * a, followed by a square root, for the norms.
struct BlockSums {
  Storage storage = Storage::kPacked;
  bool norms = false;
  Batch batch;
  View a, b, out;
  Epilogue epilogue;
};

/// dz = alpha * dy * activation'(preactivation), over a batch of rows x cols matrices.
struct ActivationGradient {
  int64_t rows = 0, cols = 0;
  Batch batch;
  View dy, preactivation, dz;
  Epilogue epilogue;
};

/// The column sums of a batch of rows x cols matrices.
struct BiasGradient {
  int64_t rows = 0, cols = 0;
  Batch batch;
  View dz, out;
  Epilogue epilogue;
};

}  // namespace bsgemm
