// An operand of attention or of the chain, as the sm_80 kernels read it.
#pragma once

#include <cstdint>

#include "cuda/kernels/attention/head_operand.h"
#include "cuda/parts/sm80/operands.h"

namespace bsgemm::cuda::sm80 {

/// Rows of 16-bit features, with strides in bytes.
struct TokenRows {
  const std::byte* data = nullptr;
  int64_t entry_stride = 0, head_stride = 0;
  int32_t row_stride = 0, features = 0;

  static bool can_address(const View& view) { return view.row_stride < int64_t{1} << 30; }

  TokenRows() = default;
  /// It is tileable by rows.
  explicit TokenRows(const HeadOperand& operand)
      : data(static_cast<const std::byte*>(operand.view.data)),
        entry_stride(2 * operand.view.batch_strides[0]),
        head_stride(2 * operand.view.block_stride),
        row_stride(static_cast<int32_t>(2 * operand.view.row_stride)),
        features(static_cast<int32_t>(operand.extent.cols)) {}

  [[nodiscard]] BSGEMM_PORTABLE const std::byte* at(int32_t entry, int32_t head, int32_t row) const {
    return data + entry * entry_stride + head * head_stride + int64_t{row} * row_stride;
  }
};

}  // namespace bsgemm::cuda::sm80
