// Block-sparse softmax attention, its backward pass, and the choice of its blocks.
#pragma once

#include "core/backend.h"
#include "cpu/simd/kernels.h"

namespace bsgemm::cpu {

CallInfo describe_attention(const Attention& attention);
void run_attention(const Attention& attention, const InstructionSet& set, int threads);
/// What run_attention() calls where a tile has no more queries than half a vector has lanes.
void run_attention_decode(const Attention& attention, const InstructionSet& set, int threads);
void run_attention_backward(const AttentionBackward& backward, const InstructionSet& set, int threads);
void run_selection(const Selection& selection, const InstructionSet& set, int threads);

}  // namespace bsgemm::cpu
