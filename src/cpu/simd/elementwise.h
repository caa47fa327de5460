// The steps of the epilogue. The activations are those of core/activation.h, for vectors of fp32.
#pragma once

#include "core/activation.h"
#include "cpu/simd/exponential.h"

namespace bsgemm::cpu::simd {

template <typename S>
void scale(typename S::Real* values, typename S::Real factor, int64_t count) {
  for (int64_t i = 0; i < count; i += S::kLanes) S::store(values + i, S::load(values + i) * factor);
}

template <typename S>
void add_scaled(typename S::Real* values, const typename S::Real* terms, typename S::Real factor, int64_t count) {
  for (int64_t i = 0; i < count; i += S::kLanes)
    S::store(values + i, S::load(values + i) + factor * S::load(terms + i));
}

template <typename S>
class Activator {
  using Vector = typename S::Vector;

 public:
  static void activate(float* values, Activation activation, float slope, int64_t count) {
    const auto apply = [&](const auto& function) {
      for (int64_t i = 0; i < count; i += S::kLanes) S::store(values + i, function(S::load(values + i)));
    };
    constexpr auto kLinear = static_cast<float>(activation_detail::kGeluLinear);
    constexpr auto kCubic = static_cast<float>(activation_detail::kGeluCubic);
    switch (activation) {
      case Activation::kRelu:
        return apply([](Vector z) { return at_least(0, z); });
      case Activation::kLeakyRelu:
        return apply([&](Vector z) { return z > 0 ? z : slope * z; });
      case Activation::kGelu:
        return apply([](Vector z) { return gated(z, normal_cdf(z)); });
      case Activation::kGeluTanh:
        return apply([](Vector z) { return gated(z, sigmoid(z * (kLinear + kCubic * z * z))); });
      case Activation::kSilu:
        return apply([](Vector z) { return gated(z, sigmoid(z)); });
      case Activation::kNone:
        break;
    }
  }

 private:
  /// Passes NaN on.
  static Vector at_least(float least, Vector z) { return z < least ? least : z; }
  static Vector magnitude(Vector z) { return z < 0 ? -z : z; }
  static Vector gated(Vector z, Vector gate) { return at_least(-activation_detail::kSaturation, z) * gate; }

  /// The coefficients start with the highest power's.
  template <typename... Rest>
  static Vector polynomial(Vector x, float first, Rest... rest) {
    Vector sum = first + Vector{};
    ((sum = sum * x + rest), ...);
    return sum;
  }

  static Vector sigmoid(Vector z) {
    const Vector small = Exponential<S>::of(-magnitude(z));
    return (z < 0 ? small : 1) / (1 + small);
  }

  /// The tail is t P(t) exp(-z^2 / 2), where P is a least-squares fit for |z| < 13.5 with a relative error of 3e-7.
  static Vector normal_cdf(Vector z) {
    const Vector t = 1 / (1 + 0.3F * magnitude(z));
    const Vector fit = polynomial(t, 0.0364374295F, -0.160266578F, 0.211428985F, -0.0581639856F, 0.13082996F,
                                  0.0992567092F, 0.120854452F, 0.119623035F);
    const Vector tail = t * fit * Exponential<S>::of(-0.5F * z * z);
    return z < 0 ? tail : 1 - tail;
  }
};

}  // namespace bsgemm::cpu::simd
