// The element-wise steps of attention. Except in advance_row(), each lane is one query.
#pragma once

#include "cpu/simd/exponential.h"

namespace bsgemm::cpu::simd {

template <typename S>
class Softmax {
  using Real = typename S::Real;
  using Vector = typename S::Vector;

 public:
  static void advance(const SoftmaxStep<Real>& step) {
    const auto [scores, keys, queries, stride] = step.scores;
    for (int64_t query = 0; query < queries; query += S::kLanes) {
      const Vector old_maximum = S::load(step.maxima + query);
      const Vector maximum = larger(old_maximum, largest(scores + query, keys, stride));
      // While every key is hidden, any finite shift gives the weights of 0.
      const Vector shift = maximum == static_cast<Real>(-__builtin_inf()) ? 0 : maximum;
      Vector total{};
      for (int64_t key = 0; key < keys; key++) {
        Real* score = scores + key * stride + query;
        const Vector weight = Exponential<S>::of(S::load(score) - shift);
        S::store(score, weight);
        total += weight;
      }
      const Vector correction = Exponential<S>::of(old_maximum - shift);
      S::store(step.maxima + query, maximum);
      S::store(step.totals + query, S::load(step.totals + query) * correction + total);
      Real* sum = step.sums + query;
      for (int64_t row = step.sum_rows; row > 0; row--, sum += stride) S::store(sum, S::load(sum) * correction);
    }
  }

  static void advance_row(const RowSoftmaxStep<Real>& step) {
    const int64_t vectors = (step.keys + S::kLanes - 1) / S::kLanes;
    const Vector maxima = largest(step.scores, vectors, S::kLanes);
    Real maximum = *step.maximum;
    for (int lane = 0; lane < S::kLanes; lane++) maximum = maxima[lane] > maximum ? maxima[lane] : maximum;
    const Real shift = maximum == static_cast<Real>(-__builtin_inf()) ? 0 : maximum;
    Vector totals{};
    for (Real* score = step.scores; score < step.scores + step.keys; score += S::kLanes) {
      const Vector weight = Exponential<S>::of(S::load(score) - shift);
      S::store(score, weight);
      totals += weight;
    }
    const Vector correction = Exponential<S>::of(Vector{} + (*step.maximum - shift));
    Real total = 0;
    for (int lane = 0; lane < S::kLanes; lane++) total += totals[lane];
    *step.maximum = maximum;
    *step.total = *step.total * correction[0] + total;
    for (Real* sum = step.sums; sum < step.sums + step.sum_count; sum += S::kLanes) {
      S::store(sum, S::load(sum) * correction);
    }
  }

  static void differentiate(const SoftmaxGradient<Real>& work) {
    const auto [scores, keys, queries, stride] = work.scores;
    Real* const gradients = work.gradients;
    for (int64_t query = 0; query < queries; query += S::kLanes) {
      const Vector lse = S::load(work.lse + query);
      const Vector delta = S::load(work.delta + query);
      for (int64_t at = query; at < keys * stride; at += stride) {
        const Vector probability = Exponential<S>::of(S::load(scores + at) - lse);
        S::store(scores + at, probability);
        S::store(gradients + at, probability * (S::load(gradients + at) - delta));
      }
    }
  }

 private:
  static Vector larger(Vector a, Vector b) { return a > b ? a : b; }

  /// Two chains hide the latency. A NaN may be dropped, as its weight carries it into the results.
  static Vector largest(const Real* column, int64_t keys, int64_t stride) {
    Vector even = S::load(column), odd = S::load(column + (keys - 1) * stride);
    for (int64_t key = 1; key + 1 < keys; key += 2) {
      odd = larger(odd, S::load(column + key * stride));
      even = larger(even, S::load(column + (key + 1) * stride));
    }
    return larger(even, odd);
  }
};

}  // namespace bsgemm::cpu::simd
