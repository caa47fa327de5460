// The element-wise work and the plain sums around a layer's products.
#pragma once

#include "core/pattern.h"
#include "core/problem.h"

namespace bsgemm::cpu {

void differentiate_activation(const ActivationGradient& problem, int threads);
void sum_columns(const BiasGradient& problem, int threads);
void sum_blocks(const Pattern& pattern, const BlockSums& problem, int threads);

}  // namespace bsgemm::cpu
