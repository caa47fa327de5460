// Describes an operand with heads to TMA, for attention and the chain.
#pragma once

#include "cuda/runtime/tensor_map.h"

namespace bsgemm::cuda::sm90 {

/// The heads are the map's blocks, and the batch is its entries.
struct HeadMap {
  TensorMap map;
  bool has_heads;  ///< Otherwise it is broadcast along them.
};

inline HeadMap make_head_map(const View& view, MatrixExtent extent, const BoxExtent& box) {
  const bool has_heads = view.block_stride != 0;
  if (!has_heads) extent.blocks = 1;
  return {make_tensor_map(view, extent, box), has_heads};
}

}  // namespace bsgemm::cuda::sm90
