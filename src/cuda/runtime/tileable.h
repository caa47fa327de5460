// The layouts of 16-bit matrices that the tensor-core kernels read in place, 16 bytes at a time.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/problem.h"

namespace bsgemm::cuda {
namespace tileable_detail {

inline bool is_valid_stride(int64_t stride) {
  constexpr int64_t kLimit = int64_t{1} << 39;  // TMA's.
  return stride >= 0 && stride < kLimit && stride % 8 == 0;
}

inline bool has_contiguous_lines(int64_t length, int64_t stride, int64_t lines, int64_t line_stride) {
  return (length == 1 || stride == 1) && (lines == 1 || (line_stride != 0 && is_valid_stride(line_stride)));
}

}  // namespace tileable_detail

/// For a view that is_tileable(): whether its columns, not its rows, are contiguous.
inline bool tiles_by_column(const View& view, int64_t rows, int64_t cols) {
  return !tileable_detail::has_contiguous_lines(cols, view.col_stride, rows, view.row_stride);
}

/// For a batch of rows x cols matrices, or blocks: one stride is 1, and the base and every other stride are
/// non-negative multiples of 16 bytes, nonzero but for a broadcast batch.
inline bool is_tileable(const View& view, int64_t rows, int64_t cols) {
  using namespace tileable_detail;
  return is_16_bit_float(view.dtype) && reinterpret_cast<uintptr_t>(view.data) % 16 == 0 &&
         (!tiles_by_column(view, rows, cols) || has_contiguous_lines(rows, view.row_stride, cols, view.col_stride)) &&
         is_valid_stride(view.block_stride) && std::ranges::all_of(view.batch_strides, is_valid_stride);
}

}  // namespace bsgemm::cuda
