// The exponential of a vector.
#pragma once

#include "cpu/simd/vector.h"

namespace bsgemm::cpu::simd {

template <typename S>
class Exponential {
  using Real = typename S::Real;
  using Vector = typename S::Vector;
  static constexpr bool kIsSingle = sizeof(Real) == 4;
  using Bits = typename VectorOf<std::conditional_t<kIsSingle, uint32_t, uint64_t>, S::kLanes>::Type;

  static constexpr Real kLeast = kIsSingle ? -87 : -708;
  static constexpr auto kLog2E = static_cast<Real>(1.4426950408889634);
  /// ln(2) in two parts, so that n * kLn2High is exact.
  static constexpr auto kLn2High = static_cast<Real>(kIsSingle ? 0x1.62Ep-1 : 0x1.62E42FEEp-1);
  static constexpr auto kLn2Low = static_cast<Real>(kIsSingle ? 3.19461849e-5 : 0x1.A39EF35793C76p-33);
  /// Adding it leaves n, with the exponent's bias, in the lowest bits.
  static constexpr auto kRounder = static_cast<Real>(kIsSingle ? 0x1.8p23 + 127 : 0x1.8p52 + 1023);
  static constexpr unsigned kMantissaBits = kIsSingle ? 23 : 52;
  static constexpr int kDegree = kIsSingle ? 7 : 13;

 public:
  /// As 2^n e^r with |r| <= ln(2) / 2, for an x whose result does not overflow. It is 0 where it would be subnormal,
  /// and passes NaN on.
  [[gnu::always_inline]] static Vector of(Vector x) {
    const Vector bounded = x < kLeast ? kLeast : x;
    const Vector rounded = bounded * kLog2E + kRounder;
    const Vector n = rounded - kRounder;
    const Vector r = bounded - n * kLn2High - n * kLn2Low;
    const auto power = reinterpret_cast<Vector>(reinterpret_cast<Bits>(rounded) << kMantissaBits);
    return x < kLeast ? 0 : series<0, 1>(r) * power;
  }

 private:
  /// Taylor's, from the term in r^Power on, divided by that power.
  template <int Power, int64_t Factorial>
  [[gnu::always_inline]] static Vector series(Vector r) {
    constexpr Real kCoefficient = 1 / static_cast<Real>(Factorial);
    if constexpr (Power == kDegree) {
      return kCoefficient + Vector{};
    } else {
      return series<Power + 1, (Power + 1) * Factorial>(r) * r + kCoefficient;
    }
  }
};

}  // namespace bsgemm::cpu::simd
