// Family "gemm": dense products on Hopper, in the form of layer/staging/staging.h.
#pragma once

#include "cuda/runtime/dense_product.h"

namespace bsgemm::cuda::sm90 {

std::unique_ptr<DenseFamily> make_gemm(const Gpu& gpu);
/// The same family for forward products of fp8 operands, which it reads in place: both are contiguous along the sum.
std::unique_ptr<DenseFamily> make_fp8_gemm(const Gpu& gpu);
VariantNames gemm_variants();

}  // namespace bsgemm::cuda::sm90
