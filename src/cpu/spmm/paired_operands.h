// Packs a panel's bf16 operands in pairs of terms, for a dot product that multiplies two at a time.
#pragma once

#include <cstdint>

#include "cpu/parts/scratch.h"
#include "cpu/spmm/oriented_pattern.h"

namespace bsgemm::cpu {

/// The instruction flushes subnormal factors and sums to zero. So the operands' least exponents are tracked, and the
/// rare chunk in which that could happen is widened to fp32 instead.
class PairedOperands {
 public:
  static bool serves(const OrientedPattern& pattern, const Product& product, const InstructionSet& set);

  /// A chunk has at most `most` pairs and columns.
  PairedOperands(Arena& arena, const OrientedPattern& pattern, const Product& product, const InstructionSet& set,
                 Extent most);

  /// `from` has `rows` rows of the first operand. The panel gets a row for each pair of packed features.
  void pack_inputs(const Tile& from, int64_t rows, const Tile& panel);
  /// Adds a part of a block to the chunk, after `depth` pairs, and returns where it lies.
  Tile pack_weights(const Tile& from, Extent extent, int32_t block_row, int64_t depth);
  /// Sums the chunk, which has `depth` pairs, and starts a new one.
  void accumulate(const Accumulation<float>& work, int64_t depth);

 private:
  static constexpr int kOnlyZeros = 256;

  [[nodiscard]] int16_t& input_exponent(int64_t packed_offset) const;

  const OrientedPattern& pattern_;
  const PairKernels& kernels_;
  bool by_terms_;  ///< Whether a column's weights are contiguous. The chunk keeps their order.
  Scratch<float> chunk_;
  Scratch<int16_t> input_exponents_;       ///< The least in each block row of the panel,
  int chunk_input_exponent_ = kOnlyZeros;  ///< and in those that the chunk meets.
};

}  // namespace bsgemm::cpu
