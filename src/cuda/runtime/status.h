// Calls into CUDA's runtime and driver, whose failures become Error.
#pragma once

#include <cuda.h>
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

/// The same for the driver's results, which the runtime numbers alike.
inline void check_driver(CUresult result, std::string_view doing) { check(static_cast<cudaError_t>(result), doing); }

/// The driver's function of that name, as of CUDA 12.0. It is found at run time, so the library loads with no driver.
template <typename Function>
Function* driver_function(const char* name) {
  void* symbol = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &symbol, 12000, cudaEnableDefault, nullptr),
        "looking up a driver function");
  if (symbol == nullptr) fail(BSGEMM_UNSUPPORTED, "the CUDA driver has no ", name);
  return reinterpret_cast<Function*>(symbol);
}

}  // namespace bsgemm::cuda
