// SpMM for decoding: a few rows of activations times sparse weights, at the speed of reading the weights.
#pragma once

#include "core/backend.h"
#include "cpu/spmm/oriented_pattern.h"

namespace bsgemm::cpu {

/// Whether the rows are few, and the blocks consist of whole contiguous vectors.
bool is_decode(const OrientedPattern& pattern, const Product& product, const InstructionSet& set);
/// A worker owns a range of lines, and visits their blocks row by row of W, which is a mask's order in memory.
void run_decode(const OrientedPattern& pattern, const Product& product, const InstructionSet& set, int threads);
CallInfo describe_decode(const OrientedPattern& pattern, const Product& product);

}  // namespace bsgemm::cpu
