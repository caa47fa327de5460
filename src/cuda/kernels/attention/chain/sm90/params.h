// What the fused chain's kernel is launched with.
#pragma once

#include <cstdint>

#include "cuda/kernels/attention/head_map.h"
#include "cuda/parts/sm90/dense_params.h"
#include "cuda/runtime/device_pattern.h"
#include "cuda/runtime/family.h"
#include "cuda/schedule/fast_divmod.h"
#include "cuda/schedule/split_k.h"

namespace bsgemm::cuda::sm90 {

inline constexpr int kChainRowGroups = 2;
inline constexpr int kChainRows = kChainRowGroups * kBoxSide;
inline constexpr int kChainWidest = 2 * kBoxSide;
inline constexpr int kChainBuffers = 2;  ///< For each warp's subtiles.

/// What is constant in one of the kernels.
struct ChainShape {
  int width;      ///< 64 or 128, which covers the output's.
  int step_rows;  ///< Of b and c: 64, or 128 where there is no mask and the inner width is at most 64 too.
  bool masked;    ///< Its steps are short, so as to skip more.

  bool operator==(const ChainShape&) const = default;
};

/// A work item is a rank, a tile of rows, a head, an entry and a part in the workspace, counted in that order from the
/// fastest. A sum is split among ranks or such parts, never both.
struct ChainParams {
  HeadMap a, b, c;     ///< The heads are the batch's innermost dimension.
  DenseOutput target;  ///< Its entries are `part * entries + entry`.
  DenseStages pipeline;
  schedule::FastDivmod row_tiles, heads, entries;
  schedule::FastDivmod ranks;  ///< The CTAs of a cluster. If there are several, each has one item.
  uint32_t items;
  int32_t middle, inner_boxes;
  bool bfloat;
  Activation activation;
  Scalar scale, slope;

  schedule::SplitK steps;  ///< Without a mask.
  DeviceLines mask_rows;   ///< With one, whose sides are multiples of 16. Its sums are not split.
  schedule::FastDivmod block_rows;
  int32_t block_cols;
};

/// Once for each device, with that device current.
void prepare_chain_kernels();

void launch_chain_kernel(const ChainShape& shape, const ChainParams& params, const Gpu& gpu, cudaStream_t stream);

}  // namespace bsgemm::cuda::sm90
