// A warpgroup's multiplies (wgmma), into fp32 accumulators.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/dtype.h"
#include "cuda/ptx/sm80/mma.cuh"

namespace bsgemm::cuda::sm90 {

/// A wgmma operand in swizzled boxes, 16 deep along the summed dimension. `kKMajor` says whether that dimension
/// runs along the boxes' lines or across them.
template <bool kKMajor>
struct SmemDescriptor {
  uint32_t low, high;

  /// An operand wider than 64 continues in the box that starts `box_bytes` later.
  __device__ static SmemDescriptor at(uint32_t address, uint32_t pitch, uint32_t box_bytes) {
    const uint32_t swizzle = pitch == 128 ? 1 : 4 - pitch / 32;
    return {(address & 0x3FFFF) >> 4 | (kKMajor ? 1 : box_bytes >> 4) << 16, 8 * pitch >> 4 | swizzle << 30};
  }
  /// The bytes from one 16-deep slice to the next. Across the lines, they must be 128 bytes long.
  static constexpr uint32_t kSliceBytes = kKMajor ? 32 : 16 * 128;

  [[nodiscard]] __device__ SmemDescriptor moved(uint32_t bytes) const { return {low + (bytes >> 4), high}; }
  [[nodiscard]] __device__ uint64_t descriptor() const { return uint64_t{high} << 32 | low; }
};

/// Before a group of wgmma calls, once their registers are written.
__device__ __forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
/// Waits for all groups but the latest kPending. After this their registers and shared memory may be used again.
template <int kPending = 0>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving uses of the accumulators across the asynchronous multiplies.
template <int kCount>
__device__ __forceinline__ void fence_accumulators(float (&acc)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; i++) asm volatile("" : "+f"(acc[i])::"memory");
}

// NOLINTBEGIN(bugprone-branch-clone, readability-non-const-parameter): the linter does not read assembly.
#define BSGEMM_SUMS_4(i) "+f"(acc[i]), "+f"(acc[(i) + 1]), "+f"(acc[(i) + 2]), "+f"(acc[(i) + 3])
#define BSGEMM_SUMS_16(i) BSGEMM_SUMS_4(i), BSGEMM_SUMS_4((i) + 4), BSGEMM_SUMS_4((i) + 8), BSGEMM_SUMS_4((i) + 12)
#define BSGEMM_SUMS_32(i) BSGEMM_SUMS_16(i), BSGEMM_SUMS_16((i) + 16)
#define BSGEMM_SUMS_64(i) BSGEMM_SUMS_32(i), BSGEMM_SUMS_32((i) + 32)
#define BSGEMM_FIRST_32                                                                                            \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, " \
  "%24, %25, %26, %27, %28, %29, %30, %31"
#define BSGEMM_FIRST_64                                                                                         \
  BSGEMM_FIRST_32                                                                                               \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, " \
  "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define BSGEMM_FIRST_128                                                                                         \
  BSGEMM_FIRST_64                                                                                                \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, "  \
  "%85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, %104, "    \
  "%105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, " \
  "%123, %124, %125, %126, %127"
// One instruction for either type: `before` and `after` are its text round the type names.
#define BSGEMM_TYPED_ASM(before, after, ...)               \
  if constexpr (std::is_same_v<Half, __half>) {            \
    asm volatile(before ".f16.f16" after : __VA_ARGS__);   \
  } else {                                                 \
    asm volatile(before ".bf16.bf16" after : __VA_ARGS__); \
  }

// `acc` is the text of the accumulators' operands, and `left`, `right` and `adds` are that of the others.
#define BSGEMM_WGMMA(width, acc, left, right, adds, orders, ...)                                              \
  BSGEMM_TYPED_ASM("{.reg .pred adds; setp.ne.u32 adds, " adds ", 0; wgmma.mma_async.sync.aligned.m64n" width \
                   "k16.f32",                                                                                 \
                   " {" acc "}, " left ", " right ", adds, 1, 1, " orders ";}", __VA_ARGS__)
#define BSGEMM_RIGHT "l"(right.descriptor()), "r"(uint32_t{adds}), "n"(int{!kRight})

/// 64 x kWidth, into the kWidth / 16 fragments from `acc` on. Unless it `adds`, it overwrites them.
template <int kWidth, typename Half, bool kLeft, bool kRight>
__device__ __forceinline__ void wgmma(float* acc, SmemDescriptor<kLeft> left, SmemDescriptor<kRight> right,
                                      bool adds = true) {
#define BSGEMM_OPERANDS "l"(left.descriptor()), "n"(int{!kLeft}), BSGEMM_RIGHT
  if constexpr (kWidth == 64) {
    BSGEMM_WGMMA("64", BSGEMM_FIRST_32, "%32", "%34", "%35", "%33, %36", BSGEMM_SUMS_32(0) : BSGEMM_OPERANDS)
  } else if constexpr (kWidth == 128) {
    BSGEMM_WGMMA("128", BSGEMM_FIRST_64, "%64", "%66", "%67", "%65, %68", BSGEMM_SUMS_64(0) : BSGEMM_OPERANDS)
  } else {
    static_assert(kWidth == 256);
    BSGEMM_WGMMA("256", BSGEMM_FIRST_128, "%128", "%130", "%131", "%129, %132", BSGEMM_SUMS_64(0),
                 BSGEMM_SUMS_64(64) : BSGEMM_OPERANDS)
  }
#undef BSGEMM_OPERANDS
}

