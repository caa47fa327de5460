// The kernels round a dot product of bf16 pairs.
//
// Their Isa also has load_first(), which reads up to a vector of 16-bit values and gives zeros past them, and dot().
#pragma once

#include "cpu/simd/register_tile.h"

namespace bsgemm::cpu::simd {

/// Vectors in which each float of a factor holds a pair.
template <typename Isa, bool Widens>
struct PairSimd : Simd<Isa, float> {
  using Vector = typename Simd<Isa, float>::Vector;
  using Words = typename Simd<Isa, float>::Words;

  /// Widening takes the terms in the order that the instruction does.
  [[gnu::always_inline]] static Vector multiply_add(Vector sums, float scalar, Vector terms) {
    const Words left = Words{} + __builtin_bit_cast(uint32_t, scalar);
    const auto right = reinterpret_cast<Words>(terms);
    if constexpr (Widens) {
      sums += reinterpret_cast<Vector>(left & 0xFFFF'0000U) * reinterpret_cast<Vector>(right & 0xFFFF'0000U);
      return sums + reinterpret_cast<Vector>(left << 16U) * reinterpret_cast<Vector>(right << 16U);
    } else {
      return Isa::dot(sums, left, right);
    }
  }
};

template <typename Isa>
class PairPacker {
  using S = Simd<Isa, float>;
  using Vector = typename S::Vector;
  static constexpr int kLanes = S::kLanes, kHalves = 2 * kLanes;
  using Halves = typename VectorOf<uint16_t, kHalves>::Type;

 public:
  static void along_rows(const Transfer& transfer) {
    const auto [from, to, from_stride, to_stride, rows, cols] = transfer;
    for (int64_t col = 0; col < cols; col += kHalves) {
      for (int64_t row = 0; row < rows; row++) {
        store(to, row * to_stride + col / 2, load(from, row * from_stride + col, cols - col));
      }
    }
  }

  static void along_rows_transposed(const Transfer& transfer) {
    const auto [from, to, from_stride, to_stride, rows, cols] = transfer;
    for (int64_t row = 0; row < rows; row += kLanes) {
      for (int64_t col = 0; col < cols; col += kHalves) {
        Vector square[kLanes];
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; i++) {
          const Halves line = row + i < rows ? load(from, (row + i) * from_stride + col, cols - col) : Halves{};
          square[i] = reinterpret_cast<Vector>(line);
        }
        S::transpose(square);
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; i++) {
          if (col + 2L * i < cols) store(to, (col / 2 + i) * to_stride + row, square[i]);
        }
      }
    }
  }

  static void across_rows(const Transfer& transfer) {
    const auto [from, to, from_stride, to_stride, rows, cols] = transfer;
    constexpr auto kAll = std::make_integer_sequence<int, kHalves>();
    for (int64_t col = 0; col < cols; col += kHalves) {
      for (int64_t row = 0; row < rows; row += 2) {
        const Halves first = load(from, row * from_stride + col, cols - col);
        const Halves second = row + 1 < rows ? load(from, (row + 1) * from_stride + col, cols - col) : Halves{};
        store(to, row / 2 * to_stride + col, interleave<0>(first, second, kAll));
        if (col + kLanes < cols) store(to, row / 2 * to_stride + col + kLanes, interleave<kLanes>(first, second, kAll));
      }
    }
  }

  static int least_exponent(const float* pairs, int64_t rows, int64_t cols, int64_t stride) {
    // Doubling drops the sign, and taking 1 away makes zero the largest.
    Halves least = ~Halves{};
    for (int64_t col = 0; col < cols; col += kLanes) {
      for (int64_t row = 0; row < rows; row++) {
        const Halves values = load(pairs, 2 * (row * stride + col), 2 * (cols - col));
        const Halves ranks = values + values - 1;
        least = ranks < least ? ranks : least;
      }
    }
    uint16_t rank = UINT16_MAX;
    for (int i = 0; i < kHalves; i++) rank = least[i] < rank ? least[i] : rank;
    return (rank + 1) >> 8;
  }

 private:
  static Halves load(const void* from, int64_t offset, int64_t count) {
    return Isa::load_first(static_cast<const uint16_t*>(from) + offset, count < kHalves ? count : kHalves);
  }
  template <typename Pairs>
  static void store(std::byte* to, int64_t offset, Pairs pairs) {
    S::store(reinterpret_cast<float*>(to) + offset, reinterpret_cast<Vector>(pairs));
  }

  template <int First, int... Lane>
  static Halves interleave(Halves a, Halves b, std::integer_sequence<int, Lane...> /*lanes*/) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * kHalves)...);
#else
    return __builtin_shuffle(a, b, Halves{(First + Lane / 2 + Lane % 2 * kHalves)...});
#endif
  }
};

template <typename Isa>
consteval PairKernels pair_kernels() {
  using Packer = PairPacker<Isa>;
  return {Packer::along_rows,
          Packer::along_rows_transposed,
          Packer::across_rows,
          Packer::least_exponent,
          RegisterTile<PairSimd<Isa, false>>::accumulate,
          RegisterTile<PairSimd<Isa, true>>::accumulate};
}

}  // namespace bsgemm::cpu::simd
