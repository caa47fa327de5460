// The staging layer: brings every 16-bit or TF32 product to the one form that the tensor-core families take, by copies
// in the call's workspace. A product that already has it passes straight through.
//
// - The layer has blocks, with sides that are multiples of 16; those on the edge may be partial.
// - The batch has at most one dimension, kept or summed, and the product has rows.
// - Both inputs pass is_tileable(). The output, bias, addend and pre-activation may have any strides and alignment.
// - Product::storage may differ from the layer's.
// - Forward and backward_input have no gate, and a packed block is finite past the summed dimension's edge.
// - backward_weights applies the gate, writes every present block, padding included, and leaves the absent blocks of
//   dense storage alone. Its kernels let the next grid start only once earlier work is complete.
#pragma once

#include <memory>
#include <utility>

#include "cuda/runtime/dense_product.h"
#include "cuda/runtime/preparation.h"

namespace bsgemm::cuda {

/// Covers blocks whose sides are not multiples of 16 with subblocks that tensor cores can multiply.
struct Cover {
  Cover(Layer subblocks, TableBuilder& builder) : layer(std::move(subblocks)), tables(layer.pattern, builder) {}
  Cover(const Cover&) = delete;
  Cover& operator=(const Cover&) = delete;

  Layer layer;  ///< Packed, with a block for every subblock that one of the covered layer's blocks touches.
  PatternTables tables;
  size_t covered_blocks = 0;  ///< Among the plan's tables, if the layer has_whole_squares(): see covered_blocks.h.
};

/// The cover that should run fastest. Null where every one is so empty that the generic kernel would be faster.
std::shared_ptr<const Cover> make_cover(Preparation& preparation);

/// The products that a family is for.
enum class StagedInputs : uint8_t { k16Bit, kTf32 };

/// Null for a layer that has other inputs, has no blocks, has no cover worth running, or that the family declines.
std::unique_ptr<SparseFamily> make_staged(Preparation& preparation, SparseFactory make_family, StagedInputs inputs);

/// `inner` gets only products that sum something, with tileable inputs and at most one batch dimension.
std::unique_ptr<DenseFamily> make_staged_dense(std::unique_ptr<DenseFamily> inner, StagedInputs inputs);

}  // namespace bsgemm::cuda
