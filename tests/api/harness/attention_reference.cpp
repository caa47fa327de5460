#include "harness/attention_reference.h"

#include <algorithm>
#include <cmath>

namespace api_test {
namespace {

/// A matrix, with the sizes of its rows.
struct Rows {
  Rows(const Values& values, int64_t rows, int64_t cols)
      : values(values), cols(cols), norms(static_cast<size_t>(rows)), largest(norms) {
    for (size_t i = 0; i < values.size(); i++) {
      norms[i / cols] += values[i] * values[i];
      largest[i / cols] = std::max(largest[i / cols], std::abs(values[i]));
    }
    for (double& norm : norms) norm = std::sqrt(norm);
  }

  [[nodiscard]] const double* operator[](int64_t row) const { return values.data() + (row * cols); }

  const Values& values;
  int64_t cols;
  Values norms, largest;
};

double dot(const double* a, const double* b, int64_t count) {
  double sums[8] = {};
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    for (int lane = 0; lane < 8; lane++) sums[lane] += a[i + lane] * b[i + lane];
  }
  for (; i < count; i++) sums[0] += a[i] * b[i];
  return sums[0] + sums[1] + sums[2] + sums[3] + sums[4] + sums[5] + sums[6] + sums[7];
}

/// Rows that are each a sum of factor * row. A kernel may round the factors to the input type, and those roundings are
/// taken to be independent: a worst-case bound would hide a lost key in a long row.
class Sums {
 public:
  Sums(int32_t dtype, int64_t rows, int64_t cols)
      : dtype_(dtype),
        cols_(cols),
        roundoff_(unit_roundoff(dtype)),
        underflow_(dtype == BSGEMM_F16 ? 0x1p-24 : 0x1p-126),
        values_(static_cast<size_t>(rows * cols)),
        errors_(static_cast<size_t>(rows)) {}

  /// `error` is the most that the factor is off before it is rounded.
  void add(int64_t row, double factor, double error, const Rows& from, int64_t source) {
    double* sums = values_.data() + (row * cols_);
    const double* terms = from[source];
    for (int64_t i = 0; i < cols_; i++) sums[i] += factor * terms[i];
    const double size = from.largest[source], rounding = ((roundoff_ * std::abs(factor)) + underflow_) * size;
    Errors& errors = errors_[row];
    errors.inherited += error * size;
    errors.squares += rounding * rounding;
    errors.sizes += std::abs(factor) * size;
    errors.terms++;
  }

  [[nodiscard]] double at(int64_t row, int64_t col) const { return values_[(row * cols_) + col]; }

  [[nodiscard]] Expected expected() const {
    Expected result{.values = values_, .bounds = values_};
    for (size_t i = 0; i < values_.size(); i++) {
      const Errors& errors = errors_[i / cols_];
      result.bounds[i] = errors.inherited + (3 * std::sqrt(errors.squares)) + (roundoff_ * std::abs(values_[i])) +
                         (summation_error(dtype_, errors.terms) * errors.sizes);
    }
    return result;
  }

 private:
  struct Errors {
    double inherited = 0, squares = 0, sizes = 0;
    int64_t terms = 0;
  };

  int32_t dtype_;
  int64_t cols_;
  double roundoff_, underflow_;
  Values values_;
  std::vector<Errors> errors_;
};

class Reference {
 public:
  Reference(const AttentionCase& test, const AttentionInputs& inputs)
      : test_(test),
        inputs_(inputs),
        query_rows_(test.batch * test.heads() * test.queries),
        key_rows_(test.batch * test.kv_heads * test.keys),
        scale_(test.scale_or_default()),
        slack_(8 * unit_roundoff(compute_type(test.dtype))),
        q_(inputs.q, query_rows_, test.head_size),
        k_(inputs.k, key_rows_, test.head_size),
        v_(inputs.v, key_rows_, test.values()),
        dout_(inputs.dout, query_rows_, test.values()),
        out_(test.dtype, query_rows_, test.values()),
        dq_(test.dtype, test.backward ? query_rows_ : 0, test.head_size),
        dk_(test.dtype, test.backward ? key_rows_ : 0, test.head_size),
        dv_(test.dtype, test.backward ? key_rows_ : 0, test.values()) {}

