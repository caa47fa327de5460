// Runs one call many times, to catch the rare run that differs.
#pragma once

#include <cstdint>
#include <string>

#include "harness/trial.h"

namespace api_test {

/// Of a fetched, contiguous tensor.
Bytes unguarded_bytes(const Tensor& tensor);

/// Runs a prepared trial with a contiguous output over and over on a stream of its own, seldom waiting, and poisons
/// the output between runs. Returns how many runs gave other bits than `expected`.
int64_t count_deviations(Trial& trial, const Bytes& expected, int64_t runs);

/// The fault to report for such a count; empty for 0.
std::string deviation_fault(int64_t deviations);

}  // namespace api_test
