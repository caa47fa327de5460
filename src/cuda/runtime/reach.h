// Refuses pointers that would fault in a kernel, since that breaks the whole process's context.
#pragma once

#include <string_view>

#include "cuda/runtime/device.h"

namespace bsgemm::cuda {

/// Throws if the device is known to be unable to reach `pointer`, the argument called `name`. Legal during a capture.
void require_reachable(const Device& device, const void* pointer, std::string_view name, cudaStream_t stream);

}  // namespace bsgemm::cuda
