// A CTA marks, in a byte for each subblock, the row groups of its tile that see it. It then lists the marked ones.
#include <algorithm>
#include <limits>

#include "cuda/kernels/attention/softmax/lists/pattern_line.cuh"
#include "cuda/kernels/attention/softmax/lists/tile_lists.h"
#include "cuda/parts/scan.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::attention {
namespace {

constexpr int kMostThreads = 128;
constexpr int kWindow = 8192;  ///< The subblocks that are marked at a time.

/// A list takes so little work that plain divisions would be most of it.
struct Divisors {
  FastDivmod row_tiles, head_tiles, subblock, row_block, block_subblocks, pattern_group;

  explicit Divisors(const Tiling& tiling)
      : row_tiles(tiling.row_tiles), head_tiles(tiling.head_tiles), subblock(tiling.subblock) {
    const Attention& call = tiling.call;
    if (call.pattern.form == PatternForm::kNone) return;
    row_block = FastDivmod(tiling.transposed ? call.block_k : call.block_q);
    block_subblocks = FastDivmod((tiling.transposed ? call.block_q : call.block_k) / tiling.subblock);
    pattern_group = FastDivmod(call.heads / call.pattern.heads);
  }
};

struct Params {
  Tiling tiling;
  TileLists lists;
  Divisors by;
};

__device__ int32_t quotient(int32_t dividend, const FastDivmod& divisor) {
  return static_cast<int32_t>(divisor.divide(dividend));
}
__device__ int32_t quotient_up(int32_t dividend, const FastDivmod& divisor) {
  return static_cast<int32_t>(divisor.divide(dividend + divisor.value() - 1));
}

/// Tiles go head by head, so that those that run together share their columns in L2. Under a causal mask, the longest
/// of a head come first.
__device__ Tile tile_at(const Tiling& tiling, const Divisors& by, int32_t index) {
  const int32_t head_tile = quotient(index, by.row_tiles), row_tile = index - head_tile * tiling.row_tiles;
  const int32_t batch = quotient(head_tile, by.head_tiles);
  return {.batch = batch,
          .head = (head_tile - batch * tiling.head_tiles) * tiling.packed_heads,
          .row = (tiling.transposed ? row_tile : tiling.row_tiles - 1 - row_tile) * tiling.tile_rows(),
          .length = static_cast<int32_t>(tiling.call.length(batch))};
}

BSGEMM_PORTABLE int32_t col_heads(const Tiling& tiling) {
  return tiling.transposed ? static_cast<int32_t>(tiling.group.value()) : 1;
}

/// Without a pattern, a tile sees one run of columns.
__device__ void list_band(const Tiling& tiling, const Divisors& by, Tile& tile) {
  const Band band = tiling.band(tile.length);
  const Band::Span cols = band.seen_by(tile.row, tiling.tile_rows());
  // The statistics of queries are read in aligned groups, and no subblock may cross from one page into another.
  tile.first_col = tiling.transposed ? cols.first / 16 * 16 : cols.first;
  if (tiling.call.table.size > 0) tile.first_col = quotient(cols.first, by.subblock) * tiling.subblock;
  tile.subblocks = cols.first < cols.last ? quotient_up(cols.last - tile.first_col, by.subblock) : 0;
  const bool has_two_halves =
      tiling.shares_every_step || (tiling.row_groups > 1 && tiling.row_of(tile, tiling.row_groups / 2) < band.rows);
  const int32_t entries = tile.subblocks * col_heads(tiling);
  tile.spans[kBothHalves].last = has_two_halves ? entries : 0;
  tile.spans[kFirstHalf].last = has_two_halves ? 0 : entries;
}

/// The marks of one window of a tile's subblocks.
class Marks {
 public:
  __device__ Marks(const Params& params, const Tile& tile, uint32_t* words)
      : tiling_(params.tiling), transposed_(params.lists.transposed), by_(params.by), tile_(tile), words_(words) {}

  __device__ void mark(int32_t first, int32_t count) {
    first_ = first;
    count_ = count;
    __syncthreads();
    for (int word = thread_; 4 * word < count; word += threads_) words_[word] = 0;
    __syncthreads();
    const int row_group = thread_ & (tiling_.row_groups - 1);
    const Band::Span cols = tiling_.band(tile_.length).seen_by(tiling_.row_of(tile_, row_group), tiling_.group_rows);
#pragma unroll 1
    for (int32_t head = first == 0 ? 0 : first / tile_.subblocks;
         cols.first < cols.last && head * tile_.subblocks < first + count; head++) {
      const int32_t offset = head * tile_.subblocks - first;
      const Band::Span seen{max(quotient(cols.first, by_.subblock), -offset),
                            min(quotient_up(cols.last, by_.subblock), count - offset)};
      if (seen.first < seen.last) mark_row_group(row_group, head, seen, offset);
    }
    __syncthreads();
  }

