// Multiplies with fused multiply-adds, exactly in the type given.
#pragma once

#include <algorithm>

#include "cuda/kernels/generic/params.h"

namespace bsgemm::cuda::generic {

/// A lane's share of a warp's rows or columns. It comes in 16-byte vectors that interleave with the other lanes'.
template <typename Real, int kExtent, int kLanes>
struct LaneValues {
  static constexpr int kCount = kExtent / kLanes;
  static constexpr int kVector = std::min(kCount, kWidestVector<Real>);

  __device__ static int position(int lane, int i) { return (i / kVector * kLanes + lane) * kVector + i % kVector; }

  __device__ __forceinline__ LaneValues(const Real* line, int lane) {
#pragma unroll
    for (int i = 0; i < kCount; i += kVector) {
      vectors[i / kVector] = *reinterpret_cast<const AlignedArray<Real, kVector>*>(line + position(lane, i));
    }
  }
  __device__ Real operator[](int i) const { return vectors[i / kVector].at[i % kVector]; }

  AlignedArray<Real, kVector> vectors[kCount / kVector];
};

/// A warp's kRows x kCols sums, over 8 x 4 lanes.
template <typename Real, int kRows, int kCols>
class FmaAccumulator {
 public:
  /// Adds eight terms. Term t has its column of A at `a + t * a_pitch`, and its row of B likewise.
  __device__ __forceinline__ void add_eight(const Real* a, int a_pitch, const Real* b, int b_pitch) {
#pragma unroll
    for (int term = 0; term < 8; term++) {
      const Rows rows(a + term * a_pitch, lane_row());
      const Cols cols(b + term * b_pitch, lane_col());
#pragma unroll
      for (int j = 0; j < Cols::kCount; j++) {
#pragma unroll
        for (int n = 0; n < Rows::kCount; n++) {
          const int i = j % 2 == 0 ? n : Rows::kCount - 1 - n;  // To and fro, so that one operand is always reused.
          sums_[i][j] = fma(rows[i], cols[j], sums_[i][j]);
        }
      }
    }
  }

  /// Column by column, with neighbouring rows swapped. Storing whole vectors that way makes the compiler keep each
  /// sum in the other register bank from its row of A, and a multiply-add that reads one bank twice is half as fast.
  __device__ __forceinline__ void store(Real* corner, int pitch) const {
#pragma unroll
    for (int j = 0; j < Cols::kCount; j++) {
#pragma unroll
      for (int i = 0; i < Rows::kCount; i += Rows::kVector) {
        AlignedArray<Real, Rows::kVector> vector;
#pragma unroll
        for (int n = 0; n < Rows::kVector; n++) vector.at[n] = sums_[i + (n ^ 1)][j];
        *reinterpret_cast<decltype(vector)*>(corner + Cols::position(lane_col(), j) * pitch +
                                             Rows::position(lane_row(), i)) = vector;
      }
    }
  }

 private:
  using Rows = LaneValues<Real, kRows, 8>;
  using Cols = LaneValues<Real, kCols, 4>;

  __device__ static int lane_row() { return static_cast<int>(threadIdx.x % 32 / 4); }
  __device__ static int lane_col() { return static_cast<int>(threadIdx.x % 4); }

  Real sums_[Rows::kCount][Cols::kCount] = {};
};

}  // namespace bsgemm::cuda::generic
