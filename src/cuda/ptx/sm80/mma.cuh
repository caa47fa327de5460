// A warp's multiplies (mma.sync), into fp32 accumulators, and the moves of their operands (ldmatrix).
#pragma once

#include <type_traits>

#include "cuda/ptx/sm80/math.cuh"

namespace bsgemm::cuda {

/// A 16 x 16 matrix of 16-bit values, spread over a warp: see parts/fragment.cuh.
using HalfFragment = uint32_t[4];

// NOLINTBEGIN(bugprone-branch-clone, readability-non-const-parameter): the linter does not read assembly.
#define BSGEMM_MMA(depth, types)                                                      \
  asm volatile("mma.sync.aligned.m16n8" depth ".row.col.f32" types                    \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])               \
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[half]), "r"(right[half + 1]))

/// One fragment: left times the transpose of right, whose quarters come rows first. Those of floats are TF32,
/// and 8 deep.
template <typename Element>
__device__ __forceinline__ void mma_16x16(float* acc, const HalfFragment& left, const HalfFragment& right) {
#pragma unroll
  for (int half = 0; half < 4; half += 2, acc += 4) {
    if constexpr (std::is_same_v<Element, float>) {
      BSGEMM_MMA("k8", ".tf32.tf32");
    } else if constexpr (std::is_same_v<Element, __half>) {
      BSGEMM_MMA("k16", ".f16.f16");
    } else {
      BSGEMM_MMA("k16", ".bf16.bf16");
    }
  }
}

#undef BSGEMM_MMA

/// Transposes an 8 x 8 matrix.
__device__ __forceinline__ uint32_t movmatrix(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

/// ldmatrix and stmatrix.
template <bool kTransposed>
struct MatrixAccess {
#define BSGEMM_LDMATRIX(order) "ldmatrix.sync.aligned.m8n8.x4" order ".shared.b16 {%0, %1, %2, %3}, [%4];"
#define BSGEMM_FRAGMENT(access) access(fragment[0]), access(fragment[1]), access(fragment[2]), access(fragment[3])
#define BSGEMM_LOAD(order) asm volatile(BSGEMM_LDMATRIX(order) : BSGEMM_FRAGMENT("=r") : "r"(address) : "memory")
#define BSGEMM_LOAD_IF(order)                                                                       \
  asm volatile("{.reg .pred wanted; setp.ne.u32 wanted, %5, 0; @wanted " BSGEMM_LDMATRIX(order) "}" \
               : BSGEMM_FRAGMENT("+r")                                                              \
               : "r"(address), "r"(wanted)                                                          \
               : "memory")
#define BSGEMM_STORE(order)                                                                                        \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" order ".shared.b16 [%4], {%0, %1, %2, %3};" ::BSGEMM_FRAGMENT("r"), \
               "r"(address)                                                                                        \
               : "memory")

  __device__ static void load(HalfFragment& fragment, uint32_t address) {
    if constexpr (kTransposed) {
      BSGEMM_LOAD(".trans");
    } else {
      BSGEMM_LOAD("");
    }
  }
  /// Leaves the fragment as it is if `wanted`, which the whole warp agrees on, is 0. It takes no branch.
  __device__ static void load_if(uint32_t wanted, HalfFragment& fragment, uint32_t address) {
    if constexpr (kTransposed) {
      BSGEMM_LOAD_IF(".trans");
    } else {
      BSGEMM_LOAD_IF("");
    }
  }
  /// Only on Hopper.
  __device__ static void store(const HalfFragment& fragment, uint32_t address) {
    if constexpr (kTransposed) {
      BSGEMM_STORE(".trans");
    } else {
      BSGEMM_STORE("");
    }
  }

#undef BSGEMM_STORE
#undef BSGEMM_LOAD_IF
#undef BSGEMM_LOAD
#undef BSGEMM_FRAGMENT
#undef BSGEMM_LDMATRIX
};
// NOLINTEND(bugprone-branch-clone, readability-non-const-parameter)

}  // namespace bsgemm::cuda
