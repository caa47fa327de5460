// e = (activation(scale * a b^T), masked) c.
#pragma once

#include "core/backend.h"
#include "cpu/simd/kernels.h"

namespace bsgemm::cpu {

/// A worker packs a panel of a's rows, transposed so that vectors run along M, and takes the middle matrix through both
/// products a few columns at a time. Under a mask, which may be null, a panel lies in one block row and visits only its
/// blocks. A reassociated chain is two dense products.
void run_chain(const Chain& chain, const Pattern* mask, const InstructionSet& set, int threads);
CallInfo describe_chain(const Chain& chain, const Pattern* mask, const InstructionSet& set);

}  // namespace bsgemm::cpu
