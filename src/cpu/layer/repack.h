// Copies between packed and dense storage.
#pragma once

#include "core/pattern.h"
#include "core/problem.h"

namespace bsgemm::cpu {

void repack(const Pattern& pattern, const Repack& problem, int threads);

}  // namespace bsgemm::cpu
