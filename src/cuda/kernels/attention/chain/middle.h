// Turns a tile of a b^T into the same tile of a chain's middle matrix.
#pragma once

#include <cstdint>

#include "cuda/runtime/device_pattern.h"

namespace bsgemm::cuda {

/// to = activation(from) at the mask's blocks, and zero elsewhere. The two may be the same view.
struct MiddleTile {
  Batch batch;
  int64_t rows, cols;
  int64_t first_row, first_col;  ///< In the whole middle matrix.
  View from, to;
  Activation activation;
  Scalar slope;
  bool masked;
  DevicePattern mask;
};

void launch_middle(const MiddleTile& tile, cudaStream_t stream);

}  // namespace bsgemm::cuda
