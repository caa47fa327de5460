// Family "spmm": forward and backward_input on Hopper, for products in the form of layer/staging/staging.h. It takes
// contiguous row-major packed weights always, and other tileable weights if their subblocks are larger than 16.
#pragma once

#include "cuda/runtime/preparation.h"

namespace bsgemm::cuda::sm90 {

std::unique_ptr<SparseFamily> make_spmm(Preparation& preparation);
VariantNames spmm_variants();

}  // namespace bsgemm::cuda::sm90
