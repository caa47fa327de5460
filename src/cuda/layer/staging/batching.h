// Turns a batch of several dimensions into passes over a batch of at most one.
#pragma once

#include <cstdint>
#include <optional>

#include "core/problem.h"

namespace bsgemm::cuda {

struct Batching {
  bool folded = false;  ///< The summed dimensions join the rows, in copies of both inputs.
  bool merged = false;  ///< The kept dimensions become one, in copies of the inputs whose strides do not allow it.
  int dimension = -1;   ///< The one that a pass keeps, if any; the innermost of those merged.
  int64_t passes = 1;   ///< One for each entry of the other kept dimensions.
};

/// Nothing where it would take more launches than tensor cores can repay. A staged output has whatever strides suit.
std::optional<Batching> plan_batching(const Product& product, bool output_is_staged);

/// Whether the view's kept dimensions can be addressed as one.
bool can_merge(const View& view, const Batch& batch);

/// One pass of a product whose operands have been copied as `batching` needs.
Product pass_of(const Product& product, const Batching& batching, int64_t pass);

}  // namespace bsgemm::cuda
