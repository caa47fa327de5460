// Family "gemm": dense products on Hopper, in the form of layer/staging/staging.h.
#pragma once

#include "cuda/runtime/dense_product.h"

namespace bsgemm::cuda::sm90 {

std::unique_ptr<DenseFamily> make_gemm(const Gpu& gpu);
VariantNames gemm_variants();

}  // namespace bsgemm::cuda::sm90
