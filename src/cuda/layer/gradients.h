// The parts of a layer's backward pass that are not products. All need the device in scope.
#pragma once

#include "cuda/runtime/device_pattern.h"
#include "cuda/runtime/family.h"
#include "cuda/runtime/workspace.h"

namespace bsgemm::cuda {

void launch_activation_gradient(ActivationGradient gradient, cudaStream_t stream);

void launch_bias_gradient(const BiasGradient& gradient, const Gpu& gpu, WorkspacePool& pool, cudaStream_t stream);

void launch_block_sums(BlockSums sums, DevicePattern pattern, cudaStream_t stream);

}  // namespace bsgemm::cuda
