#include "cpu/layer/quantize.h"

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "cpu/parts/blocks.h"
#include "cpu/runtime/thread_pool.h"

namespace bsgemm::cpu {
namespace {

constexpr int64_t kMostLines = 1024;   // In a strip; no block is wider.
constexpr int64_t kStripRows = 16;     // Of a matrix.
constexpr double kWorkPerElement = 8;  // In multiply-adds.

/// The largest finite magnitude, as bits, which order magnitudes as numbers do and let the loops vectorise.
struct Range {
  int32_t largest = 0, has_nan = 0;

  void add(float value) {
    constexpr int32_t kInfinity = 0x7F80'0000;
    const auto magnitude = static_cast<int32_t>(std::bit_cast<uint32_t>(value) & 0x7FFF'FFFFU);
    largest = std::max(largest, magnitude < kInfinity ? magnitude : 0);
    has_nan = std::max(has_nan, magnitude > kInfinity ? 1 : 0);
  }
  void add(const Range& other) { *this = {std::max(largest, other.largest), std::max(has_nan, other.has_nan)}; }
  void write(const Tile& scale, DType dtype) const {
    *reinterpret_cast<float*>(scale.data) = scale_for(std::bit_cast<float>(largest), has_nan != 0, dtype);
  }
};

/// A part of a strip, whose rows are the lines of the strip.
struct Rectangle {
  Tile from, values;
  Extent extent;
};

/// The rows of a batch of matrices, in strips that one thread measures and converts.
struct RowStrips {
  const Quantization& problem;
  int64_t in_matrix = ceil_div(problem.rows, kStripRows);

  [[nodiscard]] int64_t lines(int64_t strip) const { return std::min(kStripRows, problem.rows - strip * kStripRows); }
  [[nodiscard]] Tile locate(const View& view, int64_t entry, int64_t strip) const {
    return Tile::of(view, problem.batch, entry).at(strip * kStripRows, 0);
  }
  [[nodiscard]] Tile scales(int64_t entry, int64_t strip) const { return locate(problem.scales, entry, strip); }
  template <typename Visit>
  void for_each_rectangle(int64_t entry, int64_t strip, const Visit& visit) const {
    visit({locate(problem.from, entry, strip), locate(problem.values, entry, strip), {lines(strip), problem.cols}});
  }
  void clear_unused(int64_t /*entry*/, int64_t /*strip*/) const {}
};

void clear(const Tile& values, Extent extent) {
  for (int64_t row = 0; row < extent.rows; row++) {
    for (int64_t col = 0; col < extent.cols; col++) *values.at(row, col).data = std::byte{0};
  }
}

/// The columns of a batch of sparse matrices. A strip is a block column.
struct ColumnStrips {
  const Quantization& problem;
  const Pattern& pattern;
  const Geometry& geometry = pattern.geometry();
  int64_t in_matrix = geometry.grid_cols();

