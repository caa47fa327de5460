#include "cuda/layer/staging/batching.h"

#include <algorithm>
#include <cstddef>
#include <limits>

#include "cuda/runtime/views.h"

namespace bsgemm::cuda {
namespace {

/// Up to this many passes are cheaper than copies.
constexpr int64_t kFewPasses = 8;
constexpr int64_t kMostPasses = 1024;
constexpr int64_t kMostExtent = std::numeric_limits<int32_t>::max();

int kept_dimensions(const Batch& batch) { return batch.ndim - batch.summed; }

/// A copy that merges an input broadcast along some dimensions only would have to repeat it, without bound.
bool can_merge_by_copy(const View& view, const Batch& batch) {
  const auto broadcast = std::count(view.batch_strides, view.batch_strides + kept_dimensions(batch), 0);
  return broadcast == 0 || broadcast == kept_dimensions(batch);
}

bool can_merge_all(const Product& product, bool output_is_staged) {
  const Batch& batch = product.batch;
  const bool outputs =
      output_is_staged || (can_merge(product.out, batch) && can_merge(product.epilogue.addend, batch) &&
                           can_merge(product.epilogue.preactivation, batch));
  return outputs && can_merge_by_copy(product.a, batch) && can_merge_by_copy(product.b, batch) &&
         batch.kept_entries() <= kMostExtent;
}

}  // namespace

bool can_merge(const View& view, const Batch& batch) {
  for (int d = 1; d < kept_dimensions(batch); d++) {
    if (view.batch_strides[d - 1] != view.batch_strides[d] * batch.shape[d]) return false;
  }
  return true;
}

std::optional<Batching> plan_batching(const Product& product, bool output_is_staged) {
  const Batch& batch = product.batch;
  const int kept = kept_dimensions(batch);
  const int64_t entries = batch.kept_entries();
  if (batch.summed == 1 && entries <= kFewPasses) return Batching{.dimension = kept, .passes = entries};

  // Passes cannot share a sum: each would round it to the output's type.
  Batching batching{.folded = batch.summed > 0};
  if (batch.summed_entries() > kMostExtent / product.rows) return std::nullopt;
  if (kept == 0) return batching;
  batching.dimension = static_cast<int>(std::max_element(batch.shape, batch.shape + kept) - batch.shape);
  batching.passes = entries / batch.shape[batching.dimension];
  if (batching.passes > kFewPasses && can_merge_all(product, output_is_staged)) {
    return Batching{.folded = batching.folded, .merged = true, .dimension = kept - 1};
  }
  if (batching.passes > kMostPasses) return std::nullopt;
  return batching;
}

Product pass_of(const Product& product, const Batching& batching, int64_t pass) {
  const int kept = kept_dimensions(product.batch);
  const int dimension = batching.dimension;
  Product result = product;
  if (batching.folded) result.rows *= product.batch.summed_entries();
  result.batch = {};
  Batch looped = kept_part(product.batch);
  if (dimension >= 0) {
    result.batch.ndim = 1;
    result.batch.summed = dimension >= kept ? 1 : 0;
    result.batch.shape[0] = batching.merged ? product.batch.kept_entries() : product.batch.shape[dimension];
    looped.shape[dimension] = 1;
  }
  for (View* view : {&result.a, &result.b, &result.out, &result.epilogue.addend, &result.epilogue.preactivation}) {
    if (view->data == nullptr) continue;
    view->data = static_cast<std::byte*>(view->data) + view->batch_offset(looped, pass) * size_of(view->dtype);
    const int64_t stride = dimension >= 0 ? view->batch_strides[dimension] : 0;
    std::ranges::fill(view->batch_strides, 0);
    view->batch_strides[0] = stride;
  }
  return result;
}

}  // namespace bsgemm::cuda
