// Cuts a batch into sub-batches of bounded size.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/problem.h"

namespace bsgemm::cuda {

/// Some of a batch: `count` entries along one dimension, all of each dimension inside it, and one of each outside.
struct SubBatch {
  Batch batch;  ///< Its own.
  int first_dimension = 0;
  int64_t first_entry = 0;  ///< In the whole batch.

  /// A view of the whole batch, as one of this part.
  [[nodiscard]] View of(const View& view, const Batch& whole) const {
    View sliced = view;
    sliced.data = static_cast<std::byte*>(view.data) + view.batch_offset(whole, first_entry) * size_of(view.dtype);
    for (int d = 0; d < kMaxBatchDims; d++) {
      sliced.batch_strides[d] = d < batch.ndim ? view.batch_strides[first_dimension + d] : 0;
    }
    return sliced;
  }
};

/// Calls `visit(sub_batch)` for parts that cover the batch, each of at most `most_entries`, which is at least 1.
template <typename Visit>
void for_each_sub_batch(const Batch& whole, int64_t most_entries, Visit visit) {
  int cut = 0;
  while (cut < whole.ndim && whole.entries(cut + 1, whole.ndim) > most_entries) cut++;
  const int64_t inside = whole.entries(cut + 1, whole.ndim);
  const int64_t extent = whole.ndim == 0 ? 1 : whole.shape[cut];
  const int64_t step = most_entries / inside;
  for (int64_t outer = 0; outer < whole.entries(0, cut); outer++) {
    for (int64_t first = 0; first < extent; first += step) {
      const int64_t count = std::min(step, extent - first);
      SubBatch sub_batch{.first_dimension = count > 1 ? cut : cut + 1,
                         .first_entry = (outer * extent + first) * inside};
      for (int d = sub_batch.first_dimension; d < whole.ndim; d++) {
        sub_batch.batch.shape[sub_batch.batch.ndim++] = d == cut ? count : whole.shape[d];
      }
      visit(sub_batch);
    }
  }
}

}  // namespace bsgemm::cuda
