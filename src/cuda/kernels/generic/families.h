// The family that serves every product, and gives each CTA one tile of one block column, block or dense output.
#pragma once

#include <memory>

#include "cuda/runtime/dense_product.h"
#include "cuda/runtime/preparation.h"

namespace bsgemm::cuda::generic {

/// Family "simt": every product of every layer, with any strides and batches, without tensor cores.
std::unique_ptr<SparseFamily> make_simt(Preparation& preparation);

/// The same for dense products.
std::unique_ptr<DenseFamily> make_dense_simt(const Gpu& gpu);

VariantNames tiled_variants();

}  // namespace bsgemm::cuda::generic
