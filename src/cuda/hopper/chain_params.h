// What the fused chain's kernel is launched with.
#pragma once

#include <cstdint>

#include "cuda/device_pattern.h"
#include "cuda/hopper/dense_ring.h"
#include "cuda/kernel.h"
#include "schedule/divisor.h"
#include "schedule/step_split.h"

namespace bsgemm::cuda::hopper {

inline constexpr int kChainRowGroups = 2;
inline constexpr int kChainRows = kChainRowGroups * kBoxSide;
inline constexpr int kChainWidest = 2 * kBoxSide;
inline constexpr int kChainBuffers = 2;  ///< For each warp's pieces.

/// What is constant in one of the kernels.
struct ChainShape {
  int width;      ///< 64 or 128, which covers the output's.
  int step_rows;  ///< Of b and c: 64, or 128 where there is no mask and the inner width is at most 64 too.
  bool masked;    ///< Its steps are short, so as to skip more.

  bool operator==(const ChainShape&) const = default;
};

/// The batch's innermost dimension, its *heads*, is the map's blocks. The one outside that is its entries.
struct ChainOperand {
  TileMap map;
  bool has_heads;  ///< Otherwise it is broadcast along them.
};

/// A work item is a rank, a tile of rows, a head, an entry and a part in the workspace, counted in that order from the
/// fastest. A sum is split among ranks or such parts, never both.
struct ChainParams {
  ChainOperand a, b, c;
  PieceTarget target;  ///< Its entries are `part * entries + entry`.
  DenseRing ring;
  schedule::Divisor row_tiles, heads, entries;
  schedule::Divisor ranks;  ///< The CTAs of a cluster. If there are several, each has one item.
  uint32_t items;
  int32_t middle, inner_boxes;
  bool bfloat;
  Activation activation;
  Scalar scale, slope;

  schedule::StepSplit steps;  ///< Without a mask.
  DeviceLines mask_rows;      ///< With one, whose sides are multiples of 16. Its sums are not split.
  schedule::Divisor block_rows;
  int32_t block_cols;
};

/// Once for each device, with that device current.
void prepare_chain_kernels();

void launch_chain_kernel(const ChainShape& shape, const ChainParams& params, const DeviceTraits& device,
                         cudaStream_t stream);

}  // namespace bsgemm::cuda::hopper
