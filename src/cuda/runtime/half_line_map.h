// A tensor map for a kernel that needs only half of many lines of a matrix.
#pragma once

#include "cuda/runtime/tensor_map.h"

namespace bsgemm::cuda::sm90 {

/// As make_tensor_map(), but L2 reads only 64 bytes from memory when it misses.
TensorMap make_half_line_map(const View& view, const MatrixExtent& extent, const BoxExtent& box);

}  // namespace bsgemm::cuda::sm90
