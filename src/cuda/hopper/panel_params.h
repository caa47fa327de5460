// What the panel kernel is launched with. schedule/panel_tables.h explains the terms.
#pragma once

#include <cstdint>

#include "cuda/hopper/tile_map.h"
#include "cuda/kernel.h"
#include "schedule/panel_order.h"
#include "schedule/panel_tables.h"

namespace bsgemm::cuda::hopper {

/// A result, and a column-major chunk, is cut into boxes of 64 rows, the longest line that can be swizzled.
inline constexpr int kHalfRows = schedule::kStripRows / 2;
inline constexpr int kHalfBytes = schedule::kChunkBytes / 2;

struct PartialSums;

/// Where segments leave their sums: for each batch entry and each 16 rows, a fragment for each slot.
struct SegmentPartials {
  PartialSums* first;
  int32_t row_fragments, slots;

  [[nodiscard]] BSGEMM_PORTABLE int64_t index(int64_t entry, int32_t row_fragment, int32_t slot) const {
    return (entry * row_fragments + row_fragment) * slots + slot;
  }
};

/// W is seen here as the product uses it: its rows are summed over, so backward_input has it transposed.
struct PanelParams {
  TileMap input_map, weight_map;
  CUtensorMap short_input_map;                     ///< For the rows from `short_row` on, which do not fill a tile.
  TileMap out_map, addend_map, preactivation_map;  ///< Only with `boxed_output`.

  const schedule::PanelHead* heads;
  const schedule::PanelStep* steps;
  const uint32_t* words;
  int32_t row_groups, strips, ranks, row_ranks;
  uint32_t ring_bytes;
  bool results_in_ring;  ///< Whether each tile ends with a step for its results. Otherwise their room follows the ring.
  schedule::Divisor row_tiles_per_entry;
  int32_t rows, features;                ///< Of the output.
  int32_t short_row, short_chunk_bytes;  ///< A short chunk leaves the rest of its slot as it was.
  bool bfloat;

  /// Larger cells come through `weight_map`. A block is this many cells; with dense storage, the matrix is one block.
  schedule::Divisor block_depth, block_width;
  bool dense_weights;
  bool joins_lines;  ///< Whether each two lines of a 32-cell come as one, which halves the requests to L2.
  /// 16-cells come straight from contiguous packed weights, whose lines are this long.
  const uint16_t* weights;
  int64_t weight_batch_stride;
  int32_t weight_pitch;

  /// Whether the results leave through shared memory and the copy engine, in boxes `box_width` features wide, or else
  /// straight from the registers an element at a time.
  bool boxed_output;
  bool only_rounds;  ///< Whether the output is boxed, and the epilogue does nothing.
  int32_t box_width;
  View out;
  Epilogue epilogue;
  SegmentPartials partials;  ///< If there are any, the panels are segments, and have no output or epilogue.

  schedule::PanelOrder order;
};

struct SegmentSums {
  SegmentPartials partials;
  /// The parts of the output's i-th slice are the slots from first_slots[i] to the next one's.
  const int32_t* first_slots;
  int32_t most_parts;
  int32_t entries, rows, features;
  bool only_rounds;  ///< Whether the epilogue does nothing.
  View out;
  Epilogue epilogue;
};

/// Once for each device, with that device current.
void prepare_panel_kernel(int side);
void prepare_add_segments();

/// `side` is that of the cells: 16, 32 or 64.
void launch_panel_kernel(int side, const PanelParams& params, const DeviceTraits& device, cudaStream_t stream);
void launch_add_segments(const SegmentSums& sums, const DeviceTraits& device, cudaStream_t stream);

}  // namespace bsgemm::cuda::hopper
