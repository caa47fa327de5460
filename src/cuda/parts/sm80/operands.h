// What the sm_80 kernels are told about their operands and their output.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "cuda/runtime/views.h"
#include "cuda/schedule/sm80_stages.h"

namespace bsgemm::cuda::sm80 {

/// One multiply sums a *slice* of this many bytes: 16 elements of 16 bits, or 8 of TF32.
inline constexpr int kSliceBytes = 32;

/// A tileable view whose rows are summed over, with strides in bytes. Its *sides* are its columns.
struct Operand {
  const std::byte* data = nullptr;
  int64_t entry_stride = 0;
  int32_t line_stride = 0, block_stride = 0;  ///< In 32 bits, which spares each step a third of its address arithmetic.
  bool k_major = false;                       ///< Whether memory runs along the sum.
  bool has_whole_vectors = false;             ///< Whether its lines are multiples of 16 bytes.

  static bool can_address(const View& view) {
    return std::max({view.row_stride, view.col_stride, view.block_stride}) < (int64_t{1} << 31) / size_of(view.dtype);
  }

  Operand() = default;
  Operand(const View& view, int64_t depth, int64_t sides)
      : data(static_cast<const std::byte*>(view.data)),
        entry_stride(view.batch_strides[0] * size_of(view.dtype)),
        block_stride(static_cast<int32_t>(view.block_stride * size_of(view.dtype))),
        k_major(tiles_by_column(view, depth, sides)) {
    line_stride = static_cast<int32_t>((k_major ? view.col_stride : view.row_stride) * size_of(view.dtype));
    has_whole_vectors = (k_major ? depth : sides) * size_of(view.dtype) % 16 == 0;
  }

  [[nodiscard]] BSGEMM_PORTABLE const std::byte* entry(int32_t index) const { return data + index * entry_stride; }
};

/// A batch of results, with at most one dimension.
struct TileOutput {
  View out;
  Epilogue epilogue;
  int32_t rows = 0, cols = 0;
  bool only_rounds = false;  ///< Whether the epilogue does nothing, and the rows are whole 16-bit vectors.

  TileOutput() = default;
  TileOutput(const View& view, const Epilogue& ending, int64_t row_count, int64_t col_count)
      : out(view),
        epilogue(ending),
        rows(static_cast<int32_t>(row_count)),
        cols(static_cast<int32_t>(col_count)),
        only_rounds(is_identity(ending) && is_16_bit_float(view.dtype) && has_aligned_rows(view, 16) && cols % 8 == 0) {
  }
};

}  // namespace bsgemm::cuda::sm80
