// Adds up the fp32 parts of a split dense product or chain, always in the same order, and runs its epilogue.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/runtime/family.h"
#include "cuda/runtime/scales.h"

namespace bsgemm::cuda {

struct SplitSums {
  Batch batch;  ///< None of it is summed.
  int64_t rows = 0, cols = 0;
  /// `count` whole batches of row-major matrices, whose rows start on 32 bytes.
  const float* parts = nullptr;
  int64_t pitch = 0;
  int32_t count = 1;
  View out;
  Epilogue epilogue;
  Scales scales;
};

/// Parts that are each a whole batch, at the start of a workspace. Rows are read to the end of their pitch.
struct WholeParts {
  int64_t entries = 1, rows = 0, cols = 0;
  int32_t count = 1;

  [[nodiscard]] int64_t pitch() const { return round_up(cols, 8); }
  [[nodiscard]] size_t bytes() const { return count > 1 ? sizeof(float) * count * entries * rows * pitch() : 0; }
  /// Entry `part * entries + entry` of this view is one part of one entry.
  [[nodiscard]] View view(std::byte* workspace) const {
    return {.data = workspace, .row_stride = pitch(), .col_stride = 1, .batch_strides = {rows * pitch()}};
  }
  [[nodiscard]] SplitSums sums(std::byte* workspace, const Batch& batch, const View& out,
                               const Epilogue& epilogue) const {
    return {batch, rows, cols, reinterpret_cast<const float*>(workspace), pitch(), count, out, epilogue};
  }
};

void prepare_dense_reduce();

void launch_dense_reduce(const SplitSums& sums, cudaStream_t stream);

}  // namespace bsgemm::cuda
