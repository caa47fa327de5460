// Strided rectangles of any element type. Copying between them is the only place where types and strides are resolved.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/problem.h"
#include "cpu/runtime/instruction_set.h"

namespace bsgemm::cpu {

template <typename Real>
inline constexpr DType kDTypeOf = std::is_same_v<Real, double> ? DType::kF64 : DType::kF32;

struct Extent {
  int64_t rows, cols;
};

/// The corner of a rectangle. Null, with strides of 0, for an option that is not given.
struct Tile {
  std::byte* data = nullptr;
  DType dtype = DType::kF32;
  int64_t row_stride = 0, col_stride = 0;

  /// One entry of a view's batch.
  static Tile of(const View& view, const Batch& batch = {}, int64_t entry = 0) {
    const Tile first{static_cast<std::byte*>(view.data), view.dtype, view.row_stride, view.col_stride};
    return first.moved(view.batch_offset(batch, entry));
  }
  /// Row-major scratch memory.
  template <typename Real>
  static Tile of(Real* values, int64_t row_stride) {
    return {reinterpret_cast<std::byte*>(values), kDTypeOf<Real>, row_stride, 1};
  }
  /// To read from only.
  static Tile zeros();

  explicit operator bool() const { return data != nullptr; }
  [[nodiscard]] Tile moved(int64_t elements) const {
    return {data + elements * size_of(dtype), dtype, row_stride, col_stride};
  }
  [[nodiscard]] Tile at(int64_t row, int64_t col) const { return moved(row * row_stride + col * col_stride); }
  [[nodiscard]] Tile transposed() const { return {data, dtype, col_stride, row_stride}; }
};

/// Converts as it copies, rounding once. The 8-bit types convert only to fp32, and without their scales.
void copy(const Tile& from, const Tile& to, Extent extent, const InstructionSet& set = best_instruction_set());

/// Multiplies a rectangle of scratch memory in place.
template <typename Real>
void scale(const Tile& part, Extent extent, Real factor) {
  const bool by_rows = part.col_stride == 1;
  const Extent walk = by_rows ? extent : Extent{extent.cols, extent.rows};
  for (int64_t line = 0; line < walk.rows; line++) {
    Real* values = reinterpret_cast<Real*>(part.data) + line * (by_rows ? part.row_stride : part.col_stride);
    for (int64_t i = 0; i < walk.cols; i++) values[i] *= factor;
  }
}

/// Likewise, with a factor for each row: `factors` is a column of fp32.
template <typename Real>
void scale_rows(const Tile& part, Extent extent, const Tile& factors) {
  const auto factor = [&](int64_t row) {
    return reinterpret_cast<const float*>(factors.data)[row * factors.row_stride];
  };
  if (part.col_stride == 1) {
    for (int64_t row = 0; row < extent.rows; row++) scale<Real>(part.at(row, 0), {1, extent.cols}, factor(row));
    return;
  }
  for (int64_t col = 0; col < extent.cols; col++) {
    Real* values = reinterpret_cast<Real*>(part.data) + col * part.col_stride;
    for (int64_t row = 0; row < extent.rows; row++) values[row * part.row_stride] *= factor(row);
  }
}

template <typename Real>
void scale_columns(const Tile& part, Extent extent, const Tile& factors) {
  scale_rows<Real>(part.transposed(), {extent.cols, extent.rows}, factors.transposed());
}

/// Values on the stack, for element-wise work on a rectangle of at most kCapacity of them.
template <typename Real>
class Fragment {
 public:
  static constexpr int64_t kCapacity = 1024;

  /// Zeros follow the values up to a whole cache line, for the vector kernels.
  Fragment(const Tile& from, Extent extent, const InstructionSet& set = best_instruction_set())
      : extent_(extent), set_(set) {
    std::fill(data() + size(), data() + round_up(size(), kCacheLine / int64_t{sizeof(Real)}), Real{0});
    copy(from, tile(), extent, set);
  }
  void store(const Tile& to) { copy(tile(), to, extent_, set_); }
  Real* data() { return values_.data(); }
  [[nodiscard]] int64_t size() const { return extent_.rows * extent_.cols; }
  Real& operator[](int64_t index) { return values_[index]; }

 private:
  Tile tile() { return Tile::of(values_.data(), extent_.cols); }

  Extent extent_;
  const InstructionSet& set_;
  alignas(kCacheLine) std::array<Real, kCapacity> values_;
};

/// Cuts a rectangle into parts that each fit a Fragment, and calls `visit(row, col, extent)` for each in a fixed order.
template <typename Visit>
void for_each_fragment(Extent whole, const Visit& visit) {
  constexpr int64_t kCapacity = Fragment<float>::kCapacity;
  if (whole.rows <= 0 || whole.cols <= 0) return;
  const int64_t cols = std::min(whole.cols, kCapacity / std::min<int64_t>(whole.rows, 16));
  const int64_t rows = kCapacity / cols;
  for (int64_t row = 0; row < whole.rows; row += rows) {
    for (int64_t col = 0; col < whole.cols; col += cols) {
      visit(row, col, Extent{std::min(rows, whole.rows - row), std::min(cols, whole.cols - col)});
    }
  }
}

/// Calls `body` with a zero of the type that sums of `dtype` are computed in.
template <typename Body>
void with_real(DType dtype, const Body& body) {
  if (dtype == DType::kF64) {
    body(0.0);
  } else {
    body(0.0F);
  }
}

}  // namespace bsgemm::cpu
