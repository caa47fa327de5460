// The kernels for decoding, whose vectors are the weights themselves, read once and in place.
#pragma once

#include "cpu/simd/vector.h"

namespace bsgemm::cpu::simd {

template <typename S, typename Weight>
class Streamer {
  using Real = typename S::Real;
  using Vector = typename S::Vector;
  using Block = StreamedBlock<Real>;
  static constexpr int kLanes = S::kLanes;
  static constexpr int kVectorsInLine = kCacheLine / (kLanes * sizeof(Weight));

 public:
  static void along_outputs(const Stream<Real>& work) {
    if (work.rows == 1 && work.outputs == kLanes) return add_narrow_blocks<1>(work);
    if (work.rows == 1 && work.outputs == 2 * kLanes) return add_narrow_blocks<2>(work);
    for (const Block* block = work.blocks; block != work.blocks + work.count; block++) sweep_rows<4>(work, block, 0);
  }

  static void along_terms(const Stream<Real>& work) {
    for (const Block* block = work.blocks; block != work.blocks + work.count; block++) {
      for (int64_t output = 0; output < work.outputs; output += kLanes) {
        for (int64_t row = 0; row < work.rows; row++) add_dots(work, block, row, output);
      }
    }
  }

 private:
  static const Weight* weights_of(const Block& block) { return reinterpret_cast<const Weight*>(block.weights); }

  /// Choosing the tile for each of these would take a good part of their time.
  template <int Vectors>
  [[gnu::flatten]] static void add_narrow_blocks(const Stream<Real> work) {
    for (const Block* block = work.blocks; block != work.blocks + work.count; block++) {
      add_multiples<1, Vectors>(work, block, 0, 0);
    }
  }

  template <int Rows>
  static void sweep_rows(const Stream<Real>& work, const Block* block, int64_t row) {
    for (; row + Rows <= work.rows; row += Rows) sweep_outputs<Rows, 8 / Rows>(work, block, row, 0);
    if constexpr (Rows > 1) sweep_rows<Rows / 2>(work, block, row);
  }

  template <int Rows, int Vectors>
  static void sweep_outputs(const Stream<Real>& work, const Block* block, int64_t row, int64_t output) {
    for (; output + Vectors * kLanes <= work.outputs; output += Vectors * kLanes) {
      add_multiples<Rows, Vectors>(work, block, row, output);
    }
    if constexpr (Vectors > 1) sweep_outputs<Rows, Vectors / 2>(work, block, row, output);
  }

  template <int Rows, int Vectors>
  static void add_multiples(const Stream<Real>& work, const Block* block, int64_t row, int64_t output) {
    const Weight* weights = weights_of(*block) + output;
    const Weight* upcoming = weights_of(block[work.lookahead]) + output;
    const Real* inputs = block->inputs + row * work.input_stride;
    // Few sums would wait on each other, so then the even and the odd terms have their own.
    constexpr int kWays = Rows * Vectors <= 4 ? 2 : 1;
    Vector sums[kWays][Rows][Vectors] = {};
    const auto add_term = [&](int64_t k, int way) __attribute__((always_inline)) {
      Vector terms[2];
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; v++) {
        const int64_t offset = k * work.weight_stride + v * kLanes;
        if (v % kVectorsInLine == 0) __builtin_prefetch(upcoming + offset);
        if constexpr (Vectors == 1 || sizeof(Weight) > 1) {
          terms[v % 2] = S::load(weights + offset);
        } else if (v % 2 == 0) {
          S::load_pair(weights + offset, terms[0], terms[1]);
        }
#pragma GCC unroll 4
        for (int i = 0; i < Rows; i++) sums[way][i][v] += inputs[i * work.input_stride + k] * terms[v % 2];
      }
    };
    int64_t k = 0;
    for (; k + kWays <= work.terms; k += kWays) {
      add_term(k, 0);
      if constexpr (kWays == 2) add_term(k + 1, 1);
    }
    if (k < work.terms) add_term(k, 0);
#pragma GCC unroll 8
    for (int n = 0; n < Rows * Vectors; n++) {
      const int i = n / Vectors, v = n % Vectors;
      if constexpr (kWays == 2) sums[0][i][v] += sums[1][i][v];
      add_gated(work, *block, row + i, output + v * kLanes, sums[0][i][v]);
    }
  }

  static void add_dots(const Stream<Real>& work, const Block* block, int64_t row, int64_t output) {
    const Weight* weights = weights_of(*block) + output * work.weight_stride;
    const Weight* upcoming = weights_of(block[work.lookahead]) + output * work.weight_stride;
    Vector sums[kLanes] = {};
    for (int64_t k = 0; k < work.terms; k += kLanes) {
      const Vector inputs = S::load(block->inputs + row * work.input_stride + k);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; i++) sums[i] += inputs * S::load(weights + i * work.weight_stride + k);
      if (row != 0 || k % (kVectorsInLine * kLanes) != 0) continue;
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; i++) __builtin_prefetch(upcoming + i * work.weight_stride + k);
    }
    add_gated(work, *block, row, output, S::sum_each(sums));
  }

  static void add_gated(const Stream<Real>& work, const Block& block, int64_t row, int64_t output, Vector sums) {
    Real* target = block.sums + row * work.sums_stride + output;
    constexpr Real kFactor = std::is_same_v<Weight, ReducedE4M3Bits> ? kE4M3Reduction : 1;
    S::store(target, S::load(target) + block.gate * kFactor * sums);
  }
};

}  // namespace bsgemm::cpu::simd
