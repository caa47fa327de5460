// The producer warps of the grouped kernel. Each loads one box of b by TMA, and its share of a: a box by TMA, or a
// quarter of the rows by cp.async if they are gathered. The last step of a sum over rows goes wholly by cp.async, which
// can stop at the group's end.
#pragma once

#include <cstdint>

#include "cuda/kernels/gemm/grouped/gather.cuh"
#include "cuda/kernels/gemm/grouped/sm90/tile_ring.cuh"
#include "cuda/parts/sm90/warp_roles.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/ptx/sm90/tma.cuh"

namespace bsgemm::cuda::sm90 {

static_assert(kProducerWarps == kGroupedBoxesAcross);

/// Deals a group's tiles to pairs of CTAs. A pair takes two tiles of one column, and shares b. Where a group has an odd
/// row of tiles, a pair takes two of that row instead, so no group is padded to more than one tile's rows.
struct PairTiles {
  int32_t down, across;

  [[nodiscard]] __device__ uint32_t items() const { return down * (across / 2) + across % 2 * ceil_div(down, 2); }

  /// The second CTA of the very last pair may get a tile that lies below the group.
  __device__ TilePosition position(uint32_t item, int rank, bool& shares_b) const {
    const auto in_last_column = static_cast<int32_t>(item) - down * (across / 2);
    shares_b = true;
    if (in_last_column >= 0) return {2 * in_last_column + rank, across - 1};
    // Two columns of tiles have an item for each row of them.
    const auto [row, columns] = banded_tile(item, down, across / 2);
    if ((row | 1) < down) return {(row & ~1) + rank, 2 * columns + row % 2};
    shares_b = false;
    return {row, 2 * columns + rank};
  }
};

template <bool kSumsRows>
class GroupedProducer {
 public:
  __device__ GroupedProducer(const GroupedParams& params, const Pipeline& pipeline, int warp)
      : params_(params), gemm_(params.gemm), pipeline_(pipeline), warp_(warp) {}

  __device__ __forceinline__ void run() {
    const int shift = params_.ranks - 1;
    wait_for_prior_grid();
    grouped::GroupCursor<uint32_t> cursor;
    Work work{};
    // Each tile is found one ahead, so that its first indices can be loaded beside the tile before.
#pragma unroll 1
    for (uint32_t index = blockIdx.x >> shift;; index += gridDim.x >> shift) {
      const Work next = find(cursor, index);
      if (work.exists()) {
        load_tile(work.tile, work.shares_b, next.tile);
      } else {
        load_index(own_row(next.tile, 0));
      }
      if (!next.exists()) break;
      work = next;
    }
    pipeline_.producer_acquire();
    announce({});
    pipeline_.full().arrive_for_warp();
    if (shift == 1) pipeline_.producer_tail();
  }

 private:
  /// Of a's rows in a stage, and the 16-byte vectors in each.
  static constexpr int kWarpLines = (kSumsRows ? kBoxSide : kGroupedRows) / kProducerWarps;
  static constexpr int kLineVectors = (kSumsRows ? kGroupedRows : kBoxSide) / 8;

  /// A warp's lanes hold the indices of so many steps at a time. Unless rows are summed, all steps have the same.
  static constexpr int kIndexedSteps = 32 / kWarpLines;

  struct Work {
    grouped::GroupedTile tile{.group = -1};
    bool shares_b = false;

    [[nodiscard]] __device__ bool exists() const { return tile.group >= 0; }
  };

  __device__ __forceinline__ Work find(grouped::GroupCursor<uint32_t>& cursor, uint32_t index) const {
    const bool pairs = params_.ranks > 1;
    const auto tiles_of = [&](int32_t rows) {
      return PairTiles{ceil_div(kSumsRows ? gemm_.a.cols : rows, kGroupedRows), params_.tiles_across};
    };
    const auto items_of = [&](int32_t rows) {
      const PairTiles tiles = tiles_of(rows);
      return pairs ? tiles.items() : static_cast<uint32_t>(tiles.down * tiles.across);
    };
    Work work;
    grouped::GroupItem<uint32_t> item{};
    if (!cursor.find(gemm_, index, items_of, item)) return work;
    const PairTiles tiles = tiles_of(item.rows);
    const TilePosition position =
        pairs ? tiles.position(item.index, rank(), work.shares_b) : banded_tile(item.index, tiles.down, tiles.across);
    work.tile = grouped::tile_at<kGroupedRows>(gemm_, kSumsRows, item, position, gemm_.out_cols_of(kGroupedCols));
    return work;
  }

