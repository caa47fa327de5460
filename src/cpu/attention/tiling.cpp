#include "cpu/attention/tiling.h"

namespace bsgemm::cpu {
namespace {

constexpr int64_t kMostTileQueries = 96;
constexpr int64_t kMostLanes = 16;

/// The size of the fewest, even parts of `extent` that hold at most `most`.
int64_t even_part(int64_t extent, int64_t most) { return ceil_div(extent, ceil_div(extent, most)); }

}  // namespace

QueryTiling::QueryTiling(const Attention& attention) : attention_(attention) {
  const int64_t queries = std::max<int64_t>(attention.queries, 1);
  block_rows_ = attention.pattern.form == PatternForm::kNone ? queries : std::min(attention.block_q, queries);
  tile_rows_ = std::min(block_rows_, round_up(even_part(block_rows_, kMostTileQueries), kMostLanes));
  tiles_per_block_ = ceil_div(block_rows_, tile_rows_);
  row_parts_ = ceil_div(attention.queries, block_rows_) * tiles_per_block_;
  const bool group_shares_keys = attention.pattern.heads <= attention.kv_heads;
  tile_heads_ = group_shares_keys ? even_part(attention.group(), kMostTileQueries / tile_rows_) : 1;
  head_parts_ = ceil_div(attention.group(), tile_heads_);
}

QueryTile QueryTiling::tile(int64_t group, int64_t index) const {
  const int64_t group_start = group % attention_.kv_heads * attention_.group();
  const int64_t head = group_start + index / row_parts_ * tile_heads_;
  const int64_t part = row_parts_ - 1 - index % row_parts_;  // Under a causal mask, the longest work comes first.
  const int64_t block_start = part / tiles_per_block_ * block_rows_;
  const int64_t block_end = std::min(block_start + block_rows_, attention_.queries);
  const int64_t row = std::min(block_start + part % tiles_per_block_ * tile_rows_, block_end);
  return {group / attention_.kv_heads,
          {head, std::min(head + tile_heads_, group_start + attention_.group())},
          {row, std::min(row + tile_rows_, block_end)}};
}

double QueryTiling::operations() const {
  const Attention& a = attention_;
  const int64_t seen = std::min({a.keys, a.pattern.width * a.block_k, a.before + a.after + 1});
  const int64_t rows = a.heads * a.queries * (seen + 1) + a.kv_heads * a.keys;
  return static_cast<double>(a.batch) * static_cast<double>(rows) * static_cast<double>(a.head_size + a.value_size + 1);
}

KeyWalker::KeyWalker(Arena& arena, const Attention& attention)
    : attention_(attention), present_(reinterpret_cast<bool*>(arena.take(attention.key_blocks()))) {}

void KeyWalker::start(const QueryTile& tile, Range wanted) {
  const Range seen = attention_.keys_seen(tile.rows, attention_.length(tile.entry));
  entry_ = tile.entry;
  head_ = tile.heads.first / attention_.group();
  left_ = {std::max(seen.first, wanted.first), std::min(seen.last, wanted.last)};
  if (left_.first < left_.last) mark_blocks(tile);
}

void KeyWalker::mark_blocks(const QueryTile& tile) {
  const int64_t head = attention_.pattern_head(tile.heads.first), row = tile.rows.first / attention_.block_q;
  const Range blocks{left_.first / attention_.block_k, ceil_div(left_.last, attention_.block_k)};
  std::fill(present_ + blocks.first, present_ + blocks.last, false);
  const bool is_listed = attention_.pattern.form == PatternForm::kIndices;
  const Range slots = is_listed ? Range{0, attention_.pattern.count(tile.entry, head, row)} : blocks;
  for (int64_t slot = slots.first; slot < slots.last; slot++) {
    if (const int64_t block = attention_.key_block(tile.entry, head, row, slot); block >= 0) present_[block] = true;
  }
}

KeyChunk KeyWalker::next() {
  size_t runs = 0;
  int64_t keys = 0;
  for (int64_t block = left_.first / attention_.block_k; left_.first < left_.last && keys < KeyChunk::kMostKeys;) {
    const int64_t block_end = (block + 1) * attention_.block_k;
    int64_t end = std::min(block_end, left_.last);
    if (present_[block]) {
      const KeyPlace place = attention_.place_of(entry_, left_.first);
      end = std::min({end, left_.first + place.run, left_.first + KeyChunk::kMostKeys - keys});
      if (place.page >= 0) {
        if (runs == 0 || runs_[runs - 1].last != left_.first) runs_[runs++].first = left_.first;
        runs_[runs - 1].last = end;
        keys += end - left_.first;
      }
    }
    left_.first = end;
    if (end == block_end) block++;
  }
  return {std::span(runs_).first(runs), keys, entry_, head_};
}

}  // namespace bsgemm::cpu
