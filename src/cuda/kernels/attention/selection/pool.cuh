// The mean of some rows of q or k, taken by a warp.
#pragma once

#include <cstdint>
#include <cuda/std/bit>

#include "core/attention.h"
#include "cuda/parts/vector.cuh"
#include "cuda/ptx/sm80/warp.cuh"

namespace bsgemm::cuda::selection {

/// A lane sums one vector of features. The warp takes as many rows at once as it has lanes for.
template <typename Real>
class Pool {
 public:
  __device__ explicit Pool(int64_t size)
      : row_lanes_(static_cast<int>(::cuda::std::bit_ceil(static_cast<uint32_t>(ceil_div(size, kVectorLength))))),
        feature_(lane_index() % row_lanes_ * kVectorLength),
        part_{0, max(min(static_cast<int>(size) - feature_, kVectorLength), 0)} {}

  __device__ void add(const HeadView& view, int64_t offset, int64_t rows) {
    count_ += rows;
    const int32_t step = 32 / row_lanes_;
    with_typed_data<Real>(View{view.data, view.dtype}, [&]<typename T>(const T* data) {
      constexpr int kAhead = 16 / sizeof(T);  // So many loads are in flight before the first is used.
      int64_t row = lane_index() / row_lanes_;
      const T* first = data + offset + feature_ * view.col_stride;
      if (is_aligned_vector(first, view.col_stride, part_) && view.row_stride % kVectorLength == 0) {
#pragma unroll 1
        for (; row + (kAhead - 1) * step < rows; row += kAhead * step) {
          Vector<T> vectors[kAhead];
#pragma unroll
          for (int i = 0; i < kAhead; i++) vectors[i] = load_aligned(first + (row + i * step) * view.row_stride);
#pragma unroll
          for (const Vector<T>& vector : vectors) add(vector);
        }
      }
#pragma unroll 1
      for (; row < rows; row += step) add(load_strided(first + row * view.row_stride, view.col_stride, part_));
    });
  }

  __device__ void add_keys(const Attention& call, int64_t entry, int64_t head, Range keys) {
    while (keys.first < keys.last) {
      const KeyPlace place = call.place_of(entry, keys.first);
      const int64_t rows = min(place.run, keys.last - keys.first);
      if (place.page >= 0) add(call.k, call.k.offset(place.page, head, place.row), rows);
      keys.first += rows;
    }
  }

  [[nodiscard]] __device__ Real log_count() const { return log(static_cast<Real>(count_)); }

  /// Calls `visit(feature, mean)` for each feature, in one lane each. With no rows, the means are 0.
  template <typename Visit>
  __device__ void for_each_mean(Visit visit) {
#pragma unroll
    for (int i = 0; i < kVectorLength; i++) {
      Real sum = sums_.at[i];
      for (int distance = row_lanes_; distance < 32; distance *= 2) sum += __shfl_xor_sync(kAllLanes, sum, distance);
      if (lane_index() < row_lanes_ && part_.contains(i)) visit(feature_ + i, count_ == 0 ? 0 : sum / count_);
    }
  }

 private:
  template <typename T>
  __device__ __forceinline__ void add(const Vector<T>& vector) {
#pragma unroll
    for (int i = 0; i < kVectorLength; i++) sums_.at[i] += static_cast<Real>(vector.at[i]);
  }

  int row_lanes_, feature_;
  VectorPart part_;
  Vector<Real> sums_;
  int64_t count_ = 0;
};

}  // namespace bsgemm::cuda::selection
