// What the SpMM kernels for sm_80 do at a tile's start and at its end.
#pragma once

#include <cstdint>

#include "cuda/kernels/spmm/sm80/params.h"
#include "cuda/parts/sm80/warp_epilogue.cuh"
#include "cuda/parts/split_k.cuh"

namespace bsgemm::cuda::sm80 {

/// Where a tile lies in the batch.
struct RowTile {
  int32_t entry, row;

  __device__ RowTile(const SpmmParams& params, int32_t row_tile, int rows)
      : entry(static_cast<int32_t>(params.row_tiles_per_entry.divide(row_tile))),
        row(static_cast<int32_t>(params.row_tiles_per_entry.remainder(row_tile)) * rows) {}
};

/// The tile that a CTA loads in a round. After its last there are no steps.
struct OpenedTile {
  int32_t row_tile, steps;
  const uint32_t* words;

  /// Lanes also look at the next two tiles, so that no tile starts by waiting for its head and then for its first
  /// `words_ahead`.
  __device__ __forceinline__ OpenedTile(const SpmmParams& params, uint32_t round, int step_words, int words_ahead) {
    const auto words_of = [&](int32_t step) { return params.words + int64_t{step} * step_words; };
    const int ahead = lane_index() < 4 ? 2 * (lane_index() % 2) : 1;
    const schedule::WorkTile tile = params.scheduler.tile(blockIdx.x, round + ahead);
    const schedule::TileHead* head = params.heads + max(tile.col_tile, 0);
    if (ahead == 2) prefetch_to_l1(head);
    const int32_t first_step = ahead == 2 ? 0 : __ldg(&head->first_step);
    if (ahead == 1) prefetch_to_l1(words_of(first_step) + min(8 * (lane_index() - 4), words_ahead));

    row_tile = warp_uniform(tile.row_tile);
    steps = warp_uniform(ahead == 2 || tile.col_tile < 0 ? 0 : __ldg(&head->steps));
    words = words_of(warp_uniform(first_step));
  }
};

/// Writes a warp's sums, which start at a `row` and a `slice` of its tile, to the output or to a split's partials.
template <int kDown, int kAcross, bool kShortOfRegisters>
__device__ __forceinline__ void finish_warp_tile(const SpmmParams& params, const schedule::WorkTile& tile,
                                                 int tile_rows, int row, int slice, const float* sums) {
  const RowTile rows(params, tile.row_tile, tile_rows);
  const WarpTarget target{rows.entry, rows.row + row,
                          __ldg(params.heads[tile.col_tile].features + slice + current_lane() % kAcross)};
  const SplitPartials& partials = params.partials;
  if (partials.first == nullptr) {
    write_warp_tile<kDown, kAcross, kShortOfRegisters>(params.output, target, sums);
    return;
  }
  const int32_t first = target.row / kFragmentSide;
#pragma unroll
  for (int across = 0; across < kAcross; across++) {
    const int32_t col = shuffle(target.cols, across);  // In the row of partials.
#pragma unroll
    for (int down = 0; down < kDown; down++) {
      if (col >= 0 && first + down < partials.row_fragments) {
        partials.first[partials.index(target.entry, first + down, col / kFragmentSide)].store(
            sums + 8 * (down * kAcross + across));
      }
    }
  }
}

}  // namespace bsgemm::cuda::sm80
