// SpMM: many rows of activations times sparse weights.
#pragma once

#include "core/backend.h"
#include "cpu/spmm/oriented_pattern.h"

namespace bsgemm::cpu {

/// A worker packs a panel of input rows that fits its cache, transposed so that vectors run along M whatever the
/// block's shape. Then it sums over each line of blocks. Every sum has one owner and one order.
void run_panels(const OrientedPattern& pattern, const Product& product, const InstructionSet& set, int threads);
CallInfo describe_panels(const OrientedPattern& pattern, const Product& product, const InstructionSet& set);

}  // namespace bsgemm::cpu
