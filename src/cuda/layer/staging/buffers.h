// Lays out the staged operands of one call at the start of its workspace.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/pattern.h"
#include "core/problem.h"

namespace bsgemm::cuda {

/// A staged operand, with strides for the product's own batch.
struct Buffer {
  View view;
  Batch filled;  ///< The entries that it holds: a dimension along which its operand is broadcast has extent 1.
};

class BufferLayout {
 public:
  /// `workspace` is 256-byte aligned, and is never dereferenced.
  explicit BufferLayout(std::byte* workspace) : workspace_(workspace) {}

  /// For a tileable copy of activations, in their own order. If `folded`, the summed entries follow on as more rows.
  Buffer add_activations(const View& operand, const Batch& batch, int64_t rows, int64_t cols, bool folded);
  /// For contiguous row-major packed blocks of `pattern`.
  Buffer add_blocks(const View& operand, const Batch& batch, const Pattern& pattern, DType dtype);

  /// A multiple of 256.
  [[nodiscard]] size_t bytes() const { return static_cast<size_t>(bytes_); }
  /// Broadcast operands can be far larger than any memory once they are written out.
  [[nodiscard]] bool is_too_large() const { return bytes_ >= kTooManyBytes; }

 private:
  static constexpr int64_t kTooManyBytes = int64_t{1} << 36;

  /// Repeats a matrix of `elements` over the first `dimensions` of the batch, and gives the result its place.
  void place(Buffer& buffer, const View& operand, int dimensions, int64_t elements);
  static int64_t capped_product(int64_t a, int64_t b);

  std::byte* workspace_;
  int64_t bytes_ = 0;
};

}  // namespace bsgemm::cuda
