// Families "mma" and "tf32": dense products on any GPU, in the form of layer/staging/staging.h.
#pragma once

#include "cuda/runtime/dense_product.h"

namespace bsgemm::cuda::sm80 {

std::unique_ptr<DenseFamily> make_mma_gemm(const Gpu& gpu);
std::unique_ptr<DenseFamily> make_tf32_gemm(const Gpu& gpu);
VariantNames gemm_variants();

}  // namespace bsgemm::cuda::sm80
