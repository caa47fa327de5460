// Copies between block matrices of any types, strides, storage and block sizes.
#pragma once

#include "core/problem.h"
#include "cuda/runtime/device_pattern.h"
#include "cuda/runtime/family.h"
#include "cuda/runtime/views.h"

namespace bsgemm::cuda {

/// A batch of matrices with a block pattern, in either storage.
struct BlockMatrix {
  View view;
  Storage storage = Storage::kPacked;
  DevicePattern pattern;

  [[nodiscard]] BSGEMM_PORTABLE bool is_whole() const { return pattern.by_row.offsets == nullptr; }
};

/// Plain matrices, which need no tables: every block is present.
inline BlockMatrix whole_matrix(const View& view, int64_t rows, int64_t cols) {
  constexpr int32_t kSide = 8;
  return {view,
          Storage::kDense,
          {.geometry = {rows, cols, kSide, kSide},
           .by_row = {static_cast<int32_t>(ceil_div(rows, kSide))},
           .by_col = {static_cast<int32_t>(ceil_div(cols, kSide))}}};
}

inline BlockMatrix transposed(const BlockMatrix& matrix) {
  return {transposed(matrix.view), matrix.storage, transposed(matrix.pattern)};
}

/// to = alpha * gate * from + beta * addend. `from` counts as zero at padding, where either pattern has no block, and
/// under a zero gate.
struct Transfer {
  Batch batch{};
  BlockMatrix from{}, to{};
  View gate{};
  bool gate_is_of_source = false;  ///< Whose blocks the gate is indexed by.
  Epilogue epilogue{};
  bool absent_only = false;  ///< Leaves the present blocks of `to` alone, and needs no `from`.
};

void load_transfer_kernels();

void launch_transfer(Transfer transfer, cudaStream_t stream);

/// Whether alpha is known to be finite, so that it leaves a zero product zero.
bool keeps_zero(const Epilogue& epilogue);

/// Whether a product has absent blocks of a dense-storage dW to write, which the product kernels leave alone.
bool has_absent_blocks_to_fill(const Product& product, const Pattern& pattern);

/// Gives them the epilogue of a zero product.
void fill_absent_blocks(const Product& product, const PatternTables& pattern, const Launch& launch);

/// Whether those absent blocks are known to be plain zeros, in lines that start on 16 bytes.
bool can_zero_fill(const Product& product);
void prepare_zero_fill();
/// Writes them while the product is still running, for block sides that are multiples of 16. It does not wait, so the
/// stream's last kernel must leave absent blocks alone, and call launch_dependents() only after wait_for_prior_grid().
void launch_zero_fill(const Product& product, const DevicePattern& pattern, cudaStream_t stream);

}  // namespace bsgemm::cuda
