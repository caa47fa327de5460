// Which of a step's scores a warp's rows do not see.
#pragma once

#include <cstdint>

#include "cuda/kernels/attention/softmax/tiling.h"
#include "cuda/parts/fragment.cuh"

namespace bsgemm::cuda::attention {

/// The band, seen from a warp's first row: its row r sees the columns from low + r to high + r that are below `cols`.
struct WarpBand {
  int32_t low, high, cols;

  __device__ WarpBand(const Band& band, int32_t row)
      : low(warp_uniform(row + band.low)), high(warp_uniform(row + band.high)), cols(warp_uniform(band.cols)) {}
};

/// The pattern hides whole fragments, and the band cuts through a few. Most steps have neither, and pay for two votes.
template <int kFragments>
class StepMask {
 public:
  /// Lane i brings the first column of fragment i, and whether the pattern has it for this warp. Later lanes may
  /// repeat them, or bring none.
  __device__ StepMask(const WarpBand& band, int32_t col, bool in_pattern) : band_(band), col_(col) {
    constexpr int32_t kLast = kFragmentSide - 1;
    const bool present = in_pattern && col + kLast >= band.low && col <= band.high + kLast && col < band.cols;
    const bool whole = col >= band.low + kLast && col + kLast <= band.high && col + kLast < band.cols;
    absent_ = ballot(!present) & kAllFragments;
    partial_ = ballot(present && !whole);
  }

  [[nodiscard]] __device__ bool hides_all() const { return absent_ == kAllFragments; }

  /// Overwrites the hidden elements. A product with zero would let a NaN through.
  __device__ __forceinline__ void fill(float hidden, float (&scores)[8 * kFragments]) const {
    const auto hide_if = [&](bool condition, int i) { scores[i] = condition ? hidden : scores[i]; };
    if ((absent_ | partial_) == 0) return;
    if (absent_ != 0) {
#pragma unroll
      for (int i = 0; i < 8 * kFragments; i++) hide_if((absent_ >> i / 8 & 1) != 0, i);
    }
    if (partial_ == 0) return;
    const int lane = current_lane();
#pragma unroll
    for (int fragment = 0; fragment < kFragments; fragment++) {
      if ((partial_ >> fragment & 1) == 0) continue;
      const int32_t first = shuffle(col_, fragment);
#pragma unroll
      for (int i = 0; i < 8; i++) {
        const int32_t col = first + fragment_col(i, lane), diagonal = col - fragment_row(i, lane);
        hide_if(diagonal < band_.low || diagonal > band_.high || col >= band_.cols, 8 * fragment + i);
      }
    }
  }

 private:
  static constexpr uint32_t kAllFragments = (1U << kFragments) - 1;

  const WarpBand& band_;
  int32_t col_;
  uint32_t absent_, partial_;
};

}  // namespace bsgemm::cuda::attention
