// Rows of attention's operands, wherever a paged cache has put them.
#pragma once

#include <algorithm>

#include "cpu/attention/tiling.h"
#include "cpu/parts/tile.h"

namespace bsgemm::cpu {

/// One head of a view, from `row` on.
inline Tile rows_of(const HeadView& view, int64_t entry, int64_t head, int64_t row) {
  const Tile first{static_cast<std::byte*>(view.data), view.dtype, view.row_stride, view.col_stride};
  return first.moved(view.offset(entry, head, row));
}

/// Calls `visit(rows, count)` for each run of these keys that lies together in `view`, which is k or v.
template <typename Visit>
void for_each_stored_run(const Attention& attention, const HeadView& view, int64_t entry, int64_t head, Range keys,
                         const Visit& visit) {
  while (keys.first < keys.last) {
    const KeyPlace place = attention.place_of(entry, keys.first);
    const int64_t count = std::min(place.run, keys.last - keys.first);
    if (place.page >= 0) visit(rows_of(view, place.page, head, place.row), count);
    keys.first += count;
  }
}

/// Copies a chunk's rows of k or v, one under another.
inline void gather(const Attention& attention, const HeadView& view, int64_t cols, const KeyChunk& chunk, Tile to,
                   const InstructionSet& set) {
  const auto append = [&](const Tile& rows, int64_t count) {
    copy(rows, to, {count, cols}, set);
    to = to.at(count, 0);
  };
  for (const Range run : chunk.runs) for_each_stored_run(attention, view, chunk.entry, chunk.head, run, append);
}

}  // namespace bsgemm::cpu
