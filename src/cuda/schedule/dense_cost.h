// Estimates how long dense products and chains take in tiles of a given shape, and into how many parts to cut their
// sums.
#pragma once

#include <cstdint>

#include "cuda/schedule/gpu.h"

namespace bsgemm::schedule {

/// The side of the square boxes in which dense operands are loaded: a warpgroup's rows, and the depth of a step.
inline constexpr int kBoxSide = 64;

struct DenseShape {
  int row_groups = 1;    ///< Of 64 rows, in a CTA.
  int cols = 64;         ///< 64, 128 or 256.
  int ranks = 1;         ///< CTAs, one above the other, that share their loads of the right operand: 1 or 2.
  double mma_share = 0;  ///< Of mma.sync's rate, that the main loop reaches. 0 for wgmma.

  [[nodiscard]] int rows() const { return ranks * row_groups * kBoxSide; }
};

/// A batch of outputs, each summed in `steps` steps.
struct DenseWork {
  int64_t entries, rows, cols, steps;
  double operand_bytes;
};

struct DenseSplit {
  int parts;
  double clocks;
};

[[nodiscard]] int64_t count_tiles(const DenseWork& work, const DenseShape& shape);

[[nodiscard]] double gemm_clocks(const DenseWork& work, const DenseShape& shape, int parts, const GpuSpec& gpu);

/// The parts take less memory than the operands.
[[nodiscard]] DenseSplit best_gemm_split(const DenseWork& work, const DenseShape& shape, const GpuSpec& gpu);

/// One of these is 1.
struct ChainSplit {
  int parts = 1;  ///< In the workspace, where they take less memory than the operands.
  int ranks = 1;  ///< In the shared memory of a cluster: 1, 2, 3, 4 or 8.
};

/// For a chain, whose tiles span the output's columns and whose steps each take `step_clocks`.
[[nodiscard]] ChainSplit best_chain_split(const DenseWork& work, const DenseShape& shape, double step_clocks,
                                          bool has_clusters, const GpuSpec& gpu);

}  // namespace bsgemm::schedule
