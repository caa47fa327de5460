// The families that run on every GPU, and give each CTA one tile of one block column, block or dense output.
#pragma once

#include <memory>

#include "cuda/runtime/dense_product.h"
#include "cuda/runtime/preparation.h"

namespace bsgemm::cuda::generic {

/// Family "simt": every product of every layer, with any strides and batches, without tensor cores.
std::unique_ptr<SparseFamily> make_simt(Preparation& preparation);

/// Family "tf32": every product of fp32 layers that allow TF32, and whose block sides are multiples of 8.
std::unique_ptr<SparseFamily> make_tf32(Preparation& preparation);

/// Family "mma": every 16-bit product in the staging layer's form.
std::unique_ptr<SparseFamily> make_mma(Preparation& preparation);

/// The same for dense products.
std::unique_ptr<DenseFamily> make_dense_simt(const Gpu& gpu);
std::unique_ptr<DenseFamily> make_dense_tf32(const Gpu& gpu);
std::unique_ptr<DenseFamily> make_dense_mma(const Gpu& gpu);

/// Of "simt" and "tf32".
VariantNames tiled_variants();
VariantNames mma_variants();

}  // namespace bsgemm::cuda::generic
