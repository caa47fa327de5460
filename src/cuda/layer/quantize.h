// Conversion to 8 bits.
#pragma once

#include "core/quantization.h"
#include "cuda/runtime/device_pattern.h"

namespace bsgemm::cuda {

/// Of matrices, whose lines are their rows.
void launch_quantization(const Quantization& problem, const Gpu& gpu, cudaStream_t stream);

/// Of W, whose lines are its columns.
void launch_quantization(const Quantization& problem, const DevicePattern& pattern, const Gpu& gpu,
                         cudaStream_t stream);

}  // namespace bsgemm::cuda