  /// Calls `visit(entry, owner)` for those of the thread's subblocks that are marked. Threads take them in order.
  template <typename Visit>
  __device__ void for_each(Visit visit) const {
    const int32_t each = (count_ + threads_ - 1) >> log2_of(threads_), first = each * thread_;
#pragma unroll 1
    for (int32_t at = first; at < min(first + each, count_); at++) {
      const uint32_t seen_by = reinterpret_cast<const uint8_t*>(words_)[at];
      if (seen_by == 0) continue;
      visit(static_cast<uint32_t>(first_ + at) << tiling_.row_groups | seen_by, owner_of(seen_by));
    }
  }

  [[nodiscard]] __device__ Scan<int32_t, 3> count_by_owner() const {
    int32_t counts[3] = {};
    for_each([&](uint32_t /*entry*/, Owner owner) {
#pragma unroll
      for (int each = 0; each < 3; each++) counts[each] += owner == each ? 1 : 0;
    });
    return block_scan(counts);
  }

 private:
  __device__ static int log2_of(int power_of_two) { return __ffs(power_of_two) - 1; }

  __device__ static Owner owner_of(uint32_t seen_by) {
    if (seen_by < 16) return kFirstHalf;
    return seen_by % 16 == 0 ? kSecondHalf : kBothHalves;
  }

  [[nodiscard]] __device__ PatternLine line_of(int row_group, int32_t col_head, Band::Span blocks) const {
    const Attention& call = tiling_.call;
    const HeadView& entries = call.pattern.entries;
    const bool transposed = tiling_.transposed;
    const int32_t line = quotient(tiling_.row_of(tile_, row_group), by_.row_block);
    const int32_t head =
        quotient(transposed ? tiling_.first_col_head(tile_) + col_head : tile_.head, by_.pattern_group);
    if (!transposed) return PatternLine::row(call.pattern, tile_.batch, head, line, blocks);
    if (call.pattern.form == PatternForm::kMask)
      return {entries.data, DType::kBool, entries.offset(tile_.batch, head, 0, line), entries.row_stride, blocks};
    const int64_t list = transposed_.list_of(call, tile_.batch, head, line);
    const Counter begin = transposed_.begins[list];
    return {transposed_.query_blocks,
            DType::kI32,
            static_cast<int64_t>(begin),
            1,
            {0, static_cast<int32_t>(transposed_.ends[list] - begin)}};
  }

  /// The threads of a row group share out its line of the pattern.
  __device__ void mark_row_group(int row_group, int32_t col_head, Band::Span seen, int32_t offset) const {
    const Band::Span in_sight{quotient(seen.first, by_.block_subblocks), quotient_up(seen.last, by_.block_subblocks)};
    const PatternLine line = line_of(row_group, col_head, in_sight);
    const int rank = thread_ >> log2_of(tiling_.row_groups), ranks = threads_ >> log2_of(tiling_.row_groups);
    const auto ratio = static_cast<int32_t>(by_.block_subblocks.value());
    line.for_each(rank, ranks, in_sight, [&](int32_t block) {
#pragma unroll 1
      for (int32_t at = max(block * ratio, seen.first); at < min((block + 1) * ratio, seen.last); at++)
        atomicOr(words_ + (at + offset) / 4U, 1U << ((at + offset) % 4U * 8 + row_group));
    });
  }

