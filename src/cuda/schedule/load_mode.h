// How a CTA, which may be one of a pair, gets something that it loads.
#pragma once

#include <cstdint>

namespace bsgemm::schedule {

/// What both CTAs of a pair need, one of them sends to both.
enum class LoadMode : uint32_t { kUnused, kFromPeer, kOwn, kMulticast };

}  // namespace bsgemm::schedule
