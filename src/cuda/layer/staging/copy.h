// Copies 16-bit activations to an aligned buffer.
#pragma once

#include <cstdint>

#include "cuda/layer/staging/buffers.h"
#include "cuda/runtime/family.h"

namespace bsgemm::cuda {

void load_copy_kernel();

/// Fills a buffer with a batch of rows x cols matrices.
void copy_activations(View from, const Buffer& buffer, int64_t rows, int64_t cols, cudaStream_t stream);

}  // namespace bsgemm::cuda
