#include "harness/bounded.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "harness/epilogue.h"

namespace api_test {
namespace {

/// A GPU may use its tanh instruction for a 16-bit result.
constexpr double kHardwareDerivativeError = 1e-3;

/// Calls `visit(value, bound, b's value, b's bound)` for each element of `a`.
template <typename Visit>
void for_each_pair(Bounded& a, const Bounded& b, const Visit& visit) {
  for (int64_t i = 0; i < a.rows * a.cols; i++) {
    const int64_t j = (b.rows == 1 ? 0 : i / a.cols * b.cols) + (b.cols == 1 ? 0 : i % a.cols);
    visit(a.values[i], a.bounds[i], b.values[j], b.bounds[j]);
  }
}

}  // namespace

Bounded Bounded::zeros(int64_t rows, int64_t cols) {
  const Values none(static_cast<size_t>(rows * cols));
  return {{.values = none, .bounds = none}, rows, cols};
}

Bounded Bounded::exact(const Values& all, int64_t rows, int64_t cols, int64_t entry) {
  Bounded matrix = zeros(rows, cols);
  std::copy_n(all.begin() + (entry * rows * cols), rows * cols, matrix.values.begin());
  return matrix;
}

Bounded Bounded::transposed() const {
  Bounded result = zeros(cols, rows);
  for (int64_t i = 0; i < rows * cols; i++) {
    result.values[(i % cols * rows) + (i / cols)] = values[i];
    result.bounds[(i % cols * rows) + (i / cols)] = bounds[i];
  }
  return result;
}

Bounded Bounded::gathered(const std::vector<int64_t>& indices) const {
  Bounded result = zeros(std::ssize(indices), cols);
  for (int64_t row = 0; row < result.rows; row++) {
    if (indices[row] < 0 || indices[row] >= rows) continue;
    std::copy_n(values.begin() + (indices[row] * cols), cols, result.values.begin() + (row * cols));
    std::copy_n(bounds.begin() + (indices[row] * cols), cols, result.bounds.begin() + (row * cols));
  }
  return result;
}

Bounded Bounded::columns(int64_t first, int64_t count) const {
  Bounded result = zeros(rows, count);
  for (int64_t row = 0; row < rows; row++) {
    std::copy_n(values.begin() + (row * cols) + first, count, result.values.begin() + (row * count));
    std::copy_n(bounds.begin() + (row * cols) + first, count, result.bounds.begin() + (row * count));
  }
  return result;
}

void Bounded::place(const Bounded& part, int64_t row, int64_t col) {
  for (int64_t i = 0; i < part.rows; i++) {
    std::copy_n(part.values.begin() + (i * part.cols), part.cols, values.begin() + ((row + i) * cols) + col);
    std::copy_n(part.bounds.begin() + (i * part.cols), part.cols, bounds.begin() + ((row + i) * cols) + col);
  }
}

void Bounded::append(const Bounded& below) {
  values.insert(values.end(), below.values.begin(), below.values.end());
  bounds.insert(bounds.end(), below.bounds.begin(), below.bounds.end());
  rows += below.rows;
  cols = below.cols;
}

Bounded Arithmetic::product(const Bounded& a, const Bounded& b) const {
  const double error = summation_error(dtype, a.cols) + tf32_error(device, dtype, precision);
  Bounded result = Bounded::zeros(a.rows, b.cols);
  for (int64_t i = 0; i < a.rows * a.cols; i++) {
    const double factor = a.values[i];
    const double most = std::abs(factor) + a.bounds[i];
    const double off = a.bounds[i] + (error * most);
    const int64_t from = i % a.cols * b.cols;
    const int64_t to = i / a.cols * b.cols;
    for (int64_t col = 0; col < b.cols; col++) {
      result.values[to + col] += factor * b.values[from + col];
      result.bounds[to + col] += (off * std::abs(b.values[from + col])) + (most * b.bounds[from + col]);
    }
  }
  return result;
}

Bounded Arithmetic::plus(Bounded a, const Bounded& b) const {
  const double error = 2 * unit_roundoff(compute_type(dtype));
  for_each_pair(a, b, [&](double& value, double& bound, double term, double term_bound) {
    bound += term_bound + (error * (std::abs(value) + std::abs(term)));
    value += term;
  });
  return a;
}

Bounded Arithmetic::times(Bounded a, const Bounded& b) const {
  const double error = 2 * unit_roundoff(compute_type(dtype));
  for_each_pair(a, b, [&](double& value, double& bound, double factor, double factor_bound) {
    bound = (bound * (std::abs(factor) + factor_bound)) + (std::abs(value) * (factor_bound + error * std::abs(factor)));
    value *= factor;
  });
  return a;
}

Bounded Arithmetic::rounded(Bounded a) const {
  for (size_t i = 0; i < a.values.size(); i++) {
    const double value = a.values[i];
    double& bound = a.bounds[i];
    bound = std::max({bound, round_to(dtype, value + bound) - value, value - round_to(dtype, value - bound)});
  }
  return a;
}

Bounded Arithmetic::activated(Bounded z, bool gated) const {
  Bounded gates = gated ? z.columns(0, z.cols / 2) : std::exchange(z, {});
  apply_activation(gates, activation, slope, device, dtype);
  return gated ? times(std::move(gates), z.columns(z.cols / 2, z.cols / 2)) : gates;
}

Bounded Arithmetic::derivative(Bounded z) const {
  const bool may_approximate = activation >= BSGEMM_ACTIVATION_GELU && device != BSGEMM_CPU && is_16_bit(dtype);
  const double error = may_approximate ? kHardwareDerivativeError : 32 * unit_roundoff(compute_type(dtype));
  for (size_t i = 0; i < z.values.size(); i++) {
    z.bounds[i] = error * (1 + std::abs(z.values[i]));
    z.values[i] = activation_derivative(activation, slope.value_or(kDefaultSlope), z.values[i]);
  }
  return z;
}

}  // namespace api_test
