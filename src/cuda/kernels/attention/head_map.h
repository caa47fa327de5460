// Describes an operand with heads to TMA, for attention and the chain.
#pragma once

#include "cuda/kernels/attention/head_operand.h"
#include "cuda/runtime/tensor_map.h"

namespace bsgemm::cuda::sm90 {

struct HeadMap {
  TensorMap map;
  bool has_heads;  ///< Otherwise it is broadcast along them.
};

inline HeadMap make_head_map(const HeadOperand& operand, const BoxExtent& box) {
  auto [view, extent] = operand;
  const bool has_heads = view.block_stride != 0;
  if (!has_heads) extent.blocks = 1;
  return {make_tensor_map(view, extent, box), has_heads};
}

}  // namespace bsgemm::cuda::sm90
