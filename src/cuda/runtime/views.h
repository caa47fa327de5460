// Questions about views and batches that kernels and their launchers share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <utility>

#include "core/problem.h"

namespace bsgemm::cuda {

struct MatrixExtent {
  int64_t rows, cols;
  int64_t blocks = 1, entries = 1;
};

/// Whether neighbours in a column lie closer together in memory than neighbours in a row.
inline bool is_column_major(const View& view) {
  return view.row_stride != 0 && (view.col_stride == 0 || std::abs(view.row_stride) < std::abs(view.col_stride));
}

inline View transposed(View view) {
  std::swap(view.row_stride, view.col_stride);
  return view;
}

/// Whether every row is contiguous, and starts at a multiple of `bytes`.
inline bool has_aligned_rows(const View& view, int bytes) {
  const auto is_aligned = [&](int64_t stride) { return stride % (bytes / size_of(view.dtype)) == 0; };
  return view.col_stride == 1 && reinterpret_cast<uintptr_t>(view.data) % bytes == 0 && is_aligned(view.row_stride) &&
         is_aligned(view.block_stride) && std::ranges::all_of(view.batch_strides, is_aligned);
}

inline bool is_identity(const Epilogue& epilogue) {
  return epilogue.alpha.pointer == nullptr && epilogue.alpha.value == 1 && epilogue.activation == Activation::kNone &&
         epilogue.bias.data == nullptr && epilogue.addend.data == nullptr && epilogue.preactivation.data == nullptr;
}

/// The bias then lies down the rows.
inline Epilogue transposed(Epilogue epilogue) {
  for (View* view : {&epilogue.bias, &epilogue.addend, &epilogue.preactivation}) *view = transposed(*view);
  return epilogue;
}

/// The batch without its summed dimensions: the output's own.
inline Batch kept_part(Batch batch) {
  batch.ndim -= batch.summed;
  batch.summed = 0;
  return batch;
}

/// The offset of an entry, counted in row-major order over the batch's dimensions [first, last).
BSGEMM_PORTABLE int64_t entry_offset(const View& view, const Batch& batch, int first, int last, int64_t entry) {
  int64_t offset = 0;
#ifdef __CUDA_ARCH__
#pragma unroll 1  // A 64-bit division is long, and batches of several dimensions are rare.
#endif
  for (int d = last - 1; d > first; d--) {
    const int64_t outer = entry / batch.shape[d];
    offset += (entry - outer * batch.shape[d]) * view.batch_strides[d];
    entry = outer;
  }
  return first < last ? offset + entry * view.batch_strides[first] : 0;
}

BSGEMM_PORTABLE int64_t entry_offset(const View& view, const Batch& batch, int64_t entry) {
  return entry_offset(view, batch, 0, batch.ndim, entry);
}

/// A place in one matrix of a batch. Outside packed storage, `block` is 0.
struct Place {
  int32_t block = 0;
  int64_t row = 0, col = 0;
};

BSGEMM_PORTABLE int64_t place_offset(const View& view, const Place& place) {
  return place.block * view.block_stride + place.row * view.row_stride + place.col * view.col_stride;
}

/// How many of the `most` positions from `start` on come before `end`.
BSGEMM_PORTABLE int clipped(int64_t start, int most, int64_t end) {
  const int64_t left = end - start;
  if (left <= 0) return 0;
  return left < most ? static_cast<int>(left) : most;
}

inline bool is_tileable_stride(int64_t stride) {
  constexpr int64_t kLimit = int64_t{1} << 39;  // TMA's.
  return stride >= 0 && stride < kLimit && stride % 8 == 0;
}

inline bool has_contiguous_lines(int64_t length, int64_t stride, int64_t lines, int64_t line_stride) {
  return (length == 1 || stride == 1) && (lines == 1 || (line_stride != 0 && is_tileable_stride(line_stride)));
}

/// For a view that is_tileable(): whether its columns, not its rows, are contiguous.
inline bool tiles_by_column(const View& view, int64_t rows, int64_t cols) {
  return !has_contiguous_lines(cols, view.col_stride, rows, view.row_stride);
}

/// Whether the tensor-core kernels can read rows x cols matrices, or blocks, in place. The base is on 16 bytes, one
/// stride is 1, and every other is a non-negative multiple of 8, nonzero but for a broadcast batch.
inline bool is_tileable(const View& view, int64_t rows, int64_t cols) {
  return (is_16_bit_float(view.dtype) || view.dtype == DType::kF32) &&
         reinterpret_cast<uintptr_t>(view.data) % 16 == 0 &&
         (!tiles_by_column(view, rows, cols) || has_contiguous_lines(rows, view.row_stride, cols, view.col_stride)) &&
         is_tileable_stride(view.block_stride) && std::ranges::all_of(view.batch_strides, is_tileable_stride);
}

/// Whether the tensor-core kernels can read 8-bit matrices, or blocks, in place: their rows, of `length` elements, are
/// contiguous, and as_pairs() is tileable.
inline bool has_tileable_pairs(const View& view, int64_t rows, int64_t length) {
  const auto is_tileable_in_pairs = [](int64_t stride) { return stride % 2 == 0 && is_tileable_stride(stride / 2); };
  return is_8_bit(view.dtype) && reinterpret_cast<uintptr_t>(view.data) % 16 == 0 && view.col_stride == 1 &&
         length % 2 == 0 && (rows == 1 || view.row_stride != 0) && is_tileable_in_pairs(view.row_stride) &&
         is_tileable_in_pairs(view.block_stride) && std::ranges::all_of(view.batch_strides, is_tileable_in_pairs);
}

/// Such a view as a 16-bit one, whose rows are half as long. That is how TMA and ldmatrix see it.
inline View as_pairs(View view) {
  view.dtype = DType::kF16;
  view.row_stride /= 2;
  view.block_stride /= 2;
  for (int64_t& stride : view.batch_strides) stride /= 2;
  return view;
}

}  // namespace bsgemm::cuda
