// A warp's multiplies of fragments that it loads from shared memory, in 16 bits or TF32.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/parts/sm80/smem_tile.cuh"
#include "cuda/parts/static_switch.cuh"

namespace bsgemm::cuda::sm80 {

/// The element size and the orders of a product's two operands: constants in its main loop, and variables outside.
struct OperandForms {
  uint32_t element_bytes;
  bool left_k_major, right_k_major;

  __device__ OperandForms(uint32_t bytes, bool left, bool right)
      : element_bytes(bytes), left_k_major(left), right_k_major(right) {}
  __device__ OperandForms(DType dtype, const Operand& left, const Operand& right)
      : OperandForms(dtype == DType::kF32 ? 4 : 2, left.k_major, right.k_major) {}
};

/// Calls `body(Element{}, forms)` with constant forms.
template <typename Body>
__device__ __forceinline__ void switch_forms(DType dtype, const OperandForms& forms, Body&& body) {
  const auto call = [&](auto element, auto left, auto right)
                        BSGEMM_INLINED { body(element, OperandForms(sizeof(element), left, right)); };
  if (dtype == DType::kF32) {
    static_switch<float>(forms.left_k_major, forms.right_k_major, call);
  } else {
    static_switch(dtype == DType::kBF16, forms.left_k_major, forms.right_k_major, call);
  }
}

/// To nearest. The tensor cores would truncate fp32, which biases long sums.
template <typename Element, int kCount>
__device__ __forceinline__ void round_inputs(HalfFragment* fragments) {
  if constexpr (std::is_same_v<Element, float>) {
#pragma unroll
    for (int i = 0; i < 4 * kCount; i++) {
      uint32_t& bits = fragments[i / 4][i % 4];
      bits = __float_as_uint(round_to_tf32(__uint_as_float(bits)));
    }
  }
}

/// Adds left x right to kDown x kAcross fragments of sums, whose rows are kPitch fragments apart. `left` is rounded.
template <typename Element, int kDown, int kAcross, int kPitch = kAcross>
__device__ __forceinline__ void multiply_fragments(const HalfFragment* left, HalfFragment* right, float* sums) {
  round_inputs<Element, kAcross>(right);
#pragma unroll
  for (int n = 0; n < kDown * kAcross; n++) {
    // Back and forth, so that an operand stays in the reuse cache from each multiply to the next.
    const int col = n / kDown, row = col % 2 == 0 ? n % kDown : kDown - 1 - n % kDown;
    mma_16x16<Element>(sums + 8 * (row * kPitch + col), left[row], right[col]);
    // Keeps the compiler from putting the earlier loads off until the barrier, where nothing would overlap them.
    if (kDown * kAcross > 4 && n == kDown * kAcross / 2) __syncwarp();
  }
}

/// The two sets of registers that a warp's fragments take turns in.
template <typename Element, int kDown, int kAcross>
struct WarpOperands {
  HalfFragment left[2][kDown] = {}, right[2][kAcross] = {};

  __device__ __forceinline__ void multiply(int set, float* sums) {
    round_inputs<Element, kDown>(left[set]);
    multiply_fragments<Element, kDown, kAcross>(left[set], right[set], sums);
  }
};

}  // namespace bsgemm::cuda::sm80
