// The two forms of the three grouped products, and what a family of their kernels is asked.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "core/experts.h"
#include "cuda/runtime/family.h"
#include "cuda/runtime/views.h"

namespace bsgemm::cuda::grouped {

struct Operand {
  View view;
  int32_t rows = 0, cols = 0;  ///< Of the view itself, or of each group's matrix in it.
  Integers gather;

  /// The view's row for one of the product's, or -1 for a row of zeros.
  [[nodiscard]] BSGEMM_PORTABLE int32_t source_of(int32_t row) const {
    return gather.data == nullptr ? row : static_cast<int32_t>(gather.index(rows, row));
  }
};

/// out = a b[g] in the rows of each group g, or if it `sums_rows`, out[g] = a^T b over them.
struct GroupedGemm {
  bool sums_rows = false, gated = false;
  int32_t rows = 0;
  uint32_t groups = 0;
  Integers ends;  ///< If it is null, the first group has every row.
  Operand a, b;
  View out;
  View scale;  ///< Of each group's columns, for an 8-bit b.
  Epilogue epilogue;

  [[nodiscard]] BSGEMM_PORTABLE int32_t out_rows() const { return sums_rows ? a.cols : rows; }
  [[nodiscard]] BSGEMM_PORTABLE int32_t out_cols() const { return out_cols_of(b.cols); }
  /// How many of the output's columns come from that many of b's.
  [[nodiscard]] BSGEMM_PORTABLE int32_t out_cols_of(int32_t cols) const { return gated ? cols / 2 : cols; }
  [[nodiscard]] BSGEMM_PORTABLE int32_t tiles_across(int32_t tile_cols) const {
    return gated ? ceil_div(b.cols / 2, tile_cols / 2) : ceil_div(b.cols, tile_cols);
  }
  /// Under the worst `ends`. It is a double because it need not fit an integer.
  [[nodiscard]] double most_tiles(int32_t tile_rows, int32_t tile_cols) const {
    const int64_t down = sums_rows ? int64_t{groups} * ceil_div(a.cols, tile_rows)
                                   : int64_t{rows} / tile_rows + std::min<int64_t>(groups, rows);
    return static_cast<double>(down) * tiles_across(tile_cols);
  }
  /// Whether it has terms to sum, and its tiles and their coordinates past an edge can be counted in 31 bits.
  [[nodiscard]] bool fits_32_bits(int32_t tile_rows, int32_t tile_cols) const {
    constexpr int32_t kLongestSide = (1 << 29) - 1024;
    return groups > 0 && std::min({rows, a.rows, a.cols, b.rows}) > 0 && rows <= INT32_MAX - 1024 &&
           std::max(a.cols, b.cols) <= kLongestSide && most_tiles(tile_rows, tile_cols) < 0x1p30 &&
           tiles_across(tile_cols) < 1 << 24;
  }
};

inline GroupedGemm as_gemm(const GroupedProduct& grouped) {
  const Product& product = grouped.product;
  const auto rows = static_cast<int32_t>(product.rows);
  const auto source_rows = grouped.gather.data == nullptr ? rows : static_cast<int32_t>(grouped.source_rows);
  const auto inner = static_cast<int32_t>(grouped.inner), cols = static_cast<int32_t>(grouped.cols);
  GroupedGemm gemm{.sums_rows = product.kind == ProductKind::kBackwardWeights,
                   .gated = grouped.gated,
                   .rows = rows,
                   .groups = static_cast<uint32_t>(grouped.groups()),
                   .ends = grouped.ends,
                   .a = {product.a, source_rows, inner, grouped.gather},
                   .b = {product.b, inner, cols, {}},
                   .out = product.out,
                   .scale = product.w_scale,
                   .epilogue = product.epilogue};
  if (gemm.sums_rows) gemm.b.rows = rows;
  if (product.kind == ProductKind::kBackwardInput) {
    gemm.a.cols = cols;
    gemm.b = {transposed(product.b), cols, inner, {}};
  }
  return gemm;
}

/// The kernels write rows fastest, so a column-major sum over rows is computed as its transpose.
inline GroupedGemm with_row_major_output(GroupedGemm gemm) {
  if (!gemm.sums_rows || !is_column_major(gemm.out)) return gemm;
  std::swap(gemm.a, gemm.b);
  gemm.out = transposed(gemm.out);
  gemm.epilogue = transposed(gemm.epilogue);
  return gemm;
}

/// Whether the epilogue does nothing, or else nothing but a gated activation and perhaps its pre-activation.
inline bool only_rounds_or_gates(const GroupedGemm& gemm) {
  Epilogue besides_gate = gemm.epilogue;
  if (gemm.gated) {
    besides_gate.activation = Activation::kNone;
    besides_gate.preactivation = {};
  }
  return is_identity(besides_gate) && gemm.scale.data == nullptr;
}

/// Makes a product's epilogue the HiddenGradient of a gated layer, whose `hidden` is the product's output.
struct FusedGradient {
  /// The columns that each of a row's `dots` covers.
  static constexpr int kDotCols = 256;

  View z, dz;
  Activation activation;
  Scalar slope;
  const float* weight_of_row;
  float* dots;  ///< For each row, the parts of its weight's gradient.
};

struct GroupedCall {
  GroupedGemm gemm;
  Preferences preferences;
  ProductKind called_as;
  std::optional<FusedGradient> gradient;  ///< An offer, which a family may ignore.
  std::string_view follows;  ///< The family of the product just before it in the stream, if that had the same `ends`.

  [[nodiscard]] std::string_view variant_of(std::string_view family) const {
    return hinted_variant(preferences.kernel_hint, family, called_as);
  }
};

/// The `candidate` of a family that takes up the offer. No other choice has it.
inline constexpr int32_t kFusesGradient = -1;

/// Its kernels leave the rows past the last group alone.
using GroupedFamily = Family<GroupedCall>;

}  // namespace bsgemm::cuda::grouped
