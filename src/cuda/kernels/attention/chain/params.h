// What the fused chain's kernels are launched with, on every architecture.
#pragma once

#include <cstdint>

#include "cuda/runtime/device_pattern.h"
#include "cuda/schedule/dense_cost.h"
#include "cuda/schedule/fast_divmod.h"
#include "cuda/schedule/split_k.h"

namespace bsgemm::cuda {

inline constexpr int kChainRowGroups = 2;
inline constexpr int kChainRows = kChainRowGroups * schedule::kBoxSide;
inline constexpr int kChainWidest = 2 * schedule::kBoxSide;

/// What is constant in one of the kernels.
struct ChainShape {
  int width;      ///< 64 or 128, which covers the output's.
  int step_rows;  ///< Of b and c: 64, or 128 where there is no mask and the inner width is at most 64 too.
  bool masked;    ///< Its steps are short, so as to skip more.

  bool operator==(const ChainShape&) const = default;
};

/// A work item is a rank, a tile of rows, a head, an entry and a part in the workspace, counted in that order from the
/// fastest. A sum is split among ranks or such parts, never both.
struct ChainWork {
  schedule::FastDivmod row_tiles, heads, entries;
  schedule::FastDivmod ranks;  ///< The CTAs of a cluster. If there are several, each has one item.
  uint32_t items;
  int32_t rows, middle, inner_boxes;
  bool bfloat;
  Activation activation;
  Scalar scale, slope;

  schedule::SplitK steps;  ///< Without a mask.
  DeviceLines mask_rows;   ///< With one, whose sides are multiples of 16. Its sums are not split.
  schedule::FastDivmod block_rows;
  int32_t block_cols;
};

}  // namespace bsgemm::cuda