  [[nodiscard]] __device__ static int rank() { return static_cast<int>(blockIdx.x % 2); }

  __device__ void announce(const grouped::GroupedTile& tile) {
    if (warp_ == 0 && lane_index() == 0) slot_.in(pipeline_.memory) = tile;
    slot_.advance();
  }

  __device__ __forceinline__ void load_tile(const grouped::GroupedTile& tile, bool shares_b,
                                            const grouped::GroupedTile& next) {
    const bool gathers = gemm_.a.gather.data != nullptr;
    const grouped::TileColumn column = grouped::TileColumn::at<kBoxSide>(gemm_, tile.col, warp_ * kBoxSide);
    // A box that is wholly outside is not loaded. Whatever lies in its place goes into sums that are never written.
    const bool has_b = column.in_out < params_.out_cols;
    const bool has_a = !gathers && warp_ * kBoxSide < tile.rows;
    const bool loads_b = has_b && (!shares_b || warp_ % 2 == rank()) && lane_index() == 0;
    const int box_bytes = (int{has_a} + int{has_b}) * kBoxBytes;
    const auto b_col = static_cast<int32_t>(column.in_b);
    int32_t sources = take_sources(tile, 0, next);
    pipeline_.producer_acquire();
    // The sum of an empty group is one step of zeros.
    announce({tile.group, tile.row, tile.col, tile.rows, 0, max(tile.terms, 1)});
#pragma unroll 1
    for (int32_t term = 0;;) {
      const Mbarrier full = pipeline_.full();
      const bool is_ragged = kSumsRows && tile.terms - term < kBoxSide;
      if (!is_ragged && loads_b) load_b(tile, term, b_col, shares_b);
      if (!is_ragged && has_a && lane_index() == 0) load_a(tile, term);
      __syncwarp();
      if (gathers || is_ragged) copy_step(tile, term, b_col, is_ragged, sources);
      if (lane_index() == 0) full.arrive_and_expect_tx(is_ragged ? 0 : box_bytes);
      pipeline_.advance();
      term += kBoxSide;
      if (term >= tile.terms) return;
      if (kSumsRows && term % (kIndexedSteps * kBoxSide) == 0) sources = take_sources(tile, term, next);
      pipeline_.producer_acquire();
    }
  }

  __device__ __forceinline__ void load_a(const grouped::GroupedTile& tile, int32_t term) const {
    const int32_t side = tile.row + warp_ * kBoxSide;
    const BoxCorner corner = kSumsRows ? BoxCorner{tile.first_term + term, side, 0, 0} : BoxCorner{side, term, 0, 0};
    tma_load(pipeline_.data() + warp_ * kBoxBytes, params_.a_map.descriptor, {false, false, corner}, pipeline_.full());
  }

  __device__ __forceinline__ void load_b(const grouped::GroupedTile& tile, int32_t term, int32_t col,
                                         bool to_pair) const {
    const BoxCorner corner{tile.first_term + term, col, 0, tile.group};
    const uint32_t to = pipeline_.data() + (kGroupedBoxesDown + warp_) * kBoxBytes;
    if (to_pair) {
      tma_load_multicast(to, params_.b_map.descriptor, {params_.b_map, corner}, pipeline_.full());
    } else {
      tma_load(to, params_.b_map, corner, pipeline_.full());
    }
  }

  /// The rows of a for the lanes' lines, in the steps from `term`. It starts to load the indices that follow: a load
  /// returns only after the warp's earlier copies, so one that is needed soon would leave just one step in flight.
  __device__ __forceinline__ int32_t take_sources(const grouped::GroupedTile& tile, int32_t term,
                                                  const grouped::GroupedTile& next) {
    if (gemm_.a.gather.data == nullptr) return own_row(tile, term);
    const int32_t sources = index_.source(gemm_.a.rows), later = term + kIndexedSteps * kBoxSide;
    load_index(kSumsRows && later < tile.terms ? own_row(tile, later) : own_row(next, 0));
    return sources;
  }

