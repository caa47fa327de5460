#include "cpu/spmm/paired_operands.h"

#include <algorithm>
#include <utility>

namespace bsgemm::cpu {
namespace {

bool has_contiguous_lines(const View& view) { return view.row_stride == 1 || view.col_stride == 1; }

/// A bf16 whose exponent field is e is a multiple of 2^(e - 134). If every product is a multiple of 2^-126, the least
/// normal float, then so is every sum.
bool may_flush(int exponent, int other) { return exponent == 0 || other == 0 || exponent + other - 2 * 134 < -126; }

/// Whole vectors are stored, so a line along the terms needs room for one more.
Scratch<float> make_chunk(Arena& arena, Extent most, bool by_terms, int64_t lanes) {
  if (by_terms) return {arena, most.cols, spread_stride<float>(most.rows + lanes)};
  return {arena, most.rows, round_up(most.cols, lanes)};
}

}  // namespace

bool PairedOperands::serves(const OrientedPattern& pattern, const Product& product, const InstructionSet& set) {
  return set.pairs != nullptr && product.a.dtype == DType::kBF16 && product.b.dtype == DType::kBF16 &&
         product.gate.data == nullptr && pattern.geometry().block_rows % 2 == 0 && has_contiguous_lines(product.a) &&
         has_contiguous_lines(product.b);
}

PairedOperands::PairedOperands(Arena& arena, const OrientedPattern& pattern, const Product& product,
                               const InstructionSet& set, Extent most)
    : pattern_(pattern),
      kernels_(*set.pairs),
      by_terms_(pattern.weights(product, 0).origin.row_stride == 1),
      chunk_(make_chunk(arena, most, by_terms_, set.fp32.lanes)),
      input_exponents_(arena, ceil_div(pattern.packed_depth(), pattern.geometry().block_rows), 1) {}

int16_t& PairedOperands::input_exponent(int64_t packed_offset) const {
  return *input_exponents_.row(static_cast<int32_t>(packed_offset) / pattern_.geometry().block_rows);
}

void PairedOperands::pack_inputs(const Tile& from, int64_t rows, const Tile& panel) {
  for (const auto [first, packed, count] : pattern_.stretches()) {
    const std::byte* source = from.at(0, first).data;
    std::byte* target = panel.at(packed / 2, 0).data;
    if (from.col_stride == 1) {
      kernels_.along_rows_transposed({source, target, from.row_stride, panel.row_stride, rows, count});
    } else {
      kernels_.across_rows({source, target, from.col_stride, panel.row_stride, count, rows});
    }
  }
  const int64_t block_rows = pattern_.geometry().block_rows;
  for (int64_t first = 0; first < pattern_.packed_depth(); first += block_rows) {
    const auto* pairs = reinterpret_cast<const float*>(panel.at(first / 2, 0).data);
    const int64_t depth = ceil_div(std::min(block_rows, pattern_.packed_depth() - first), 2);
    input_exponent(first) = static_cast<int16_t>(kernels_.least_exponent(pairs, depth, rows, panel.row_stride));
  }
}

Tile PairedOperands::pack_weights(const Tile& from, Extent extent, int32_t block_row, int64_t depth) {
  chunk_input_exponent_ = std::min<int>(chunk_input_exponent_, input_exponent(pattern_.packed_offset(block_row)));
  const Tile to = (by_terms_ ? chunk_.tile().transposed() : chunk_.tile()).at(depth, 0);
  if (by_terms_) {
    kernels_.along_rows({from.data, to.data, from.col_stride, chunk_.stride(), extent.cols, extent.rows});
  } else {
    kernels_.across_rows({from.data, to.data, from.row_stride, chunk_.stride(), extent.rows, extent.cols});
  }
  return to;
}

void PairedOperands::accumulate(const Accumulation<float>& work, int64_t depth) {
  const Extent lines = by_terms_ ? Extent{work.height, depth} : Extent{depth, work.height};
  const int weight_exponent = kernels_.least_exponent(chunk_.row(0), lines.rows, lines.cols, chunk_.stride());
  const bool widens = may_flush(weight_exponent, std::exchange(chunk_input_exponent_, kOnlyZeros));
  (widens ? kernels_.accumulate_widened : kernels_.accumulate)(work);
}

}  // namespace bsgemm::cpu
