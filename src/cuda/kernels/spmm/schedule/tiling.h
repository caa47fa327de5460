// Groups strips into CTA tiles and column tiles, and estimates how long each arrangement takes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cuda/kernels/spmm/schedule/strips.h"
#include "cuda/kernels/spmm/schedule/tile_scheduler.h"
#include "cuda/schedule/gpu.h"
#include "cuda/schedule/grouping.h"

namespace bsgemm::schedule {

struct SpmmShape {
  int row_groups = 1;  ///< Of 128 rows.
  int strips = 1;      ///< In a CTA; row_groups * strips is at most kSpmmWarpgroups.
  int ranks = 1;       ///< CTAs that share their activations: 1 or 2.
  int row_ranks = 1;   ///< CTAs that share their weights: 1, or 2 if `ranks` is 1 and the subblocks are larger than 16.

  [[nodiscard]] int result_bytes() const { return row_groups * strips * kResultBytes; }
  [[nodiscard]] int ring_bytes(ResultRoom room) const {
    return kSpmmRingBytes - (room == ResultRoom::kAfterRing ? result_bytes() : 0);
  }
  /// Steps are merged up to this. Longer ones keep less of the ring in flight, and shorter ones cost more instructions.
  [[nodiscard]] int step_bytes(int chunks) const {
    if (row_ranks > 1) return 44 * 1024;
    return (chunks <= 2 ? 52 : 48) * 1024;
  }
  [[nodiscard]] int ctas() const { return ranks * row_ranks; }
  [[nodiscard]] int cta_rows() const { return row_groups * kStripRows; }
  [[nodiscard]] int rows() const { return row_ranks * cta_rows(); }
  [[nodiscard]] int cols() const { return strips * ranks * kStripWidth; }
};

/// Enough about an arrangement to estimate its time for any number of rows, in clocks.
struct SpmmCost {
  SpmmShape shape;
  ResultRoom result_room = ResultRoom::kAfterRing;
  std::vector<double> col_tile_clocks;  ///< For one tile of each column tile if L2 kept up, the heaviest first.
  double row_tile_clocks = 0;           ///< Their sum.
  double row_tile_bytes = 0;            ///< Passing through L2 for all column tiles, for one tile's rows.
  double row_tile_memory_bytes = 0;     ///< Of the activations and the output, likewise.
  double weight_bytes = 0;
  double slowdown = 1;

  [[nodiscard]] int32_t col_tiles() const { return static_cast<int32_t>(col_tile_clocks.size()); }
  [[nodiscard]] double clocks(int64_t row_tiles, const GpuSpec& gpu) const;
};

struct ColTiles {
  Groups strips;  ///< Of each CTA tile, from the heaviest column tile's on. A pair's second may be empty.
  SpmmCost cost;
};

/// One arrangement for each shape.
std::vector<ColTiles> form_col_tiles(const Strips& strips, int side, std::span<const SpmmShape> shapes,
                                     const GpuSpec& gpu);

struct RowLengths {
  int64_t input, output;
};

TileScheduler schedule_tiles(const SpmmCost& cost, int32_t row_tiles, RowLengths lengths, const GpuSpec& gpu);

}  // namespace bsgemm::schedule
