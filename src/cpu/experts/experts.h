// The layer of experts, in both directions.
#pragma once

#include "core/experts.h"
#include "cpu/runtime/instruction_set.h"

namespace bsgemm::cpu {

void run_experts(const Experts& layer, const InstructionSet& set, int threads);
void run_experts_backward(const ExpertsBackward& backward, const InstructionSet& set, int threads);

}  // namespace bsgemm::cpu
