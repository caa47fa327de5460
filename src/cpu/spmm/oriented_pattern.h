// A pattern as forward sees it, or as backward_input does, which is the same product with W transposed.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/parts/blocks.h"

namespace bsgemm::cpu {

/// Rows are summed over, and columns are the output's. A line is a block column.
class OrientedPattern {
 public:
  /// Features that are consecutive both before and after packing.
  struct Stretch {
    int32_t first, packed, count;
  };

  OrientedPattern(const Pattern& pattern, ProductKind kind);

  [[nodiscard]] const Pattern& pattern() const { return pattern_; }
  [[nodiscard]] bool transposed() const { return transposed_; }
  [[nodiscard]] const Geometry& geometry() const { return geometry_; }
  [[nodiscard]] const Lines& lines() const { return transposed_ ? pattern_.by_row() : pattern_.by_col(); }
  [[nodiscard]] BlockTiles weights(const Product& product, int64_t entry) const;

  /// Where a line starts in the output; the output's end for the line past the last.
  [[nodiscard]] int64_t first_col(int32_t line) const {
    return std::min(int64_t{line} * geometry_.block_cols, geometry_.cols);
  }
  /// Cuts the lines into groups of about equal work, where a line's epilogue counts as one block.
  [[nodiscard]] int32_t first_line(int64_t group, int64_t groups) const;
  /// The multiply-adds in one row of the product.
  [[nodiscard]] double row_operations() const {
    return stored_elements(pattern_) + static_cast<double>(geometry_.cols);
  }

  /// Packed inputs leave out the features of empty block rows.
  [[nodiscard]] int64_t packed_depth() const { return packed_offsets_.back(); }
  [[nodiscard]] int64_t packed_offset(int32_t block_row) const { return packed_offsets_[block_row]; }
  [[nodiscard]] const std::vector<Stretch>& stretches() const { return stretches_; }
  /// Packs rows of the product's first operand, from `first_row` on, to `to`, which has the features along its rows.
  /// Scales that lie along the sum are applied here, so that the weights can be read in place.
  void pack_inputs(const Product& product, int64_t entry, int64_t first_row, const Tile& to, int64_t rows,
                   const InstructionSet& set) const;

 private:
  const Pattern& pattern_;
  bool transposed_;
  Geometry geometry_;
  std::vector<int32_t> packed_offsets_;
  std::vector<Stretch> stretches_;
};

}  // namespace bsgemm::cpu