/// The same, where each warp brings its own 16 rows of the left operand.
template <int kWidth, typename Half, bool kRight>
__device__ __forceinline__ void wgmma(float* acc, const HalfFragment& left, SmemDescriptor<kRight> right,
                                      bool adds = true) {
#define BSGEMM_OPERANDS "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), BSGEMM_RIGHT
  if constexpr (kWidth == 64) {
    BSGEMM_WGMMA("64", BSGEMM_FIRST_32, "{%32, %33, %34, %35}", "%36", "%37", "%38",
                 BSGEMM_SUMS_32(0) : BSGEMM_OPERANDS)
  } else {
    static_assert(kWidth == 128);
    BSGEMM_WGMMA("128", BSGEMM_FIRST_64, "{%64, %65, %66, %67}", "%68", "%69", "%70",
                 BSGEMM_SUMS_64(0) : BSGEMM_OPERANDS)
  }
#undef BSGEMM_OPERANDS
}

#define BSGEMM_FP8_WGMMA_OF(types, width, acc, operands, adds, ...)                                       \
  asm volatile("{.reg .pred adds; setp.ne.u32 adds, " adds ", 0; wgmma.mma_async.sync.aligned.m64n" width \
               "k32.f32" types " {" acc "}, " operands ", adds, 1, 1;}"                                   \
               : __VA_ARGS__);
#define BSGEMM_FP8_WGMMA(...)                                      \
  if constexpr (kLeft == DType::kE4M3 && kRight == DType::kE4M3) { \
    BSGEMM_FP8_WGMMA_OF(".e4m3.e4m3", __VA_ARGS__)                 \
  } else if constexpr (kLeft == DType::kE4M3) {                    \
    BSGEMM_FP8_WGMMA_OF(".e4m3.e5m2", __VA_ARGS__)                 \
  } else if constexpr (kRight == DType::kE4M3) {                   \
    BSGEMM_FP8_WGMMA_OF(".e5m2.e4m3", __VA_ARGS__)                 \
  } else {                                                         \
    BSGEMM_FP8_WGMMA_OF(".e5m2.e5m2", __VA_ARGS__)                 \
  }

/// 64 x kWidth x 32 in fp8. Its operands lie as 16-bit ones do, with two neighbours along the sum for each element.
/// The sums keep only some 14 bits, so long ones must be added up outside.
template <int kWidth, DType kLeft, DType kRight>
__device__ __forceinline__ void wgmma_fp8(float* acc, SmemDescriptor<true> left, SmemDescriptor<true> right,
                                          bool adds) {
#define BSGEMM_OPERANDS "l"(left.descriptor()), "l"(right.descriptor()), "r"(uint32_t{adds})
  if constexpr (kWidth == 64) {
    BSGEMM_FP8_WGMMA("64", BSGEMM_FIRST_32, "%32, %33", "%34", BSGEMM_SUMS_32(0) : BSGEMM_OPERANDS)
  } else {
    static_assert(kWidth == 128);
    BSGEMM_FP8_WGMMA("128", BSGEMM_FIRST_64, "%64, %65", "%66", BSGEMM_SUMS_64(0) : BSGEMM_OPERANDS)
  }
#undef BSGEMM_OPERANDS
}

template <int kWidth, DType kLeft, DType kRight>
__device__ __forceinline__ void wgmma_fp8(float* acc, const HalfFragment& left, SmemDescriptor<true> right, bool adds) {
  static_assert(kWidth == 128);
#define BSGEMM_OPERANDS \
  "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right.descriptor()), "r"(uint32_t{adds})
  BSGEMM_FP8_WGMMA("128", BSGEMM_FIRST_64, "{%64, %65, %66, %67}, %68", "%69", BSGEMM_SUMS_64(0) : BSGEMM_OPERANDS)
#undef BSGEMM_OPERANDS
}

#undef BSGEMM_FP8_WGMMA
#undef BSGEMM_FP8_WGMMA_OF
#undef BSGEMM_RIGHT
#undef BSGEMM_WGMMA
#undef BSGEMM_TYPED_ASM
#undef BSGEMM_FIRST_128
#undef BSGEMM_FIRST_64
#undef BSGEMM_FIRST_32
#undef BSGEMM_SUMS_64
#undef BSGEMM_SUMS_32
#undef BSGEMM_SUMS_16
#undef BSGEMM_SUMS_4
// NOLINTEND(bugprone-branch-clone, readability-non-const-parameter)

}  // namespace bsgemm::cuda::sm90
