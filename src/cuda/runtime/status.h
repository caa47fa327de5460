// Turns the CUDA runtime's failures into Error.
#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "core/error.h"

namespace bsgemm::cuda {

/// Throws if `result` is a failure. `doing` completes "CUDA failed while ...".
inline void check(cudaError_t result, std::string_view doing) {
  if (result == cudaSuccess) [[likely]] {
    return;
  }
  cudaGetLastError();  // Cleared, so that a later call is not blamed for it.
  fail(result == cudaErrorMemoryAllocation ? BSGEMM_OUT_OF_MEMORY : BSGEMM_DEVICE_ERROR, "CUDA failed while ", doing,
       ": ", cudaGetErrorString(result), " (", cudaGetErrorName(result), ")");
}

}  // namespace bsgemm::cuda
