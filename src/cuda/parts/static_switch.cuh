// Turns run-time flags into the constants of a generic lambda.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "core/problem.h"

namespace bsgemm::cuda {

/// For a lambda that holds a main loop. Left to itself the compiler may call it, with the accumulators on the stack.
#define BSGEMM_INLINED __attribute__((always_inline))

/// Calls `body(std::true_type{})` or `body(std::false_type{})`. Types and operand orders are part of an instruction,
/// so a kernel holds a copy of its short main loop for each and shares everything else.
template <typename Body>
__device__ __forceinline__ void static_switch(bool flag, Body&& body) {
  if (flag) {
    body(std::true_type{});
  } else {
    body(std::false_type{});
  }
}

/// Calls `body(Half{})` for a 16-bit type.
template <typename Body>
__device__ __forceinline__ void switch_half_type(DType dtype, Body&& body) {
  if (dtype == DType::kF16) {
    body(__half{});
  } else {
    body(__nv_bfloat16{});
  }
}

template <typename Half, typename Body>
__device__ __forceinline__ void static_switch(bool first, bool second, Body&& body) {
  if (first && second) {
    body(Half{}, std::true_type{}, std::true_type{});
  } else if (first) {
    body(Half{}, std::true_type{}, std::false_type{});
  } else if (second) {
    body(Half{}, std::false_type{}, std::true_type{});
  } else {
    body(Half{}, std::false_type{}, std::false_type{});
  }
}

/// Calls `body(Half{}, first, second)` with the flags as constants.
template <typename Body>
__device__ __forceinline__ void static_switch(bool bfloat, bool first, bool second, Body&& body) {
  if (bfloat) {
    static_switch<__nv_bfloat16>(first, second, body);
  } else {
    static_switch<__half>(first, second, body);
  }
}

}  // namespace bsgemm::cuda
