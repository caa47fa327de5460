// Families "mma" and "tf32": forward and backward_input on any GPU, in the form of layer/staging/staging.h.
#pragma once

#include "cuda/runtime/preparation.h"

namespace bsgemm::cuda::sm80 {

std::unique_ptr<SparseFamily> make_spmm(Preparation& preparation);
VariantNames spmm_variants();

}  // namespace bsgemm::cuda::sm80
