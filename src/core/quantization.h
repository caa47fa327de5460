// Conversion to 8 bits, as the back ends see it, and its rules for one scale and one element.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>

#include "core/problem.h"

namespace bsgemm {

enum class Scaling : int32_t {
  kPerLine,    ///< Each line's scale is computed and written.
  kPerTensor,  ///< One is, for the whole batch. All of its strides are 0.
  kGiven,      ///< The scales are read, and may broadcast.
};

/// values = from / scales. The scales broadcast against the matrix, so one of their two strides is 0. No batch
/// dimension is summed. If there are no values, there are still scales to write.
struct Quantization {
  Scaling scaling = Scaling::kPerLine;
  Storage storage = Storage::kDense;  ///< Of W.
  int64_t rows = 0, cols = 0;         ///< Of a matrix, or of W.
  Batch batch;
  View from, values, scales;
};

/// Where an 8-bit type saturates.
BSGEMM_PORTABLE constexpr float largest_value(DType dtype) {
  if (dtype == DType::kI8) return 127;
  return dtype == DType::kE4M3 ? 448 : 57344;
}

/// The scale of elements whose largest finite magnitude is `largest`. It is never subnormal, which may be flushed.
BSGEMM_PORTABLE float scale_for(float largest, bool has_nan, DType dtype) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  constexpr float kLeast = std::numeric_limits<float>::min();
  if (has_nan && dtype == DType::kI8) return kNan;
  if (largest == 0) return 1;
  const float scale = largest / largest_value(dtype);
  return scale < kLeast ? kLeast : scale;
}

/// Rounds to nearest even, and saturates. NaN becomes 0x7F in fp8, and 0 in int8.
BSGEMM_PORTABLE uint8_t encode_8_bits(float value, DType dtype) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const auto limit = std::bit_cast<uint32_t>(largest_value(dtype));
  uint32_t magnitude = bits & 0x7FFF'FFFFU;
  if (magnitude > 0x7F80'0000U) return dtype == DType::kI8 ? 0 : 0x7F;
  magnitude = magnitude < limit ? magnitude : limit;
  // Adding a power of two leaves a number's count of that power's last places in the low bits, rounded.
  const auto units = [&](uint32_t power) {
    return std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + std::bit_cast<float>(power)) - power;
  };
  if (dtype == DType::kI8) {
    const uint32_t whole = units((127U + 23U) << 23U);
    return static_cast<uint8_t>(bits >> 31U != 0 ? 0U - whole : whole);
  }
  const uint32_t mantissa_bits = dtype == DType::kE4M3 ? 3 : 2;
  const uint32_t least = dtype == DType::kE4M3 ? 127 - 6 : 127 - 14;  // The least normal's exponent, in fp32.
  const uint32_t exponent = magnitude >> 23U < least ? least : magnitude >> 23U;
  const uint32_t code = ((exponent - least) << mantissa_bits) + units((exponent + 23 - mantissa_bits) << 23U);
  return static_cast<uint8_t>(code | bits >> 31U << 7U);
}

/// Exact.
BSGEMM_PORTABLE constexpr float decode_8_bits(uint8_t byte, DType dtype) {
  if (dtype == DType::kI8) return static_cast<int8_t>(byte);
  const uint32_t code = byte & 0x7FU;
  const bool is_e4m3 = dtype == DType::kE4M3;
  uint32_t magnitude = is_e4m3 ? (code << 20U) + ((127U - 7U) << 23U) : (code << 21U) + ((127U - 15U) << 23U);
  if (code < (is_e4m3 ? 8U : 4U)) {
    magnitude = std::bit_cast<uint32_t>(static_cast<float>(code) * (is_e4m3 ? 0x1p-9F : 0x1p-16F));
  }
  if (code >= (is_e4m3 ? 0x7FU : 0x7CU)) magnitude = code == 0x7CU ? 0x7F80'0000U : 0x7FC0'0000U;
  return std::bit_cast<float>(magnitude | (byte & 0x80U) << 24U);
}

}  // namespace bsgemm
