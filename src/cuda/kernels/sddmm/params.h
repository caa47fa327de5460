// What the SDDMM kernels of every architecture are launched with. schedule/tables.h explains the terms.
#pragma once

#include <cstdint>

#include "cuda/kernels/sddmm/schedule/tables.h"
#include "cuda/runtime/family.h"
#include "cuda/schedule/fast_divmod.h"
#include "cuda/schedule/split_k.h"

namespace bsgemm::cuda {

struct PartialSums;

using schedule::kSddmmWarps;

/// How whole fragments of dW can be written. Those on the matrix's edge always go an element at a time.
enum class FragmentStore : int32_t { kElements, kHalfRows, kHalfColumns, kFloatRows };

/// Where the tiles' results go.
struct SddmmOutput {
  const schedule::SddmmTile* tiles;
  const int32_t* blocks;
  const int32_t* covered_blocks;  ///< Null, or else `out` has a covered layer's blocks: see staging/covered_blocks.h.
  int32_t cover_shift;            ///< With those, log2 of the side of our own blocks.
  int32_t tile_count;
  int32_t tile_shift, subblock_shift;  ///< log2 of a tile's side, and of a subblock's.

  int32_t rows, cols;                           ///< Of dW.
  schedule::FastDivmod block_rows, block_cols;  ///< Of `out`.
  bool packed;
  FragmentStore store;
  int32_t store_width;  ///< With kHalfRows, the fragments that are written side by side: 1, 2 or 4.
  View out, gate;
  Epilogue epilogue;

  /// Unless a cluster adds them, a split sum's parts go here, as [entry][split][fragment], for a second kernel.
  PartialSums* partials;
  int32_t entries;
  schedule::FastDivmod splits;
};

/// A work item is a group, a split and an entry of the kept batch, counted in that order from the fastest.
struct SddmmWork {
  const schedule::GroupHead* heads;
  const schedule::SddmmChunk* chunks;
  schedule::FastDivmod groups;
  uint32_t items;
  int32_t ctas;       ///< That share their loads: 1 or 2.
  bool cluster_adds;  ///< Whether a sum's two splits are a cluster. Each CTA then has one item.

  int32_t chunk_entries;  ///< For each group.
  int32_t chunk_width, step_rows;
  uint32_t stages, stage_bytes;
  /// Steps run through the rows of one entry, then of the next if the batch is summed.
  schedule::FastDivmod steps_per_entry;
  schedule::SplitK steps;
  bool bfloat;

  SddmmOutput target;
};

/// Once for each device, with that device current.
void prepare_sddmm_reduce();
void launch_sddmm_reduce(const SddmmOutput& target, cudaStream_t stream);

}  // namespace bsgemm::cuda
