// The first step of the epilogue where an operand has 8 bits: the fp32 sums are multiplied by their scales.
#pragma once

#include <cstdint>

#include "cuda/parts/fragment.cuh"
#include "cuda/parts/vector.cuh"
#include "cuda/runtime/scales.h"

namespace bsgemm::cuda {

/// Those from `first` on, of the `count` in a batch entry of Scales::rows or Scales::cols.
struct ScaleLine {
  const View& scales;
  int32_t entry, first, count;

  /// Null if there is none.
  [[nodiscard]] __device__ const float* address(int offset) const {
    const auto index = static_cast<uint32_t>(first + offset), end = static_cast<uint32_t>(count);
    if (scales.data == nullptr || index >= end) return nullptr;
    return static_cast<const float*>(scales.data) + entry * scales.batch_strides[0] +
           index * (scales.row_stride + scales.col_stride);
  }
};

/// The scales of kLength neighbouring rows or columns, dealt out to a warp's lanes. That takes so few registers that
/// they can be loaded before the main loop, though only once the prior grid is complete.
template <int kLength>
class LaneScales {
 public:
  __device__ explicit LaneScales(const ScaleLine& line) {
    const int lane = current_lane();
#pragma unroll
    for (int i = 0; i < kRegisters; i++) by_lane_[i] = read(line.address(32 * i + lane));
  }
  /// From this lane's ScaleLine::address().
  __device__ explicit LaneScales(const float* own) : by_lane_{read(own)} { static_assert(kRegisters == 1); }

  /// `start` is a multiple of 8, and a constant if there are more than 32. `offset` is less than 8.
  [[nodiscard]] __device__ float at(int start, int offset) const {
    return shuffle(by_lane_[kRegisters == 1 ? 0 : start / 32], start % 32 + offset);
  }

 private:
  static constexpr int kRegisters = (kLength + 31) / 32;

  __device__ static float read(const float* address) { return address != nullptr ? *address : 1; }

  float by_lane_[kRegisters] = {};
};

/// For fragments that stand side by side, and whose rows start at `first` among the scales.
template <int kCount, int kLength>
__device__ __forceinline__ void scale_fragment_rows(float (&sums)[kCount], const LaneScales<kLength>& scales,
                                                    int first = 0) {
  const int row = fragment_row(0, current_lane());
  const float by_row[] = {scales.at(first, row), scales.at(first + 8, row)};
#pragma unroll
  for (int i = 0; i < kCount; i++) sums[i] *= by_row[i / 2 % 2];
}

template <int kCount>
__device__ __forceinline__ void scale_fragment_cols(float (&sums)[kCount], const LaneScales<2 * kCount>& scales) {
  const int col = fragment_col(0, current_lane());
#pragma unroll
  for (int quarters = 0; quarters < kCount / 4; quarters++) {
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const float scale = scales.at(8 * quarters, col + i);
      sums[4 * quarters + i] *= scale;
      sums[4 * quarters + i + 2] *= scale;
    }
  }
}

/// `offset_in(view)` is where the vector starts in a view shaped like the output.
template <typename OffsetIn>
__device__ __forceinline__ void scale_vector(const Scales& scales, OffsetIn offset_in, VectorPart part,
                                             Vector<float>& sums) {
  const auto multiply = [&](const View& view) {
    if (view.data == nullptr) return;
    const Vector<float> factors =
        load_strided(static_cast<const float*>(view.data) + offset_in(view), view.col_stride, part);
#pragma unroll
    for (int i = 0; i < kVectorLength; i++) sums.at[i] *= factors.at[i];
  };
  multiply(scales.cols);
  multiply(scales.rows);
}

}  // namespace bsgemm::cuda
