// Family "spmm": forward and backward_input on Hopper, for products in the form of layer/staging/staging.h. It takes
// contiguous row-major packed weights always, and other tileable weights if their subblocks are larger than 16.
#pragma once

#include "cuda/runtime/preparation.h"

namespace bsgemm::cuda::sm90 {

std::unique_ptr<SparseFamily> make_spmm(Preparation& preparation);

/// The same family for 8-bit weights: forward only, with no gate, and at most one batch dimension. It takes what it can
/// read in place: row-major activations, and weights whose columns are contiguous. Those of 16 x 16 subblocks are also
/// packed and contiguous. The first takes 16-bit activations. The second takes fp8 ones with fp8 weights, if the block
/// sides are multiples of 32.
std::unique_ptr<SparseFamily> make_widening_spmm(Preparation& preparation);
std::unique_ptr<SparseFamily> make_fp8_spmm(Preparation& preparation);

VariantNames spmm_variants();

}  // namespace bsgemm::cuda::sm90
