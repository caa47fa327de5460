// Shapes, and the ways in which tests lay them out in memory.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "harness/numbers.h"
#include "harness/random.h"

namespace api_test {

using Shape = std::vector<int64_t>;

int64_t element_count(const Shape& shape);
Shape joined(Shape leading, const Shape& trailing);
std::string describe(const Shape& shape);

enum class Layout : uint8_t {
  kContiguous,
  kRows,               ///< Row-major matrices whose base and strides are multiples of 16 bytes, with or without gaps.
  kColumns,            ///< Likewise column-major.
  kUnalignedRows,      ///< Row-major, with the base, the strides or both off 16 bytes.
  kUnalignedColumns,   ///< Likewise column-major.
  kScattered,          ///< Dimensions in any order, with gaps between all elements.
  kReversed,           ///< Dimensions in any order, some with negative strides.
  kRepeated,           ///< One stride is zero; for inputs only.
  kContiguousColumns,  ///< Column-major matrices with no gaps.
  kTokensBeforeHeads,  ///< As kRows, with the middle two of four dimensions swapped.
};

inline constexpr Layout kOutputLayouts[] = {Layout::kContiguous,      Layout::kRows,      Layout::kColumns,
                                            Layout::kUnalignedRows,   Layout::kScattered, Layout::kReversed,
                                            Layout::kUnalignedColumns};

Layout any_output_layout(Random& random);
Layout any_input_layout(Random& random);

/// In elements, from the start of a 256-byte aligned span.
struct Placement {
  Shape strides;
  int64_t origin = 0, span = 0;
};

Placement place(const Shape& shape, int32_t dtype, Layout layout, Random& random);
/// For each element of `to`, in row-major order, the row-major index of the element of `from` that broadcasts to it.
std::vector<size_t> broadcast_indices(const Shape& from, const Shape& to);
Values broadcast(Values values, const Shape& from, const Shape& to);

/// Calls `visit` with the offset of each element, in row-major order.
template <typename Visit>
void for_each_offset(const Shape& shape, const Shape& strides, int64_t origin, const Visit& visit) {
  const int64_t count = element_count(shape);
  const int64_t run = shape.empty() ? 1 : shape.back();
  const int64_t step = shape.empty() ? 0 : strides.back();
  for (int64_t first = 0; first < count; first += run) {
    int64_t offset = origin;
    int64_t rest = first;
    for (size_t d = shape.size(); d-- > 0; rest /= shape[d]) offset += rest % shape[d] * strides[d];
    for (int64_t i = 0; i < run; i++) visit(offset + (i * step));
  }
}

}  // namespace api_test