  AttentionResults run(const Visibility& visibility) {
    for (int64_t row = 0; row < query_rows_; row++) {
      const int64_t first_key = row / test_.queries / test_.group * test_.keys;
      terms_.clear();
      for (const int64_t key : visibility.keys_of(row)) terms_.push_back({.key = first_key + key});
      softmax(row);
      for (const Term& term : terms_) out_.add(row, term.weight, term.weight * term.error, v_, term.key);
      if (test_.backward) differentiate(row);
    }
    return {out_.expected(), lse_, dq_.expected(), dk_.expected(), dv_.expected()};
  }

 private:
  struct Term {
    int64_t key;
    double weight = 0, error = 0;  ///< The score and its error, and then the probability and its relative error.
  };

  void softmax(int64_t row) {
    const double product_error = (summation_error(test_.dtype, test_.head_size) + slack_) * std::abs(scale_);
    double top = -kInfinity, total = 0;
    for (Term& term : terms_) {
      term.weight = scale_ * dot(q_[row], k_[term.key], test_.head_size);
      term.error = (product_error * q_.norms[row] * k_.norms[term.key]) + slack_;
      top = std::max(top, term.weight);
    }
    for (Term& term : terms_) total += term.weight = std::exp(term.weight - top);
    const double lse = top + std::log(total);
    double lse_error = terms_.empty() ? 0 : summation_error(test_.dtype, std::ssize(terms_)) + (slack_ * std::abs(lse));
    for (Term& term : terms_) lse_error += (term.weight /= total) * term.error;
    for (Term& term : terms_) term.error += lse_error;
    lse_.values.push_back(lse);
    lse_.bounds.push_back(lse_error);
  }

  void differentiate(int64_t row) {
    const int64_t size = test_.values();
    Values out(static_cast<size_t>(size));
    for (int64_t col = 0; col < size; col++) out[col] = round_to(test_.dtype, out_.at(row, col));
    const double dlse = inputs_.dlse.empty() ? 0 : inputs_.dlse[row];
    const double delta = dot(dout_[row], out.data(), size) - dlse;
    const double product_error = (summation_error(test_.dtype, size) + slack_) * dout_.norms[row];
    const double delta_error = (product_error * std::sqrt(dot(out.data(), out.data(), size))) + slack_ * std::abs(dlse);
    for (const auto& [key, weight, error] : terms_) {
      const double dscore = scale_ * weight * (dot(dout_[row], v_[key], size) - delta);
      const double dscore_error =
          (std::abs(dscore) * error) + (std::abs(scale_) * weight * (delta_error + (product_error * v_.norms[key])));
      dv_.add(key, weight, weight * error, dout_, row);
      dq_.add(row, dscore, dscore_error, k_, key);
      dk_.add(key, dscore, dscore_error, q_, row);
    }
  }

  const AttentionCase& test_;
  const AttentionInputs& inputs_;
  int64_t query_rows_, key_rows_;
  double scale_;
  double slack_;  ///< A few roundings in the compute type, as for scaling or an exponential.
  Rows q_, k_, v_, dout_;
  Sums out_, dq_, dk_, dv_;
  Expected lse_;
  std::vector<Term> terms_;
};

}  // namespace

Shape Visibility::keys_of(int64_t row) const {
  const int64_t head = row / test.queries, query = row % test.queries, length = lengths[head / test.heads()];
  const int64_t position = query + length - test.queries;
  const int64_t blocks = ((head * test.query_blocks()) + (query / test.block.rows)) * test.key_blocks();
  Shape keys;
  for (int64_t first = 0; first < length; first += test.block.cols) {
    if (!present[blocks + (first / test.block.cols)]) continue;
    for (int64_t key = first; key < std::min(first + test.block.cols, length); key++) {
      if (!test.hides(key, position) && !hidden[(head / test.heads() * test.keys) + key]) keys.push_back(key);
    }
  }
  return keys;
}

AttentionResults reference_attention(const Visibility& visibility, const AttentionInputs& inputs) {
  return Reference(visibility.test, inputs).run(visibility);
}

}  // namespace api_test
