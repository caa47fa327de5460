// Families "mma" and "tf32": backward_weights on any GPU, in the form of layer/staging/staging.h.
#pragma once

#include "cuda/runtime/preparation.h"

namespace bsgemm::cuda::sm80 {

std::unique_ptr<SparseFamily> make_sddmm(Preparation& preparation);
VariantNames sddmm_variants();

}  // namespace bsgemm::cuda::sm80
