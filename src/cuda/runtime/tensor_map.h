// Describes a batch of 16-bit matrices to the tensor memory accelerator (TMA).
#pragma once

#include <cuda.h>

#include <cstdint>

#include "core/problem.h"
#include "cuda/runtime/views.h"

namespace bsgemm::cuda::sm90 {

/// A box lands in shared memory in the matrix's own order, swizzled over the length of one of its lines.
struct TensorMap {
  CUtensorMap descriptor;
  bool column_major;
  bool batched;
};

struct BoxExtent {
  /// Along the contiguous dimension: 16, 32 or 64. Along the other: at most 256. A line past the matrix's edge takes
  /// some three times as long to load as one inside it.
  int rows, cols;
};

/// What L2 reads from memory when it misses, in its lines of 128 bytes.
enum class Fetch : uint8_t { kHalfLine, kOneLine, kTwoLines };

/// Whether TMA can write the view, in that order.
bool can_store_boxes(const View& view, const MatrixExtent& extent, bool by_column);

/// For a view that is_tileable(), with at most one batch dimension.
TensorMap make_tensor_map(const View& view, const MatrixExtent& extent, const BoxExtent& box,
                          Fetch fetch = Fetch::kOneLine);

}  // namespace bsgemm::cuda::sm90
