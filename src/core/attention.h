// Softmax attention as the back ends see it: checked, and plain data for a kernel to take by value.
#pragma once

#include <cstdint>

#include "core/problem.h"

namespace bsgemm {

inline constexpr int64_t kMaxHeadSize = 256;

/// [batch, heads, rows, cols], or [batch, heads, rows] with a `col_stride` of 0. Strides are in elements, and may be
/// negative; they are 0 along a broadcast dimension and along one of extent 1.
struct HeadView {
  void* data = nullptr;  ///< Null for an option that is not given, and for a view with no elements.
  DType dtype = DType::kF32;
  int64_t batch_stride = 0, head_stride = 0, row_stride = 0, col_stride = 0;

  [[nodiscard]] BSGEMM_PORTABLE int64_t offset(int64_t entry, int64_t head, int64_t row = 0, int64_t col = 0) const {
    return entry * batch_stride + head * head_stride + row * row_stride + col * col_stride;
  }
  /// An element of an int32 or int64 view.
  [[nodiscard]] BSGEMM_PORTABLE int64_t integer(int64_t at) const {
    return dtype == DType::kI64 ? static_cast<const int64_t*>(data)[at] : static_cast<const int32_t*>(data)[at];
  }
  BSGEMM_PORTABLE void set_integer(int64_t at, int64_t value) const {
    if (dtype == DType::kI64) {
      static_cast<int64_t*>(data)[at] = value;
    } else {
      static_cast<int32_t*>(data)[at] = static_cast<int32_t>(value);
    }
  }
  /// integer(), clamped to [0, most].
  [[nodiscard]] BSGEMM_PORTABLE int64_t clamped(int64_t at, int64_t most) const {
    const int64_t value = integer(at);
    if (value < 0) return 0;
    return value < most ? value : most;
  }
};

enum class PatternForm : int32_t { kNone, kMask, kIndices };

/// Which key blocks each query block sees. It lies on the call's device, and may hold any values.
struct BlockLists {
  PatternForm form = PatternForm::kNone;  ///< With none, every block is present.
  int64_t batch = 1;                      ///< 1, with strides of 0, or the call's.
  int64_t heads = 1;                      ///< 1, with strides of 0, or the call's kv_heads or heads.
  int64_t width = 0;                      ///< Entries in a row: the key blocks, or the most indices, which may be 0.
  HeadView entries;                       ///< [batch, heads, query blocks, width]: booleans, or integers.
  HeadView counts;                        ///< Optional with indices: [batch, heads, query blocks] of integers.

  /// How many of a row's entries count.
  [[nodiscard]] BSGEMM_PORTABLE int64_t count(int64_t entry, int64_t head, int64_t query_block) const {
    return counts.data == nullptr ? width : counts.clamped(counts.offset(entry, head, query_block), width);
  }
};

/// The half-open range [first, last), which is empty if first >= last.
struct Range {
  int64_t first = 0, last = 0;

  [[nodiscard]] BSGEMM_PORTABLE bool contains(int64_t index) const { return first <= index && index < last; }
};

/// A paged cache, whose k and v are [pages, kv_heads, page size, cols].
struct PageTable {
  int64_t size = 0;   ///< The keys in a page; 0 if the cache is not paged.
  int64_t pages = 0;  ///< In k and v.
  HeadView entries;   ///< [batch, keys / size] of integers, along `batch_stride` and `col_stride`; any values.

