// An activation and its derivative together, which share most of their work.
#pragma once

#include "core/activation.h"

namespace bsgemm::cuda::grouped {

/// Replaces each z by its activation.
template <typename Real, int kCount>
__device__ __forceinline__ void activate_with_derivative(Activation activation, Real slope, Real (&z)[kCount],
                                                         Real (&derivative)[kCount]) {
  const auto apply = [&](Activation constant) {
#pragma unroll
    for (int i = 0; i < kCount; i++) {
      derivative[i] = activation_derivative(constant, z[i], slope);
      // The derivative clamps z, and this has the compiler see one sigmoid in both.
      const Real clamped = activation_detail::clamp(z[i]);
      const bool saturates =
          constant == Activation::kSilu || constant == Activation::kGelu || constant == Activation::kGeluTanh;
      z[i] = saturates && z[i] > clamped ? z[i] : activate(constant, saturates ? clamped : z[i], slope);
    }
  };
  if (activation == Activation::kSilu) {
    apply(Activation::kSilu);
  } else if (activation == Activation::kGeluTanh) {
    apply(Activation::kGeluTanh);
  } else if (activation == Activation::kGelu) {
    apply(Activation::kGelu);
  } else if (activation == Activation::kLeakyRelu) {
    apply(Activation::kLeakyRelu);
  } else if (activation == Activation::kRelu) {
    apply(Activation::kRelu);
  } else {
    apply(Activation::kNone);
  }
}

}  // namespace bsgemm::cuda::grouped
