// The activations over a warp's accumulators. Each is unrolled 64 times, so the GELUs have shorter forms here.
#pragma once

#include "core/activation.h"
#include "cuda/parts/fragment.cuh"

namespace bsgemm::cuda {

/// By the hardware's tanh: half the special-function work, and close enough for 16-bit results.
__device__ __forceinline__ float quick_gelu_tanh(float z) {
  using namespace activation_detail;
  const float tanh = tanh_approx(z * fmaf(z * z, float{kGeluCubic / 2}, float{kGeluLinear / 2}));
  // The clamp keeps minus infinity from being multiplied by zero. NaN passes through the other factor.
  return fmaxf(z, -kSaturation) * fmaf(tanh, 0.5F, 0.5F);
}

/// relu(z) - |z| Q(|z|). The polynomial is a weighted minimax fit to log2 of the normal tail Q on [0, 6.5], and keeps
/// falling up to the clamp, where Q underflows. Q's error is below 7e-7, and below 1e-4 of Q inside the fit.
__device__ __forceinline__ float quick_gelu(float z) {
  constexpr float kFit[] = {-1.36420601e-06F, 5.25927899e-05F, -0.000865355541F, 0.00828493945F,
                            -0.0535898916F,   -0.458739698F,   -1.15117908F,     -0.999998152F};
  const float size = fminf(fabsf(z), 16);
  float tail = 0;
#pragma unroll
  for (const float coefficient : kFit) tail = fmaf(tail, size, coefficient);
  return fmaf(-size, exp2_approx(tail), activate(Activation::kRelu, z, 0.0F));
}

template <typename Real, int kCount>
__device__ __forceinline__ void scale_all(Real factor, Real (&sums)[kCount]) {
  if (kCount > 8 && factor == 1) return;  // For fewer, the branch would cost more.
#pragma unroll
  for (Real& sum : sums) sum *= factor;
}

template <int kCount>
__device__ __forceinline__ void activate_all(Activation activation, const Scalar& leaky_slope, DType result,
                                             float (&sums)[kCount]) {
  const auto apply = [&](auto function) {
#pragma unroll
    for (float& sum : sums) sum = function(sum);
  };
  if (activation == Activation::kNone) return;
  if (activation == Activation::kRelu) {
    apply([](float z) { return activate(Activation::kRelu, z, 0.0F); });
  } else if (activation == Activation::kLeakyRelu) {
    apply([slope = leaky_slope.read<float>()](float z) { return activate(Activation::kLeakyRelu, z, slope); });
  } else if (activation == Activation::kSilu) {
    apply([](float z) { return activate(Activation::kSilu, z, 0.0F); });
  } else if (activation == Activation::kGelu) {
    apply([](float z) { return quick_gelu(z); });
  } else if (result == DType::kF32) {
    apply([](float z) { return activate(Activation::kGeluTanh, z, 0.0F); });
  } else {
    apply([](float z) { return quick_gelu_tanh(z); });
  }
}

}  // namespace bsgemm::cuda
