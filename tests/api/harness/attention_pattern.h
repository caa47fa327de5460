// Draws an attention case's block lists into its tensors, and reads them back as the header says they are read.
#pragma once

#include <cstdint>
#include <vector>

#include "harness/attention_case.h"
#include "harness/operands.h"

namespace api_test {

class AttentionPattern {
 public:
  AttentionPattern(const AttentionCase& test, Operands& operands);

  /// New contents, at the same addresses.
  void draw(Random& random);
  void attach(bsgemm_attention_options& options) const;
  /// [batch, heads, query blocks, key blocks].
  [[nodiscard]] std::vector<bool> present() const;

 private:
  [[nodiscard]] Values draw_blocks(int64_t query_block, bool is_full, Random& random) const;
  /// Returns the count.
  double write_row(Values blocks, double* row, Random& random) const;

  const AttentionCase& test_;
  Shape rows_;  ///< [pattern's batch, pattern's heads, query blocks].
  int64_t width_;
  Tensor* entries_ = nullptr;
  Tensor* counts_ = nullptr;
};

}  // namespace api_test
