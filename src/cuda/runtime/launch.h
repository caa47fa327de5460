// Launches a kernel so that its start overlaps the end of the one before it (programmatic dependent launch).
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "cuda/runtime/family.h"
#include "cuda/runtime/status.h"

namespace bsgemm::cuda {

/// What a launch must know of the code that the driver has loaded for a kernel in the current context.
struct LoadedKernel {
  /// Only code from PTX for sm_90 or later does. A newer GPU runs compute_80 PTX, so the device's age says nothing.
  bool waits_for_prior_grid = false;
  size_t shared_bytes_allowed = 0;  ///< Dynamic.
  int registers = 0;
};

/// Loads the kernel if need be, and lets it have `shared_bytes`: that limit belongs to a context, and a caller's own
/// context has not seen the plan being made. Takes nanoseconds once a thread has asked about a kernel.
LoadedKernel loaded_kernel(const void* entry, size_t shared_bytes);

struct GridShape {
  dim3 ctas, threads;
  size_t shared_bytes = 0;  ///< Dynamic shared memory.
  unsigned cluster = 1;     ///< CTAs in a cluster, along x.
};

/// For a kernel that strides over its work: a CTA for each of `wanted` shares, as far as a grid has room.
inline GridShape strided_grid(int64_t wanted, unsigned threads) {
  constexpr int64_t kMostCtas = int64_t{1} << 22;
  return {.ctas = static_cast<unsigned>(std::clamp<int64_t>(wanted, 1, kMostCtas)), .threads = threads};
}

/// Loads a kernel's code while a plan is made. CUDA would do so at its first launch, which may then wait for the
/// device, and on a GPU newer than the build, compile.
template <typename... Parameters>
LoadedKernel load_kernel(void (*kernel)(Parameters...), size_t dynamic_shared_bytes = 0) {
  const auto* entry = reinterpret_cast<const void*>(kernel);
  if (const auto bytes = static_cast<int>(dynamic_shared_bytes); bytes > 0) {
    check(cudaFuncSetAttribute(entry, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes), "loading a kernel");
  }
  return loaded_kernel(entry, dynamic_shared_bytes);
}

/// For a small kernel that should start beside a large one. They share a multiprocessor only if they divide its memory
/// between L1 and shared alike.
template <typename... Parameters>
void load_companion_kernel(void (*kernel)(Parameters...)) {
  load_kernel(kernel);
  check(cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel), cudaFuncAttributePreferredSharedMemoryCarveout,
                             cudaSharedmemCarveoutMaxShared),
        "loading a kernel");
}

/// The kernel must call wait_for_prior_grid(): see grid.cuh for what it may touch before that.
template <typename... Parameters, typename... Arguments>
void launch_kernel(void (*kernel)(Parameters...), const GridShape& shape, cudaStream_t stream,
                   const Arguments&... arguments) {
  cudaLaunchAttribute attributes[2] = {};
  unsigned count = 0;
  if (loaded_kernel(reinterpret_cast<const void*>(kernel), shape.shared_bytes).waits_for_prior_grid) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {shape.cluster, 1, 1};
  }
  const cudaLaunchConfig_t config{shape.ctas, shape.threads, shape.shared_bytes, stream, attributes, count};
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

}  // namespace bsgemm::cuda
