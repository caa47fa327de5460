// Chooses attention's blocks on the GPU: one kernel pools q and k, and another scores the blocks and cuts the lists.
#pragma once

#include <memory>

#include "core/selection.h"
#include "cuda/runtime/family.h"

namespace bsgemm::cuda {

/// Family "simt", which accepts every call.
std::unique_ptr<Family<Selection>> make_block_selection(const Gpu& gpu);

}  // namespace bsgemm::cuda
