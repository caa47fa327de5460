#include "harness/layout.h"

#include <algorithm>
#include <iterator>
#include <numeric>

namespace api_test {
namespace {

std::vector<size_t> innermost_first(size_t ndim, Layout layout, Random& random) {
  std::vector<size_t> order(ndim);
  std::iota(order.rbegin(), order.rend(), 0);
  const bool by_columns =
      layout == Layout::kColumns || layout == Layout::kUnalignedColumns || layout == Layout::kContiguousColumns;
  if (by_columns && ndim >= 2) std::swap(order[0], order[1]);
  if (layout == Layout::kTokensBeforeHeads) std::swap(order.at(1), order.at(2));
  if (layout == Layout::kScattered || layout == Layout::kReversed) random.shuffle(order);
  return order;
}

void reverse_some(const Shape& shape, Placement& placement, Random& random) {
  const size_t surely = random.index(shape.size());
  for (size_t d = 0; d < shape.size(); d++) {
    if (d != surely && random.chance(0.5)) continue;
    placement.origin += std::max<int64_t>(shape[d] - 1, 0) * placement.strides[d];
    placement.strides[d] = -placement.strides[d];
  }
}

}  // namespace

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

Shape joined(Shape leading, const Shape& trailing) {
  for (const int64_t extent : trailing) leading.push_back(extent);
  return leading;
}

std::string describe(const Shape& shape) {
  std::string list;
  for (const int64_t extent : shape) list += (list.empty() ? "" : ",") + std::to_string(extent);
  return "[" + list + "]";
}

Layout any_output_layout(Random& random) { return kOutputLayouts[random.index(std::size(kOutputLayouts))]; }

Layout any_input_layout(Random& random) { return random.chance(0.1) ? Layout::kRepeated : any_output_layout(random); }

Placement place(const Shape& shape, int32_t dtype, Layout layout, Random& random) {
  const int64_t unit = 16 / size_of(dtype);
  const bool unaligned = layout == Layout::kUnalignedRows || layout == Layout::kUnalignedColumns;
  const bool odd_strides = unaligned && random.chance(0.7);
  const bool contiguous = layout == Layout::kContiguous || layout == Layout::kContiguousColumns;
  Placement placement;
  placement.strides.resize(shape.size());
  if (!contiguous) placement.origin = unit * random.between(0, 1);
  if (unaligned && (!odd_strides || random.chance(0.5))) placement.origin += random.between(1, unit - 1);

  int64_t stride = layout == Layout::kScattered ? random.between(2, 3) : 1;
  for (const size_t d : innermost_first(shape.size(), layout, random)) {
    placement.strides[d] = stride;
    stride *= std::max<int64_t>(shape[d], 1);
    if (contiguous) continue;
    stride = (ceil_div(stride, unit) + (random.chance(0.3) ? 1 : 0)) * unit;
    if (odd_strides) stride += random.between(1, unit - 1);
  }
  placement.span = placement.origin + stride;

  if (layout == Layout::kReversed) reverse_some(shape, placement, random);
  if (layout == Layout::kRepeated && !shape.empty()) placement.strides[random.index(shape.size())] = 0;
  return placement;
}

std::vector<size_t> broadcast_indices(const Shape& from, const Shape& to) {
  Shape strides(to.size());
  int64_t stride = 1;
  for (size_t back = 1; back <= from.size(); back++) {
    const int64_t extent = from[from.size() - back];
    strides.at(to.size() - back) = extent == 1 ? 0 : stride;
    stride *= extent;
  }
  std::vector<size_t> indices;
  for_each_offset(to, strides, 0, [&](int64_t offset) { indices.push_back(static_cast<size_t>(offset)); });
  return indices;
}

Values broadcast(Values values, const Shape& from, const Shape& to) {
  if (from == to) return values;
  Values spread;
  for (const size_t index : broadcast_indices(from, to)) spread.push_back(values[index]);
  return spread;
}

}  // namespace api_test
