#include "harness/scales.h"

#include <numeric>

namespace api_test {

Lines Lines::of_rows(const Shape& activation) {
  Lines lines{.shape = without_last(activation)};
  for (int64_t i = 0; i < element_count(activation); i++) lines.owners.push_back(i / activation.back());
  return lines;
}

Lines Lines::of_weights(const Pattern& pattern, int32_t storage, const Shape& batch) {
  const int64_t cols = pattern.spec().cols;
  const int64_t size = element_count(pattern.weight_shape(storage));
  Lines lines{joined(batch, {cols}), std::vector<int64_t>(static_cast<size_t>(element_count(batch) * size), -1)};
  for (int64_t entry = 0; entry < element_count(batch); entry++) {
    for (int64_t block = 0; block < pattern.count(); block++) {
      const BlockExtent extent = pattern.extent(block, storage);
      for (int64_t row = 0; row < extent.rows; row++) {
        const auto first = lines.owners.begin() + (entry * size) + extent.offset + (row * extent.row_stride);
        std::iota(first, first + extent.cols, (entry * cols) + extent.first_col);
      }
    }
  }
  return lines;
}

Shape without_last(Shape shape) {
  shape.pop_back();
  return shape;
}

Shape any_scales_shape(Shape lines, Random& random) {
  if (random.chance(0.7)) return lines;
  lines.erase(lines.begin(), lines.begin() + random.between(0, std::ssize(lines)));
  for (int64_t& extent : lines) extent = random.chance(0.3) ? 1 : extent;
  return lines;
}

void apply_scales(Values& values, const Lines& lines, const Tensor& scales) {
  const Values factors = broadcast(scales.assigned(), scales.shape(), lines.shape);
  for (size_t i = 0; i < values.size(); i++) {
    if (lines.owners[i] >= 0) values[i] *= factors[static_cast<size_t>(lines.owners[i])];
  }
}

}  // namespace api_test
