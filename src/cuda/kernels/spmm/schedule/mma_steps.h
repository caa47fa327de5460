// Writes the tables of the SpMM kernels for sm_80, and estimates how long they take.
#pragma once

#include <cstdint>
#include <vector>

#include "cuda/kernels/spmm/schedule/mma_tables.h"
#include "cuda/kernels/spmm/schedule/tiling.h"

namespace bsgemm::schedule {

struct MmaSpmmTables {
  MmaSpmmFormat format;
  std::vector<TileHead> heads;  ///< From the heaviest tile's on.
  std::vector<uint32_t> words;  ///< The steps', and then those of an empty one.
  SpmmCost cost;
};

struct MmaSpmmProblem {
  const SubblockGrid& grid;  ///< Its side is the shape's width.
  int32_t depth;             ///< The features that are summed.
  int element_bytes;
};

/// Whether the tables' fields are wide enough for this pattern.
bool fits_mma_spmm_tables(const Pattern& pattern);

/// For kMmaSpmmShapes[shape], with tiles that use `cols` of its columns: a multiple of 64, and of twice its width.
MmaSpmmTables write_mma_spmm_tables(const MmaSpmmProblem& problem, int shape, int cols, const GpuSpec& gpu);

/// For kColumnShapes[shape], from a grid whose side is 64.
MmaSpmmTables write_column_tables(const MmaSpmmProblem& problem, int shape, const GpuSpec& gpu);

/// Completes a cost that has the bytes of its steps' activations and weights.
void add_row_tile_traffic(const MmaSpmmProblem& problem, const GpuSpec& gpu, SpmmCost& cost);

}  // namespace bsgemm::schedule
