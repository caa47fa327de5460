// One checked call of bsgemm_quantize() or bsgemm_quantize_weights(), whose every bit is known beforehand.
#pragma once

#include <cstdint>
#include <memory>

#include "harness/trial.h"

namespace api_test {

enum class Scaling : uint8_t { kPerLine, kPerTensor, kGiven };

struct QuantizationCase {
  bool of_weights = false;
  PatternSpec pattern{};  ///< Of an activation, only the extents count.
  Shape batch;
  int32_t storage = BSGEMM_STORAGE_PACKED;
  int32_t from_type = BSGEMM_BF16, to_type = BSGEMM_I8;
  Layout from = Layout::kContiguous, values = Layout::kContiguous, scales = Layout::kContiguous;
  Scaling scaling = Scaling::kPerLine;
  bool has_specials = false;  ///< A few NaNs and infinities. There are always lines of zeros.
  uint64_t seed = 0;
};

/// A small case with everything else drawn from the seed.
QuantizationCase random_quantization_case(bool of_weights, uint64_t seed);
std::unique_ptr<Trial> make_quantization_trial(int32_t device, const QuantizationCase& test);

}  // namespace api_test
