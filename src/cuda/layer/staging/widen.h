// Copies 8-bit matrices to a wider type.
#pragma once

#include "cuda/layer/transfer.h"

namespace bsgemm::cuda {

/// to = from * scales * gate, rounded once. It is zero at padding, and under a zero gate.
struct WideningCopy {
  Batch batch;
  View from;
  Storage from_storage;  ///< It has the pattern of `to`.
  BlockMatrix to;        ///< Packed, or whole.
  View scales, gate;     ///< The scales broadcast against the whole matrix. If they are null, so is the gate.
};

void launch_widening_copy(WideningCopy copy, cudaStream_t stream);

}  // namespace bsgemm::cuda
