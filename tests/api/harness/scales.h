// Which elements of an 8-bit operand share a scale.
#pragma once

#include <cstdint>
#include <vector>

#include "harness/pattern.h"
#include "harness/tensor.h"

namespace api_test {

/// The rows of an activation, or the columns of W.
struct Lines {
  Shape shape;                  ///< Of the scales, with one for each line.
  std::vector<int64_t> owners;  ///< Each element's line, both in row-major order; -1 outside a pattern's blocks.

  static Lines of_rows(const Shape& activation);
  static Lines of_weights(const Pattern& pattern, int32_t storage, const Shape& batch);
};

Shape without_last(Shape shape);
/// Any shape that broadcasts to `lines`; mostly that itself.
Shape any_scales_shape(Shape lines, Random& random);
void apply_scales(Values& values, const Lines& lines, const Tensor& scales);

}  // namespace api_test
