// A batch of matrices with a block pattern, in either storage.
#pragma once

#include "core/problem.h"
#include "cuda/runtime/device_pattern.h"
#include "cuda/runtime/views.h"

namespace bsgemm::cuda {

struct BlockMatrix {
  View view;
  Storage storage = Storage::kPacked;
  DevicePattern pattern;
};

inline BlockMatrix transposed(const BlockMatrix& matrix) {
  return {transposed(matrix.view), matrix.storage, transposed(matrix.pattern)};
}

}  // namespace bsgemm::cuda
