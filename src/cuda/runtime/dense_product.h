// The one form of the three dense products.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/backend.h"
#include "cuda/runtime/family.h"
#include "cuda/runtime/views.h"

namespace bsgemm::cuda {

/// out = a^T b, as in backward_weights: both inputs have a term of the sum in each of their `product.rows` rows.
struct DenseProduct {
  Product product;
  int64_t out_rows, out_cols;
  Preferences preferences;
  ProductKind called_as;

  [[nodiscard]] std::string_view variant_of(std::string_view family) const {
    return hinted_variant(preferences.kernel_hint, family, called_as);
  }
};

using DenseFamily = Family<DenseProduct>;
using DenseFamilies = Families<DenseProduct>;

inline DenseProduct as_dense_product(const DenseLayer& layer, const Product& product) {
  DenseProduct dense{product, layer.rows, layer.cols, layer.preferences, product.kind};
  if (product.kind == ProductKind::kBackwardWeights) return dense;
  const bool forward = product.kind == ProductKind::kForward;
  dense.out_rows = product.rows;
  dense.out_cols = forward ? layer.cols : layer.rows;
  dense.product.kind = ProductKind::kBackwardWeights;
  dense.product.rows = forward ? layer.rows : layer.cols;
  dense.product.a = transposed(product.a);
  if (!forward) dense.product.b = transposed(product.b);
  return dense;
}

}  // namespace bsgemm::cuda