  const Tiling& tiling_;
  const TransposedIndices& transposed_;
  const Divisors& by_;
  const Tile& tile_;
  uint32_t* words_;
  const int thread_ = static_cast<int>(threadIdx.x), threads_ = static_cast<int>(blockDim.x);
  int32_t first_ = 0, count_ = 0;
};

/// Orders a list as [both halves' | the first's | the rest of both halves' | the second's]. Shared entries that would
/// not fill a step thus join each half's own, and each half pads only its last step. Returns the first part's length.
__device__ int32_t lay_out_spans(const int32_t (&counts)[3], const Tiling& tiling, Tile& tile) {
  const int32_t all = counts[kFirstHalf] + counts[kSecondHalf] + counts[kBothHalves];
  const int32_t shared = quotient(counts[kBothHalves], tiling.step) * tiling.step_subblocks;
  const int32_t busier = counts[kBothHalves] + max(counts[kFirstHalf], counts[kSecondHalf]);
  if (tiling.shares_every_step || (counts[kBothHalves] > 0 && tiling.steps_for(all) == tiling.steps_for(busier))) {
    tile.spans[kBothHalves] = {0, all};  // It takes no more steps, and fewer loads.
  } else {
    tile.spans[kBothHalves] = {0, shared};
    tile.spans[kFirstHalf] = {shared, counts[kBothHalves] + counts[kFirstHalf]};
    tile.spans[kSecondHalf] = {shared + counts[kFirstHalf], all};
  }
  return shared;
}

__device__ void list_pattern(const Params& params, int32_t index, Tile& tile) {
  extern __shared__ uint32_t words[];  // NOLINT(bugprone-dynamic-static-initializers): it has no initialiser.
  __shared__ Counter place;
  const auto& [tiling, lists, by] = params;
  tile.subblocks = quotient_up(tiling.band(tile.length).cols, by.subblock);
  const int32_t all = tile.subblocks * col_heads(tiling);

  Marks marks(params, tile, words);
  Scan<int32_t, 3> scan{};
  const auto scan_window = [&](int32_t first) {
    marks.mark(first, min(kWindow, all - first));
    scan = marks.count_by_owner();
  };
  int32_t counts[3] = {};
  for (int32_t first = 0; first < all; first += kWindow) {
    scan_window(first);
#pragma unroll
    for (int owner = 0; owner < 3; owner++) counts[owner] += scan.total[owner];
  }
  const int32_t shared = lay_out_spans(counts, tiling, tile);

  uint32_t* entries = lists.entries + index * lists.longest;
  if (Counter* cursors = lists.transposed.cursors; cursors != nullptr) {
    __syncthreads();
    if (threadIdx.x == 0) place = atomicAdd(cursors + 1, counts[0] + counts[1] + counts[2]);
    __syncthreads();
    entries = lists.entries + place;
  }
  tile.entries = entries;

  int32_t done[3] = {shared, counts[kBothHalves] + counts[kFirstHalf], 0};
  for (int32_t first = 0; first < all; first += kWindow) {
    if (all > kWindow) scan_window(first);
    marks.for_each([&](uint32_t entry, Owner owner) {
      int32_t at = 0;
#pragma unroll
      for (int each = 0; each < 3; each++) at += owner == each ? done[each] + scan.before[each]++ : 0;
      entries[owner == kBothHalves && at >= shared ? at + counts[kFirstHalf] : at] = entry;
    });
#pragma unroll
    for (int owner = 0; owner < 3; owner++) done[owner] += scan.total[owner];
  }
}

__global__ void __launch_bounds__(kMostThreads) build_tile_lists(const __grid_constant__ Params params) {
  launch_dependents_then_wait();
  const auto& [tiling, lists, by] = params;
  const auto index = static_cast<int32_t>(blockIdx.x);
  Tile tile = tile_at(tiling, by, index);
  if (tiling.call.pattern.form == PatternForm::kNone) {
    list_band(tiling, by, tile);
  } else {
    list_pattern(params, index, tile);
  }
  if (threadIdx.x != 0) return;
  lists.tiles[index] = tile;
  lists.steps[index] = tiling.steps_in(tile.spans[kBothHalves]) +
                       max(tiling.steps_in(tile.spans[kFirstHalf]), tiling.steps_in(tile.spans[kSecondHalf]));
}

/// The most blocks of a side that a tile's rows can lie in, or tiles that a block's rows can.
int64_t most_overlapped(int64_t rows, int64_t side, int64_t group_rows) {
  if (side % rows == 0) return 1;
  return rows % side == 0 ? rows / side : ceil_div(rows - group_rows, side) + 1;
}

}  // namespace

TileLists::TileLists(const Tiling& tiling, WorkspaceLayout& layout)
    : tiles(layout.add<Tile>(tiling.tiles)), steps(layout.add<uint32_t>(tiling.tiles)) {
  const Attention& call = tiling.call;
  longest =
      tiling.transposed ? call.group() * ceil_div(call.queries, tiling.subblock) : ceil_div(call.keys, tiling.subblock);
  if (call.pattern.form == PatternForm::kNone) return;
  const int64_t width = std::min(call.pattern.width, call.key_blocks());
  if (call.pattern.width > std::numeric_limits<int32_t>::max() / std::max<int64_t>(call.query_blocks(), 1) &&
      call.pattern.form == PatternForm::kIndices) {
    fail(BSGEMM_UNSUPPORTED, "options.indices has 2^31 or more entries for a head; expected fewer on a GPU");
  }
  if (call.pattern.form == PatternForm::kIndices && tiling.transposed) {
    transposed = TransposedIndices(call, layout);
    const int64_t tiles_each_row = width * most_overlapped(call.block_k, tiling.tile_rows(), tiling.group_rows);
    entries =
        layout.add<uint32_t>(call.batch * call.kv_heads * longest, std::min<int64_t>(tiles_each_row, tiling.row_tiles));
    return;
  }
  if (call.pattern.form == PatternForm::kIndices) {
    const int64_t blocks = width * most_overlapped(tiling.tile_rows(), call.block_q, tiling.group_rows);
    longest = std::min(longest, blocks * (call.block_k / tiling.subblock));
  }
  entries = layout.add<uint32_t>(tiling.tiles, longest);
}

void launch_tile_lists(const Tiling& tiling, const TileLists& lists, cudaStream_t stream) {
  launch_transpose(tiling.call, lists.transposed, stream);
  const Attention& call = tiling.call;
  const int64_t subblocks = col_heads(tiling) * ceil_div(tiling.transposed ? call.queries : call.keys, tiling.subblock);
  // Every warp repeats the same setup, so many short lists get only one each.
  const bool one_warp = call.pattern.form == PatternForm::kNone || (subblocks <= 512 && tiling.tiles >= 512);
  launch_kernel(build_tile_lists,
                {static_cast<unsigned>(tiling.tiles), one_warp ? 32U : kMostThreads,
                 static_cast<size_t>(round_up(std::min<int64_t>(subblocks, kWindow), 4))},
                stream, Params{tiling, lists, Divisors(tiling)});
}

}  // namespace bsgemm::cuda::attention
