#include "harness/reference.h"

#include <algorithm>
#include <cmath>

namespace api_test {
namespace {

struct Matrix {
  const double* data;
  int64_t row_stride, col_stride;

  [[nodiscard]] Matrix transposed() const { return {.data = data, .row_stride = col_stride, .col_stride = row_stride}; }
  [[nodiscard]] double at(int64_t row, int64_t col) const { return data[(row * row_stride) + (col * col_stride)]; }
};

Matrix row_major(const Values& values, int64_t offset, int64_t row_stride) {
  return {.data = values.data() + offset, .row_stride = row_stride, .col_stride = 1};
}

/// One block's share of an output: scale * left (rows x depth) * right (depth x cols).
struct Term {
  Matrix left, right;
  int64_t rows, depth, cols;
  int64_t out_offset, out_row_stride;
};

/// Adds the term to the values, and the sizes of its products to the bounds if there are any.
void accumulate(const Term& term, double scale, Expected& sums) {
  Values right;
  right.reserve(static_cast<size_t>(term.depth * term.cols));
  for (int64_t k = 0; k < term.depth; k++) {
    for (int64_t c = 0; c < term.cols; c++) right.push_back(scale * term.right.at(k, c));
  }
  const int64_t cols = term.cols;
  for (int64_t r = 0; r < term.rows; r++) {
    const int64_t offset = term.out_offset + (r * term.out_row_stride);
    double* values = sums.values.data() + offset;
    double* sizes = sums.bounds.empty() ? nullptr : sums.bounds.data() + offset;
    for (int64_t k = 0; k < term.depth; k++) {
      const double factor = term.left.at(r, k);
      const double* row = right.data() + (k * cols);
      for (int64_t c = 0; c < cols; c++) values[c] += factor * row[c];
      if (sizes == nullptr) continue;
      for (int64_t c = 0; c < cols; c++) sizes[c] += std::abs(factor * row[c]);
    }
  }
}

/// Where one batch entry starts in x or dx, in y or dy, and in w or dw.
struct Entry {
  int64_t x, y, w;
};

Term term_of(const ProductCase& test, const BlockExtent& block, Entry entry, const Values& a, const Values& b) {
  const int64_t m = test.m.value_or(1);
  const int64_t rows = test.pattern.rows;
  const int64_t cols = test.pattern.cols;
  const int64_t x = entry.x + block.first_row;
  const int64_t y = entry.y + block.first_col;
  const int64_t w = entry.w + block.offset;
  if (test.product == kForward) {
    return {row_major(a, x, rows), row_major(b, w, block.row_stride), m, block.rows, block.cols, y, cols};
  }
  if (test.product == kBackwardInput) {
    return {row_major(a, y, cols), row_major(b, w, block.row_stride).transposed(), m, block.cols, block.rows, x, rows};
  }
  return {row_major(a, x, rows).transposed(), row_major(b, y, cols), block.rows, m, block.cols, w, block.row_stride};
}

double relative_error(int32_t device, const ProductCase& test, int64_t terms) {
  double error = summation_error(test.dtype, terms);
  const bool scales_along_sum = test.b_type != 0 && test.product == kBackwardInput;
  if ((test.gate && test.product != kBackwardWeights) || scales_along_sum) error += unit_roundoff(test.dtype);
  // Hopper's fp8 tensor cores sum in 14 bits.
  if (device != BSGEMM_CPU && is_fp8(test.a_type) && is_fp8(test.b_type)) error += 0x1p-8;
  return error + tf32_error(device, test.dtype, test.precision);
}

/// In the dense product, a NaN or an infinity in an activation reaches its whole row.
std::vector<bool> rows_with_spikes(const Values& input, int64_t input_cols, int64_t output_cols, size_t outputs) {
  std::vector<bool> reached(outputs);
  for (int64_t i = 0; i < std::ssize(input); i++) {
    if (std::isfinite(input[static_cast<size_t>(i)])) continue;
    std::fill_n(reached.begin() + (i / input_cols * output_cols), output_cols, true);
  }
  return reached;
}

}  // namespace

Expected reference_product(int32_t device, const ProductCase& test, const Pattern& pattern, const Values& a,
                           const Values& b, const Values& gate) {
  const int64_t m = test.m.value_or(1);
  const int64_t rows = test.pattern.rows;
  const int64_t cols = test.pattern.cols;
  const int64_t entries = element_count(test.batch);
  const int64_t weight_size = element_count(pattern.weight_shape(test.storage));
  const bool makes_weights = test.product == kBackwardWeights;
  const int64_t input_cols = test.product == kBackwardInput ? cols : rows;
  const int64_t output_cols = test.product == kBackwardInput ? rows : cols;

  Expected sums;
  sums.values.resize(
      static_cast<size_t>(makes_weights ? element_count(test.weight_batch) * weight_size : entries * m * output_cols));
  if (test.data == Data::kReals) sums.bounds.resize(sums.values.size());

  const std::vector<size_t> weight_entries = broadcast_indices(test.weight_batch, test.batch);
  for (int64_t e = 0; e < entries && m > 0; e++) {
    const auto weight_entry = static_cast<int64_t>(weight_entries[static_cast<size_t>(e)]);
    const Entry entry{.x = e * m * rows, .y = e * m * cols, .w = weight_entry * weight_size};
    for (int64_t block = 0; block < pattern.count(); block++) {
      const double scale = gate.empty() ? 1 : gate[static_cast<size_t>(block)];
      if (scale != 0) accumulate(term_of(test, pattern.extent(block, test.storage), entry, a, b), scale, sums);
    }
  }

  const double error = relative_error(device, test, makes_weights ? entries * m : input_cols);
  for (double& bound : sums.bounds) bound *= error;
  if (test.spike && !makes_weights) sums.may_be_nan = rows_with_spikes(a, input_cols, output_cols, sums.values.size());
  return sums;
}

}  // namespace api_test
