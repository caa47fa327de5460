#include "cuda/runtime/driver.h"

#include <cuda_runtime_api.h>

#include "core/error.h"
#include "cuda/runtime/status.h"

namespace bsgemm::cuda {

void* driver_symbol(const char* name) {
  constexpr unsigned kSignatureVersion = 12000;
  void* symbol = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &symbol, kSignatureVersion, cudaEnableDefault, nullptr),
        "looking up a driver function");
  if (symbol == nullptr) fail(BSGEMM_UNSUPPORTED, "the CUDA driver has no ", name);
  return symbol;
}

void check_driver(CUresult result, std::string_view doing) {
  // The runtime numbers its errors as the driver does.
  check(static_cast<cudaError_t>(result), doing);
}

}  // namespace bsgemm::cuda
