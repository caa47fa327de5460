// Family "sddmm": backward_weights on Hopper, for products in the form of layer/staging/staging.h.
#pragma once

#include "cuda/runtime/preparation.h"

namespace bsgemm::cuda::sm90 {

std::unique_ptr<SparseFamily> make_sddmm(Preparation& preparation);
VariantNames sddmm_variants();

}  // namespace bsgemm::cuda::sm90
