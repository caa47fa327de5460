// The CUDA back end's front door. It includes no CUDA header.
#pragma once

#include <string>

#include "core/backend.h"

namespace bsgemm::cuda {

/// 0 where there is no driver or no GPU.
int device_count() noexcept;

/// For a message, where device_count() is 0.
std::string why_no_device();

/// For an ordinal below device_count().
const Backend& backend(int ordinal);

}  // namespace bsgemm::cuda
