// One element of a view whose type is known only at run time.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "core/problem.h"

namespace bsgemm::cuda {

/// `Real` is float or double; `offset` is in elements.
template <typename Real>
__device__ __forceinline__ Real load_element(const void* data, DType dtype, int64_t offset) {
  if (dtype == DType::kF32) return static_cast<Real>(static_cast<const float*>(data)[offset]);
  if (dtype == DType::kF64) return static_cast<Real>(static_cast<const double*>(data)[offset]);
  const uint16_t bits = static_cast<const uint16_t*>(data)[offset];
  return dtype == DType::kF16 ? __half2float(__ushort_as_half(bits)) : __bfloat162float(__ushort_as_bfloat16(bits));
}

/// Rounds once, to nearest.
template <typename Real>
__device__ __forceinline__ void store_element(void* data, DType dtype, int64_t offset, Real value) {
  if (dtype == DType::kF32) {
    static_cast<float*>(data)[offset] = static_cast<float>(value);
  } else if (dtype == DType::kF64) {
    static_cast<double*>(data)[offset] = value;
  } else {
    static_cast<uint16_t*>(data)[offset] =
        dtype == DType::kF16 ? __half_as_ushort(__half(value)) : __bfloat16_as_ushort(__nv_bfloat16(value));
  }
}

template <typename Real>
__device__ __forceinline__ Real load_element(const View& view, int64_t offset) {
  return load_element<Real>(view.data, view.dtype, offset);
}

template <typename Real>
__device__ __forceinline__ void store_element(const View& view, int64_t offset, Real value) {
  store_element(view.data, view.dtype, offset, value);
}

/// If this is 0, the addend must not be read.
template <typename Real>
__device__ __forceinline__ Real read_beta(const Epilogue& epilogue) {
  return epilogue.addend.data == nullptr ? Real{0} : epilogue.beta.read<Real>();
}

/// A block's gate, or 1 if the call has none.
template <typename Real>
__device__ __forceinline__ Real load_gate(const View& gate, int32_t block) {
  return gate.data == nullptr ? Real{1} : static_cast<const Real*>(gate.data)[block * gate.col_stride];
}

}  // namespace bsgemm::cuda
