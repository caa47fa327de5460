// Every family of product kernels, in the order of preference.
#pragma once

#include <string>
#include <vector>

#include "cuda/kernels/attention/chain/families.h"
#include "cuda/kernels/attention/selection/family.h"
#include "cuda/kernels/attention/softmax/families.h"
#include "cuda/kernels/gemm/experts/layer.h"
#include "cuda/runtime/dense_product.h"
#include "cuda/runtime/preparation.h"

namespace bsgemm::cuda {

using SparseFamilies = Families<Product>;

/// The families that can serve one layer, which outlives them.
SparseFamilies make_sparse_families(const Layer& layer, const Gpu& gpu, TableBuilder& tables,
                                    const PatternTables& pattern);

DenseFamilies make_dense_families(const Gpu& gpu);

/// The same two for the families that read 8-bit weights in place. None accepts every product.
SparseFamilies make_quantized_families(const Layer& layer, const Gpu& gpu, TableBuilder& tables,
                                       const PatternTables& pattern);
DenseFamilies make_quantized_dense_families(const Gpu& gpu);

/// `dense` outlives the result.
ChainFamilies make_chain_families(const DenseFamilies& dense, const Gpu& gpu);

AttentionFamilies make_attention_families(const Gpu& gpu);
Families<Selection> make_selection_families(const Gpu& gpu);
GroupedFamilies make_grouped_families(const Gpu& gpu);

/// A hint for every variant of every family that the device has, in the order of preference.
std::vector<std::string> sparse_candidates(const Gpu& gpu);
std::vector<std::string> dense_candidates(const Gpu& gpu);

}  // namespace bsgemm::cuda
