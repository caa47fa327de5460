// What the region kernels are launched with. schedule/region_tables.h explains the terms.
#pragma once

#include <cstdint>

#include "cuda/hopper/tile_map.h"
#include "cuda/kernel.h"
#include "schedule/divisor.h"
#include "schedule/region_tables.h"
#include "schedule/step_split.h"

namespace bsgemm::cuda::hopper {

struct PartialSums;

/// How whole fragments of dW can be written. Those on the matrix's edge always go an element at a time.
enum class FragmentStore : int32_t { kElements, kHalfRows, kHalfColumns, kFloatRows };

/// Where the slots' results go.
struct GradientTarget {
  const schedule::RegionSlot* slots;
  const int32_t* blocks;
  int32_t slot_count;
  int32_t slot_shift, piece_shift;  ///< log2 of a slot's side, and of a piece's.

  int32_t rows, cols;  ///< Of dW.
  schedule::Divisor block_rows, block_cols;
  bool packed;
  FragmentStore store;
  int32_t store_width;  ///< With kHalfRows, the fragments that are written side by side: 1, 2 or 4.
  View out, gate;
  Epilogue epilogue;

  /// With more than one split, the parts' sums go here, as [entry][split][fragment][256], and a second kernel adds
  /// them.
  PartialSums* partials;
  int32_t entries;
  schedule::Divisor splits;
};

/// A work item is a region, a split and an entry of the kept batch, counted in that order from the fastest.
struct RegionParams {
  TileMap x_map, dy_map;
  const schedule::RegionHead* heads;
  const schedule::RegionChunk* chunks;
  schedule::Divisor regions;
  uint32_t items;
  int32_t ctas;  ///< In a cluster: 1 or 2.

  int32_t chunk_entries;  ///< For each region.
  int32_t chunk_width, step_rows;
  uint32_t stages, stage_bytes;
  /// Steps run through the rows of one entry, then of the next if the batch is summed.
  schedule::Divisor steps_per_entry;
  schedule::StepSplit steps;
  bool bfloat;

  GradientTarget target;
};

/// Once for each device, with that device current.
void prepare_region_kernel(int slot_side);

/// `slot_side` is 16, 32 or 64. Also adds up the splits, if there are several.
void launch_region_kernel(int slot_side, const RegionParams& params, const DeviceTraits& device, cudaStream_t stream);

/// The same two for the kernel that adds up the splits; the region kernels' call them.
void prepare_add_splits();
void launch_add_splits(const GradientTarget& target, const DeviceTraits& device, cudaStream_t stream);

}  // namespace bsgemm::cuda::hopper
