// An operand of attention or of the chain, as their families hand it to a kernel.
#pragma once

#include "cuda/runtime/views.h"

namespace bsgemm::cuda {

/// The heads are its blocks, and the batch is its entries.
struct HeadOperand {
  View view;
  MatrixExtent extent;
};

}  // namespace bsgemm::cuda
