// The steps of the layer of experts that are not products. core/experts_steps.h says what each computes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/experts_steps.h"
#include "cuda/runtime/family.h"

namespace bsgemm::cuda::experts {

/// Has the routing also sort the router's weights.
struct SortedWeights {
  View weights;
  float* weight_of_row = nullptr;  ///< Null if they are not wanted.
};

/// Its launches and its workspace.
CallInfo describe_routing(const Routing& routing);
void launch_routing(const Routing& routing, const SortedWeights& sorted, const Launch& launch);

void launch_combination(const Combination& combination, cudaStream_t stream);

void launch_hidden_gradient(const HiddenGradient& gradient, cudaStream_t stream);

/// What is left of that step after a product's epilogue has done the rest: dweights from each row's `parts` of `dots`.
void launch_weights_gradient(const HiddenGradient& gradient, const float* dots, int32_t parts, cudaStream_t stream);

}  // namespace bsgemm::cuda::experts
