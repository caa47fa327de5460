// Cuts the SpMM kernel's long sums into splits, for products with too few tiles to fill the GPU.
//
// A split is a CTA tile of its own, with some of the steps of the one that it was cut from. Its results are fp32
// *partials*, each as wide as a slice, and a second kernel adds up the partials of each slice of the output.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "cuda/kernels/spmm/schedule/tiling.h"

namespace bsgemm::schedule {

struct SplitTiles {
  std::vector<TileHead> heads;          ///< Their features are columns of the row of partials.
  std::vector<int32_t> first_partials;  ///< For each slice of the output, and one past the last.
  int32_t most_parts = 1;
  SpmmCost cost;
};

/// At most `wanted` column tiles of splits, as even as they can be. Nothing if no CTA tile is worth cutting.
std::optional<SplitTiles> cut_into_splits(std::span<const TileHead> heads, const SpmmCost& cost, int64_t features,
                                          int32_t wanted, const GpuSpec& gpu);

}  // namespace bsgemm::schedule
