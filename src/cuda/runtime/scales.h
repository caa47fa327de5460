// The scales of a product's 8-bit operands, as its epilogue sees them.
#pragma once

#include "core/problem.h"

namespace bsgemm::cuda {

/// A sum stands for itself times its row's scale and its column's. Both are fp32, broadcast against the output, and
/// may be null.
struct Scales {
  View rows, cols;
};

/// For a product in which W's scales, if it has any, do not lie along the sum.
inline Scales scales_of(const Product& product) { return {product.x_scale, product.w_scale}; }

}  // namespace bsgemm::cuda
