// The two 16-bit formats, converted in software. Narrowing rounds to nearest, ties to even.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace bsgemm::cpu {

/// The float next to `value` whose last bit is set, unless it is exact. Narrowing that again rounds only once.
inline float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || std::isnan(value)) return nearest;
  const auto toward_zero = std::bit_cast<uint32_t>(nearest) - (std::abs(nearest) > std::abs(value) ? 1U : 0U);
  return std::bit_cast<float>(toward_zero | 1U);
}

/// Drops a number's lowest bits, rounding to even.
constexpr uint32_t shift_rounding(uint32_t bits, unsigned dropped) {
  return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1U)) >> dropped;
}

class Half {
 public:
  explicit Half(double value) : Half(round_to_odd(value)) {}
  explicit Half(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = wide & 0x7FFF'FFFFU;
    uint32_t narrow = 0;
    if (std::isnan(value)) {
      narrow = 0x7E00U | (magnitude >> kDropped & 0x3FFU);
    } else if (std::abs(value) >= 0x1p16F) {
      narrow = kInfinity;
    } else if (std::abs(value) >= kLeastNormal) {
      narrow = shift_rounding(magnitude - kRebias, kDropped);
    } else if (std::abs(value) >= 0x1p-25F) {
      narrow = shift_rounding((magnitude & 0x7F'FFFFU) | 0x80'0000U, 126 - (magnitude >> 23U));
    }
    bits_ = static_cast<uint16_t>((wide >> 16U & kSign) | narrow);
  }

  /// Without branches, so that loops of it vectorise, and without subnormal floats, which a program may flush.
  explicit operator float() const {
    const uint32_t exponent = bits_ & kInfinity;
    const uint32_t is_special = exponent == kInfinity ? ~0U : 0U;
    const uint32_t is_subnormal = exponent == 0 ? ~0U : 0U;
    // A subnormal gets the least normal exponent, and then loses the leading 1 that this gave it.
    const uint32_t wide =
        ((bits_ & 0x7FFFU) << kDropped) + kRebias + (is_special & kRebias) + (is_subnormal & 1U << 23U);
    const float magnitude =
        std::bit_cast<float>(wide) - std::bit_cast<float>(is_subnormal & std::bit_cast<uint32_t>(kLeastNormal));
    return std::bit_cast<float>(std::bit_cast<uint32_t>(magnitude) | (bits_ & kSign) << 16U);
  }

 private:
  static constexpr unsigned kDropped = 13;
  static constexpr uint32_t kSign = 0x8000, kInfinity = 0x7C00, kRebias = (127U - 15U) << 23U;
  static constexpr float kLeastNormal = 0x1p-14F;

  uint16_t bits_;
};

class BFloat16 {
 public:
  explicit BFloat16(double value) : BFloat16(round_to_odd(value)) {}
  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    bits_ = static_cast<uint16_t>(std::isnan(value) ? wide >> 16U | 0x40U : shift_rounding(wide, 16));
  }

  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits_} << 16U); }

 private:
  uint16_t bits_;
};

}  // namespace bsgemm::cpu
