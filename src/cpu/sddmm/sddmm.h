// SDDMM: dW = x^T dy at the pattern's blocks.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/backend.h"
#include "cpu/simd/kernels.h"

namespace bsgemm::cpu {

/// The columns of dW are cut into bands, and a band's blocks into slices. A worker takes consecutive slices of one band
/// and sums them over all of M, a chunk at a time, so that they share each packed chunk of dy.
class Sddmm {
 public:
  Sddmm(const Pattern& pattern, DType dtype, const InstructionSet& set);
  [[nodiscard]] CallInfo describe() const;
  void run(const Product& product, int threads) const;

 private:
  template <typename Real>
  class Worker;

  /// Some rows of the blocks that one block row has in one band. Its sums are a dense matrix: the vectors of the band
  /// that hold any of those blocks' columns, side by side.
  struct Slice {
    int32_t band, block_row;
    int32_t row, rows;  ///< Within the blocks, padding included.
    int32_t first_entry, entries;
    int32_t vectors;
  };
  using Region = std::span<const Slice>;

  template <typename Visit>
  int32_t for_each_block(const Slice& slice, const Visit& visit) const;
  [[nodiscard]] int64_t sums_of(const Slice& slice) const { return slice.rows * slice.vectors * lanes_; }
  [[nodiscard]] int64_t sums_of(Region region) const;
  [[nodiscard]] std::vector<Region> cut_regions(int64_t shares) const;

  const Pattern& pattern_;
  const InstructionSet& set_;
  int64_t lanes_;
  int32_t band_blocks_;        ///< A band's width.
  std::vector<Slice> slices_;  ///< By band, then by row.
};

}  // namespace bsgemm::cpu
