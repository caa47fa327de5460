// What the Hopper kernel for grouped products is launched with, and how it divides its shared memory.
#pragma once

#include <cstdint>

#include "cuda/kernels/gemm/grouped/problem.h"
#include "cuda/parts/sm90/dense_params.h"

namespace bsgemm::cuda::sm90 {

/// A CTA's tile, in boxes. Each consumer warpgroup has one box of its rows.
inline constexpr int kGroupedBoxesDown = 2, kGroupedBoxesAcross = 4;
inline constexpr int kGroupedRows = kGroupedBoxesDown * kBoxSide, kGroupedCols = kGroupedBoxesAcross * kBoxSide;
static_assert(kGroupedCols == grouped::FusedGradient::kDotCols);

/// Offsets into shared memory.
struct GroupedSmem {
  static constexpr uint32_t kStages = 4;
  /// The boxes of a, then those of b.
  static constexpr uint32_t kStageBytes = (kGroupedBoxesDown + kGroupedBoxesAcross) * kBoxBytes;
  /// Two boxes for each consumer warpgroup, through which its results leave.
  static constexpr uint32_t kBuffers = kStages * kStageBytes;
  static constexpr uint32_t kBarriers = kBuffers + 2 * kGroupedBoxesDown * kBoxBytes;
  /// One for each consumer warpgroup's loads into its buffers.
  static constexpr uint32_t kBufferBarriers = kBarriers + 16 * kStages;
  /// A ring of the tiles that the producers have started. The oldest in use is the one whose results are leaving.
  static constexpr uint32_t kTiles = kBufferBarriers + 64, kTileBytes = 32, kRingTiles = 2 * kStages;
  static constexpr uint32_t kBytes = kTiles + kRingTiles * kTileBytes;
};

/// What becomes of a tile's sums. All but the last need boxed outputs.
enum class GroupedEnding : uint8_t {
  kRound,     ///< After any scales and bias.
  kGate,      ///< Those, a gated activation, and perhaps the pre-activation.
  kGradient,  ///< A FusedGradient.
  kGeneral,   ///< Any epilogue, from the registers.
};

/// 16-bit rows that move a box at a time. A pre-activation is two such matrices side by side, as the map's two entries.
struct BoxedRows {
  TensorMap map;
  uint16_t* data;
  int64_t row_stride;
  int32_t cols;
};

struct GroupedParams {
  TensorMap a_map, b_map;  ///< A gathered a has none.
  BoxedRows out;           ///< If the product sums its rows, only the map is set, and it may be column-major.
  BoxedRows z, dz;         ///< Null unless the ending has them.
  grouped::GroupedGemm gemm;
  grouped::FusedGradient gradient;
  int32_t ranks;  ///< 2 for pairs of CTAs.
  int32_t out_cols, tiles_across;
};

/// Once for each device, with that device current.
void prepare_grouped_kernels();

void launch_grouped_kernel(GroupedEnding ending, const GroupedParams& params, unsigned ctas, cudaStream_t stream);

}  // namespace bsgemm::cuda::sm90
