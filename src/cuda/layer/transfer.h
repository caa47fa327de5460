// Copies between block matrices of any types, strides, storage and block sizes.
#pragma once

#include "cuda/layer/block_matrix.h"
#include "cuda/runtime/family.h"

namespace bsgemm::cuda {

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

}  // namespace bsgemm::cuda
