// A strided matrix of any type times one that is already laid out in vectors: the step that dense work is made of.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "cpu/parts/scratch.h"

namespace bsgemm::cpu {

/// A matrix in scratch memory. Vector v of row k starts at `data + k * step + offsets[v]`.
template <typename Real>
struct VectorRows {
  const Real* data;
  const int32_t* offsets;
  int64_t count, step;
};

template <typename Real>
class StripMultiplier {
 public:
  /// `most` bounds the extents of the left factors.
  StripMultiplier(Arena& arena, Extent most, const InstructionSet& set)
      : set_(set), strip_(arena, std::min(most.rows, kStripRows), spread_stride<Real>(most.cols)) {}

  /// sums = left * right, or += if `adds`. `extent` is the left factor's, and is not empty.
  void operator()(const Tile& left, Extent extent, const VectorRows<Real>& right, Real* sums, int64_t sums_stride,
                  bool adds) {
    for (int64_t row = 0; row < extent.rows; row += kStripRows) {
      const int64_t rows = std::min(kStripRows, extent.rows - row);
      const Tile strip = readable(left.at(row, 0), {rows, extent.cols});
      const Run<Real> run{reinterpret_cast<const Real*>(strip.data), right.data, extent.cols, strip.data, 0};
      kernels_of<Real>(set_).accumulate({.runs = &run,
                                         .run_count = 1,
                                         .height = rows,
                                         .scalar_step = strip.col_stride,
                                         .scalar_stride = strip.row_stride,
                                         .vector_offsets = right.offsets,
                                         .vector_count = right.count,
                                         .vector_step = right.step,
                                         .sums = sums + row * sums_stride,
                                         .sums_stride = sums_stride,
                                         .adds = adds,
                                         .sums_are_far = true});
    }
  }

 private:
  /// A strip stays in the second-level cache while the vectors pass through the first.
  static constexpr int64_t kStripRows = 128;
  /// Elements that lie further apart would evict each other.
  static constexpr int64_t kLongestStride = 128;

  Tile readable(const Tile& part, Extent extent) {
    if (part.dtype == kDTypeOf<Real> &&
        std::max(std::abs(part.row_stride), std::abs(part.col_stride)) <= kLongestStride) {
      return part;
    }
    copy(part, strip_.tile(), extent, set_);
    return strip_.tile();
  }

  const InstructionSet& set_;
  Scratch<Real> strip_;
};

}  // namespace bsgemm::cpu
