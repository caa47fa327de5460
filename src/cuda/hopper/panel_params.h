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
  schedule::Divisor row_tiles_per_entry;
  int32_t rows, features;                ///< Of the output.
  int32_t short_row, short_chunk_bytes;  ///< A short chunk leaves the rest of its slot as it was.
  bool bfloat;

  /// Larger cells come through `weight_map`. A block is this many cells; with dense storage, the matrix is one block.
  schedule::Divisor block_depth, block_width;
  bool dense_weights;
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

  schedule::PanelOrder order;
};

/// Once for each device, with that device current.
void prepare_panel_kernel(int side);

/// `side` is that of the cells: 16, 32 or 64.
void launch_panel_kernel(int side, const PanelParams& params, const DeviceTraits& device, cudaStream_t stream);

}  // namespace bsgemm::cuda::hopper
