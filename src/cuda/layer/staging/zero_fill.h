// Zeroes the absent blocks of a dense-storage dW while the product that writes the present ones is still running.
#pragma once

#include "cuda/runtime/device_pattern.h"
#include "cuda/runtime/family.h"

namespace bsgemm::cuda {

/// Once for each device, with that device current.
void prepare_zero_fill();

/// Whether the absent blocks are known to be plain zeros, in lines that start on 16 bytes.
bool can_zero_fill(const Product& product);

/// For block sides that are multiples of 16. It stores without waiting, so the stream's last kernel must leave the
/// absent blocks alone, and call launch_dependents() only after wait_for_prior_grid().
void launch_zero_fill(const Product& product, const DevicePattern& pattern, cudaStream_t stream);

}  // namespace bsgemm::cuda