  __device__ __forceinline__ void load_index(int32_t row) {
    index_.load(gemm_.a.gather, row, row >= 0 && gemm_.a.gather.data != nullptr);
  }

  /// What goes by cp.async.
  __device__ __forceinline__ void copy_step(const grouped::GroupedTile& tile, int32_t term, int32_t b_col,
                                            bool is_ragged, int32_t sources) const {
    gather_rows(sources, static_cast<uint32_t>(term) / kBoxSide % kIndexedSteps * kWarpLines,
                kSumsRows ? tile.row : term);
    if (is_ragged) copy_b(tile, term, b_col);
    pipeline_.full().track_cp_async();
    __syncwarp();
  }

  /// The warp's box of b in a ragged step, as far as its slices are multiplied.
  __device__ __forceinline__ void copy_b(const grouped::GroupedTile& tile, int32_t term, int32_t first_col) const {
    const int vector = lane_index() % 8, lines = tile.terms - term;
    const int32_t col = first_col + 8 * vector;
    const std::byte* column = static_cast<const std::byte*>(gemm_.b.view.data) + 2 * int64_t{col};
    const uint32_t box = pipeline_.data() + (kGroupedBoxesDown + warp_) * kBoxBytes;
#pragma unroll 1
    for (int slice = 0; slice < max(lines, 1); slice += kFragmentSide) {
#pragma unroll
      for (int i = 0; i < kFragmentSide; i += 4) {
        const int line = slice + i + lane_index() / 8;
        grouped::copy_from_row(box + swizzled(line * kBoxPitch + vector * 16, kBoxPitch), column,
                               static_cast<int32_t>(2 * gemm_.b.view.row_stride),
                               line < lines ? tile.first_term + term + line : -1, col < gemm_.b.cols);
      }
    }
  }

  /// Of the product's rows, the one that is this lane's line of a in the steps from `term`, or -1.
  [[nodiscard]] __device__ int32_t own_row(const grouped::GroupedTile& tile, int32_t term) const {
    const int line = term + lane_index() / kWarpLines * kBoxSide + warp_ * kWarpLines + lane_index() % kWarpLines;
    if constexpr (kSumsRows) return line < tile.terms ? tile.first_term + line : -1;
    return line < tile.rows ? tile.row + line : -1;
  }

  /// Lays out the warp's lines as TMA would, from a's column `first_col` on. Their `sources` start at `first_lane`.
  __device__ __forceinline__ void gather_rows(int32_t sources, uint32_t first_lane, int32_t first_col) const {
    constexpr int kLinesAtOnce = 32 / kLineVectors;
    const uint32_t vector = threadIdx.x % kLineVectors, first_line = threadIdx.x % 32 / kLineVectors;
    const uint32_t col = first_col + 8 * vector, cols = gemm_.a.cols;
    const std::byte* column = static_cast<const std::byte*>(gemm_.a.view.data) + 2 * col;
    const auto pitch = static_cast<int32_t>(2 * gemm_.a.view.row_stride);
    const uint32_t to = pipeline_.data() + vector / 8 * kBoxBytes +
                        swizzled((warp_ * kWarpLines + first_line) * kBoxPitch + vector % 8 * 16, kBoxPitch);
#pragma unroll
    for (int line = 0; line < kWarpLines; line += kLinesAtOnce) {
      grouped::copy_from_row((to ^ line % 8 * 16) + line * kBoxPitch, column, pitch,
                             shuffle(sources, static_cast<int>(first_lane + first_line) + line), col < cols);
    }
  }

  const GroupedParams& params_;
  const grouped::GroupedGemm& gemm_;
  Pipeline pipeline_;
  int warp_;
  TileSlot slot_;
  grouped::GatherIndex index_;
};

}  // namespace bsgemm::cuda::sm90
