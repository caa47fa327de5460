// The layer's small kernels are compiled for each type of its intermediates, so that their loads can be in flight
// together.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "core/dtype.h"

namespace bsgemm::cuda::experts {

template <typename T>
using RealOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

/// `kernel_of(T{})`, for a floating-point type.
template <typename KernelOf>
auto kernel_for(DType dtype, KernelOf kernel_of) {
  if (dtype == DType::kF16) return kernel_of(__half{});
  if (dtype == DType::kBF16) return kernel_of(__nv_bfloat16{});
  return dtype == DType::kF32 ? kernel_of(float{}) : kernel_of(double{});
}

}  // namespace bsgemm::cuda::experts