  /// The page that a place of the table names, or -1.
  [[nodiscard]] BSGEMM_PORTABLE int64_t page(int64_t entry, int64_t place) const {
    const int64_t named = entries.integer(entries.offset(entry, 0, 0, place));
    return named >= 0 && named < pages ? named : -1;
  }
};

/// Where a key lies in k and v.
struct KeyPlace {
  int64_t page;  ///< The index of their first dimension, or -1 if the table names no page, which hides the key.
  int64_t row;
  int64_t run;  ///< How many keys lie together from this one on.
};

/// out = softmax(scale * q k^T, masked) v.
///
/// Some output has elements, so `batch`, `heads` and `kv_heads` are at least 1; any other size may be 0. Each is below
/// 2^31, and batch * heads * queries * keys is below 2^62. All of q, k, v and out have one floating-point type.
struct Attention {
  int64_t batch = 0, heads = 0, kv_heads = 0;  ///< `heads` is a multiple of `kv_heads`.
  int64_t queries = 0, keys = 0;
  int64_t head_size = 0, value_size = 0;  ///< Of q and k, and of v and out; at most kMaxHeadSize.
  int64_t block_q = 0, block_k = 0;       ///< From 1 to 2^31 - 1.
  HeadView q, k, v, out;
  HeadView lse;  ///< Optional: [batch, heads, queries] in the compute type. A natural logarithm.
  BlockLists pattern;
  Scalar scale;  ///< It may be 0 or negative.
  /// A query at key position p sees keys p - before to p + after. `before` is 0 to `keys` and `after` 0 to `queries`;
  /// at those upper bounds they hide nothing. Causal attention has an `after` of 0.
  int64_t before = 0, after = 0;
  HeadView lengths;  ///< Optional: [batch] of integers, along `batch_stride`.
  PageTable table;   ///< Never in a backward pass.

  /// The query heads that share a head of k and v.
  [[nodiscard]] BSGEMM_PORTABLE int64_t group() const { return heads / kv_heads; }
  [[nodiscard]] BSGEMM_PORTABLE int64_t query_blocks() const { return ceil_div(queries, block_q); }
  [[nodiscard]] BSGEMM_PORTABLE int64_t key_blocks() const { return ceil_div(keys, block_k); }
  /// The pattern's head for a query head.
  [[nodiscard]] BSGEMM_PORTABLE int64_t pattern_head(int64_t head) const { return head / (heads / pattern.heads); }

  /// How many keys of a batch entry are valid.
  [[nodiscard]] BSGEMM_PORTABLE int64_t length(int64_t entry) const {
    return lengths.data == nullptr ? keys : lengths.clamped(entry * lengths.batch_stride, keys);
  }

  [[nodiscard]] BSGEMM_PORTABLE KeyPlace place_of(int64_t entry, int64_t key) const {
    if (table.size == 0) return {entry, key, keys - key};
    return {table.page(entry, key / table.size), key % table.size, table.size - key % table.size};
  }

  /// The key block that place `slot` < pattern.count() of a row names, or -1. Several places may name one block.
  [[nodiscard]] BSGEMM_PORTABLE int64_t key_block(int64_t entry, int64_t pattern_head, int64_t query_block,
                                                  int64_t slot) const {
    if (pattern.form == PatternForm::kNone) return slot;
    const int64_t at = pattern.entries.offset(entry, pattern_head, query_block, slot);
    if (pattern.form == PatternForm::kMask)
      return static_cast<const uint8_t*>(pattern.entries.data)[at] != 0 ? slot : -1;
    const int64_t index = pattern.entries.integer(at);
    return index >= 0 && index < key_blocks() ? index : -1;
  }

  /// The keys that some of these queries, which are at least one, may see, whatever the pattern.
  [[nodiscard]] BSGEMM_PORTABLE Range keys_seen(Range rows, int64_t length) const {
    const int64_t first = rows.first + length - queries - before;
    const int64_t last = rows.last + length - queries + after;
    return {first > 0 ? first : 0, last < length ? last : length};
  }
  /// The queries that may see some of these keys, which are at least one and are valid.
  [[nodiscard]] BSGEMM_PORTABLE Range queries_seeing(Range cols, int64_t length) const {
    const int64_t first = cols.first - length + queries - after;
    const int64_t last = cols.last - length + queries + before;
    return {first > 0 ? first : 0, last < queries ? last : queries};
  }
};

/// The gradients of q, k and v. Here `out` and `lse` are inputs, and `lse` is given. Every element of dq, dk and dv is
/// written, even with no queries or no keys. They and dout have q's type.
struct AttentionBackward {
  Attention forward;
  HeadView dout;
  HeadView dlse;  ///< Optional, and like `lse`.
  HeadView dq, dk, dv;
  bool allows_atomics = false;  ///< Whether dq may be summed in no fixed order.
};

}  // namespace bsgemm
