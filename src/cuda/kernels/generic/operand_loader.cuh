// Carries one step of A or B from global memory, through registers, to shared memory.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "cuda/kernels/generic/params.h"
#include "cuda/kernels/generic/tile.cuh"

namespace bsgemm::cuda::generic {

/// One step of an operand in shared memory. The padding keeps rows 16-byte aligned and spreads them over the banks.
template <typename Real, int kSide, int kDepth>
struct alignas(16) SmemTile {
  static constexpr int kPitch = kSide + kWidestVector<Real>;
  Real at[kDepth][kPitch];
};

/// A warp's lanes follow the direction in which memory runs, so that its loads coalesce in either order. A thread loads
/// vectors of neighbours in memory: single elements, or if kWide, up to 16 bytes of them.
template <typename Real, int kSide, int kDepth, bool kWide>
class OperandLoader {
 public:
  /// Starts the loads of the terms at `offsets`. Only the first `live` rows or columns are read; the rest are zero.
  __device__ __forceinline__ void fetch(const View& view, const OperandOrder& order, const int64_t* offsets, int live) {
    in_order(order, [&]<typename Walker>(Walker /*walk*/) {
      if constexpr (kReads16Bits) {
        if (view.dtype != DType::kF32) {
          fetch_as<Walker>(static_cast<const uint16_t*>(view.data), order.side_stride, offsets, live);
          return;
        }
      }
      fetch_as<Walker>(static_cast<const Real*>(view.data), order.side_stride, offsets, live);
    });
  }

  /// Waits for the loads, and stores `finish(value, term)` of each. A vector's terms share a block, and go by its
  /// first.
  template <typename Finish>
  __device__ __forceinline__ void stash(const View& view, const OperandOrder& order,
                                        SmemTile<Real, kSide, kDepth>& smem_tile, Finish finish) {
    if constexpr (kReads16Bits) widen(view.dtype);
    in_order(order, [&]<typename Walker>(Walker /*walk*/) {
#pragma unroll
      for (int i = 0; i < kVectors; i++) {
        Values vector;
#pragma unroll
        for (int j = 0; j < kWidth; j++) vector.at[j] = finish(vectors_[i].at[j], Walker::term(i));
        Walker::store(smem_tile, i, vector);
      }
    });
  }

 private:
  static constexpr bool kReads16Bits = std::is_same_v<Real, float> && !kWide;
  static constexpr int kWidth = kWide ? std::min(kSide * kDepth / kThreads, kWidestVector<Real>) : 1;
  static constexpr int kVectors = kSide * kDepth / kThreads / kWidth;
  static_assert(kThreads % kSide == 0 && kThreads % kDepth == 0 && kVectors > 0);
  using Values = AlignedArray<Real, kWidth>;

  /// Where a thread's i-th vector starts.
  template <bool kTermsAdjacent>
  struct Walk {
    static constexpr int kLanes = (kTermsAdjacent ? kDepth : kSide) / kWidth;  ///< On one line of memory.
    static constexpr int kSideStep = kTermsAdjacent ? kThreads / kLanes : 0;

    __device__ static int along() { return static_cast<int>(threadIdx.x % kLanes) * kWidth; }
    __device__ static int line(int i) { return static_cast<int>(threadIdx.x / kLanes) + i * (kThreads / kLanes); }
    __device__ static int side(int i) { return kTermsAdjacent ? line(i) : along(); }
    __device__ static int term(int i) { return kTermsAdjacent ? along() : line(i); }

    __device__ __forceinline__ static void store(SmemTile<Real, kSide, kDepth>& smem_tile, int i,
                                                 const Values& vector) {
      if constexpr (kTermsAdjacent) {
#pragma unroll
        for (int j = 0; j < kWidth; j++) smem_tile.at[term(i) + j][side(i)] = vector.at[j];
      } else {
        *reinterpret_cast<Values*>(&smem_tile.at[term(i)][side(i)]) = vector;
      }
    }
  };

  template <typename Body>
  __device__ __forceinline__ static void in_order(const OperandOrder& order, Body body) {
    if (order.terms_adjacent) {
      body(Walk<true>{});
    } else {
      body(Walk<false>{});
    }
  }

  /// 16-bit values stay as bits for now: converting one would wait for its load.
  template <typename Walker, typename Stored>
  __device__ __forceinline__ void fetch_as(const Stored* data, int64_t side_stride, const int64_t* offsets, int live) {
    const Stored* side = data + Walker::side(0) * side_stride;
#pragma unroll
    for (int i = 0; i < kVectors; i++) {
      const int64_t offset = offsets[Walker::term(i)];
      vectors_[i] = {};
      if (offset != kNoTerm && Walker::side(i) < live) {
        if constexpr (std::is_same_v<Stored, uint16_t>) {
          vectors_[i] = {__uint_as_float(side[offset])};
        } else {
          vectors_[i] = *reinterpret_cast<const Values*>(side + offset);
        }
      }
      side += Walker::kSideStep * side_stride;
    }
  }

  __device__ __forceinline__ void widen(DType dtype) {
    if (dtype == DType::kF32) return;
#pragma unroll
    for (Values& vector : vectors_) {
      const auto bits = static_cast<uint16_t>(__float_as_uint(vector.at[0]));
      vector.at[0] =
          dtype == DType::kF16 ? __half2float(__ushort_as_half(bits)) : __uint_as_float(uint32_t{bits} << 16U);
    }
  }

  Values vectors_[kVectors];
};

}  // namespace bsgemm::cuda::generic
