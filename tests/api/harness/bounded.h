// Matrices in fp64 that carry how far a computed copy of each element may be off, for references of several steps.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "harness/expected.h"

namespace api_test {

/// Row-major. A default one has no elements.
struct Bounded : Expected {
  int64_t rows = 0, cols = 0;

  static Bounded zeros(int64_t rows, int64_t cols);
  /// Matrix number `entry` of those that lie one after another in `all`, with no error.
  static Bounded exact(const Values& all, int64_t rows, int64_t cols, int64_t entry = 0);

  [[nodiscard]] Bounded transposed() const;
  /// With zeros for an index that names no row.
  [[nodiscard]] Bounded gathered(const std::vector<int64_t>& indices) const;
  [[nodiscard]] Bounded columns(int64_t first, int64_t count) const;
  /// Puts `part` with its corner at (row, col).
  void place(const Bounded& part, int64_t row, int64_t col = 0);
  /// Puts `below` after the last row.
  void append(const Bounded& below);
};

/// The arithmetic of one call. A second operand of one row or one column broadcasts.
struct Arithmetic {
  int32_t device, dtype;
  int32_t precision = BSGEMM_PRECISION_EXACT;
  int32_t activation = BSGEMM_ACTIVATION_NONE;
  std::optional<double> slope;

  [[nodiscard]] Bounded product(const Bounded& a, const Bounded& b) const;
  [[nodiscard]] Bounded plus(Bounded a, const Bounded& b) const;
  [[nodiscard]] Bounded times(Bounded a, const Bounded& b) const;
  /// Allows for rounding to the inputs' type, without requiring it.
  [[nodiscard]] Bounded rounded(Bounded a) const;
  [[nodiscard]] Bounded activated(Bounded z, bool gated = false) const;
  /// For a z that has no error.
  [[nodiscard]] Bounded derivative(Bounded z) const;
};

}  // namespace api_test
