// Conversion to 8 bits.
#pragma once

#include "core/pattern.h"
#include "core/quantization.h"

namespace bsgemm::cpu {

void quantize_rows(const Quantization& problem, int threads);
void quantize_weights(const Pattern& pattern, const Quantization& problem, int threads);

}  // namespace bsgemm::cpu
