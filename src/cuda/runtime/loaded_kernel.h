// What a launch must know of the code that the driver has loaded for a kernel in the current context.
#pragma once

#include <cstddef>

namespace bsgemm::cuda {

struct LoadedKernel {
  /// Only code from PTX for sm_90 or later does. A newer GPU runs compute_80 PTX, so the device's age says nothing.
  bool waits_for_prior_grid = false;
  size_t shared_bytes_allowed = 0;  ///< Dynamic.
};

/// Loads the kernel if need be, and lets it have `shared_bytes`: that limit belongs to a context, and a caller's own
/// context has not seen the plan being made. Takes nanoseconds once a thread has asked about a kernel.
LoadedKernel loaded_kernel(const void* entry, size_t shared_bytes);

}  // namespace bsgemm::cuda
