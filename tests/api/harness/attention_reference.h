// Attention and its gradients in fp64, one query at a time, with bounds on what rounding may change.
#pragma once

#include <cstdint>
#include <vector>

#include "harness/attention_case.h"
#include "harness/expected.h"

namespace api_test {

/// Which keys each query sees.
struct Visibility {
  const AttentionCase& test;
  std::vector<bool> present;  ///< [batch, heads, query blocks, key blocks].
  Shape lengths;              ///< Clamped.
  std::vector<bool> hidden;   ///< [batch, keys]: those in no page.

  /// Of a row of [batch, heads, queries], in ascending order.
  [[nodiscard]] Shape keys_of(int64_t row) const;
};

/// Row-major. `dout` is empty if no gradients are wanted, and `dlse` if there is none.
struct AttentionInputs {
  Values q, k, v, dout, dlse;
};

/// The gradients are those that follow from `out` as rounded to its type.
struct AttentionResults {
  Expected out, lse, dq, dk, dv;
};

AttentionResults reference_attention(const Visibility& visibility, const AttentionInputs& inputs);

}  // namespace api_test