  [[nodiscard]] int64_t lines(int64_t strip) const { return inside(geometry, {0, static_cast<int32_t>(strip)}).cols; }
  [[nodiscard]] BlockTiles blocks(const View& view, int64_t entry) const {
    return BlockTiles::of(view, problem.storage, geometry, problem.batch, entry);
  }
  [[nodiscard]] Tile scales(int64_t entry, int64_t strip) const {
    return Tile::of(problem.scales, problem.batch, entry).at(0, strip * geometry.block_cols).transposed();
  }
  template <typename Visit>
  void for_each_rectangle(int64_t entry, int64_t strip, const Visit& visit) const {
    const BlockTiles from = blocks(problem.from, entry), values = blocks(problem.values, entry);
    for (const auto [block_row, block] : pattern.by_col()[static_cast<int32_t>(strip)]) {
      const BlockPosition position{block_row, static_cast<int32_t>(strip)};
      const Extent extent = inside(geometry, position);
      visit({from(block, position).transposed(), values(block, position).transposed(), {extent.cols, extent.rows}});
    }
  }
  /// Absent blocks, and what lies past the matrix's edge. It clears more, so it comes first.
  void clear_unused(int64_t entry, int64_t strip) const {
    const BlockTiles values = blocks(problem.values, entry);
    const auto col = static_cast<int32_t>(strip);
    if (problem.storage == Storage::kDense) {
      clear(values(0, {0, col}), {geometry.rows, lines(strip)});
      return;
    }
    for (const auto [row, block] : pattern.by_col()[col]) {
      const Extent extent = inside(geometry, {row, col});
      if (extent.rows == geometry.block_rows && extent.cols == geometry.block_cols) continue;
      clear(values(block, {row, col}), {geometry.block_rows, geometry.block_cols});
    }
  }
};

void measure(const Rectangle& rectangle, Range* ranges) {
  for_each_fragment(rectangle.extent, [&](int64_t row, int64_t col, Extent part) {
    Fragment<float> elements(rectangle.from.at(row, col), part);
    for (int64_t i = 0; i < part.rows; i++) {
      Range range = ranges[row + i];
      for (int64_t j = 0; j < part.cols; j++) range.add(elements[i * part.cols + j]);
      ranges[row + i] = range;
    }
  });
}

template <DType Type>
void convert(const Rectangle& rectangle, const Tile& scales) {
  for_each_fragment(rectangle.extent, [&](int64_t row, int64_t col, Extent part) {
    Fragment<float> elements(rectangle.from.at(row, col), part);
    const int64_t stride = rectangle.values.col_stride;
    for (int64_t i = 0; i < part.rows; i++) {
      const float scale = *reinterpret_cast<const float*>(scales.at(row + i, 0).data);
      const float* __restrict line = elements.data() + i * part.cols;
      auto* __restrict values = reinterpret_cast<uint8_t*>(rectangle.values.at(row + i, col).data);
      for (int64_t j = 0; j < part.cols; j++) values[j * stride] = encode_8_bits(line[j] / scale, Type);
    }
  });
}

void convert(const Rectangle& rectangle, const Tile& scales) {
  if (rectangle.values.dtype == DType::kI8) {
    convert<DType::kI8>(rectangle, scales);
  } else if (rectangle.values.dtype == DType::kE4M3) {
    convert<DType::kE4M3>(rectangle, scales);
  } else {
    convert<DType::kE5M2>(rectangle, scales);
  }
}

template <typename Strips>
void quantize(const Strips& strips, double elements_in_matrix, int threads) {
  const Quantization& problem = strips.problem;
  const int64_t entries = problem.batch.kept_entries();
  threads = threads_for(threads, kWorkPerElement * elements_in_matrix * static_cast<double>(entries));
  const auto for_each_strip = [&](const auto& body) {
    parallel_for(entries * strips.in_matrix, threads,
                 [&](int64_t item, int worker) { body(item / strips.in_matrix, item % strips.in_matrix, worker); });
  };
  const auto for_each_range = [&](int64_t entry, int64_t strip, const auto& visit) {
    std::array<Range, kMostLines> ranges;
    strips.for_each_rectangle(entry, strip, [&](const Rectangle& rectangle) { measure(rectangle, ranges.data()); });
    for (int64_t line = 0; line < strips.lines(strip); line++) visit(line, ranges[line]);
  };

  if (problem.scaling == Scaling::kPerTensor) {
    std::vector<Range> totals(threads);
    for_each_strip([&](int64_t entry, int64_t strip, int worker) {
      for_each_range(entry, strip, [&](int64_t /*line*/, const Range& range) { totals[worker].add(range); });
    });
    for (const Range& range : totals) totals.front().add(range);
    totals.front().write(Tile::of(problem.scales), problem.values.dtype);
  }
  for_each_strip([&](int64_t entry, int64_t strip, int /*worker*/) {
    const Tile scales = strips.scales(entry, strip);
    if (problem.scaling == Scaling::kPerLine) {
      for_each_range(entry, strip,
                     [&](int64_t line, const Range& range) { range.write(scales.at(line, 0), problem.values.dtype); });
    }
    strips.clear_unused(entry, strip);
    strips.for_each_rectangle(entry, strip, [&](const Rectangle& rectangle) { convert(rectangle, scales); });
  });
}

}  // namespace

void quantize_rows(const Quantization& problem, int threads) {
  quantize(RowStrips{problem}, static_cast<double>(problem.rows * problem.cols), threads);
}

void quantize_weights(const Pattern& pattern, const Quantization& problem, int threads) {
  quantize(ColumnStrips{problem, pattern}, stored_elements(pattern), threads);
}

}  // namespace bsgemm::cpu
