// The family for products of a few rows, which are bound by the weights' bandwidth. It runs on sm_80 and later.
#pragma once

#include <memory>

#include "cuda/runtime/preparation.h"

namespace bsgemm::cuda::decode {

/// Family "decode": forward and backward_input of up to 64 rows (more if hinted or off Hopper), with the gate, the
/// whole epilogue and a batch of one dimension, for fp16 and bf16 layers whose block sides are multiples of 16. A copy
/// would cost as much as the product, so it takes only what it can read in place:
///
/// - The activations are row-major, and the weights are contiguous along either side.
/// - Their bases and other strides are multiples of 16 bytes. The output may have any strides and alignment.
/// - The summed dimension is a multiple of 16, and in dense storage so is the other.
std::unique_ptr<SparseFamily> make_decode(Preparation& preparation);

/// The same family for 8-bit weights that are contiguous along the sum: forward only, and with no gate.
std::unique_ptr<SparseFamily> make_widening_decode(Preparation& preparation);

}  // namespace bsgemm::cuda::decode
