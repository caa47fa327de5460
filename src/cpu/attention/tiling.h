// Cuts attention into tiles of queries, and the keys that a tile sees into chunks. Neither depends on the threads.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "core/attention.h"
#include "cpu/runtime/arena.h"

namespace bsgemm::cpu {

/// Queries of one block row that share their keys: the same rows of one or more heads of a group, head after head.
struct QueryTile {
  int64_t entry = 0;
  Range heads, rows;

  [[nodiscard]] int64_t height() const { return rows.last - rows.first; }
  [[nodiscard]] int64_t queries() const { return (heads.last - heads.first) * height(); }
};

/// A group is a batch entry's head of k and v, with its query heads.
class QueryTiling {
 public:
  explicit QueryTiling(const Attention& attention);

  [[nodiscard]] int64_t groups() const { return attention_.batch * attention_.kv_heads; }
  [[nodiscard]] int64_t tiles_per_group() const { return head_parts_ * row_parts_; }
  [[nodiscard]] int64_t most_queries() const { return tile_heads_ * tile_rows_; }
  /// It may have no queries.
  [[nodiscard]] QueryTile tile(int64_t group, int64_t index) const;
  /// Roughly the multiply-adds of the forward pass, if the mask is full.
  [[nodiscard]] double operations() const;

 private:
  const Attention& attention_;
  int64_t block_rows_, tile_rows_, tiles_per_block_, row_parts_, tile_heads_, head_parts_;
};

/// Keys that go through a product together, in ascending runs.
struct KeyChunk {
  static constexpr int64_t kMostKeys = 64;
  std::span<const Range> runs;
  int64_t keys = 0;
  int64_t entry = 0, head = 0;  ///< Of k and v.
};

/// Hands out, in chunks, the keys that a tile's block row lists and that some query of it may see.
class KeyWalker {
 public:
  KeyWalker(Arena& arena, const Attention& attention);

  /// Keys outside `wanted` are left out.
  void start(const QueryTile& tile, Range wanted);
  /// It has no keys at the end, and lasts until the next call.
  KeyChunk next();

 private:
  void mark_blocks(const QueryTile& tile);

  const Attention& attention_;
  bool* present_;  ///< For each key block.
  int64_t entry_ = 0, head_ = 0;
  Range left_;
  std::array<Range, KeyChunk::kMostKeys> runs_{};
};

}  // namespace bsgemm::cpu
