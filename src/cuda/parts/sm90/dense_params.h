// The dense kernels' output and shared memory: a ring of stages made of square boxes, then each warp's output buffers.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cuda/runtime/tensor_map.h"
#include "cuda/runtime/views.h"
#include "cuda/schedule/dense_cost.h"

namespace bsgemm::cuda::sm90 {

using schedule::kBoxSide;

inline constexpr int kBoxPitch = 2 * kBoxSide;
inline constexpr int kBoxBytes = kBoxSide * kBoxPitch;
inline constexpr int kDenseBarriersAt = 224 * 1024;
inline constexpr int kDenseSharedBytes = kDenseBarriersAt + 512;

/// A warp writes its results a *subtile* at a time.
inline constexpr int kSubtileRows = 16, kSubtileCols = 64;
inline constexpr int kSubtileBytes = 2 * kSubtileRows * kSubtileCols;

struct SubtileMap {
  TensorMap map;  ///< Only if `boxed`.
  bool boxed;     ///< Whether subtiles leave through shared memory and TMA, or straight from the registers.

  SubtileMap(const View& view, const MatrixExtent& extent)
      : map{}, boxed(view.data != nullptr && can_store_boxes(view, extent, false)) {
    if (boxed) map = make_tensor_map(view, extent, {kSubtileRows, kSubtileCols});
  }
};

/// The views have at most one batch dimension, and their blocks may serve as another. The bias may lie either way.
struct DenseOutput {
  SubtileMap out_boxes, preactivation_boxes;
  int32_t rows, cols;
  int32_t buffers;  ///< The subtiles of shared memory that each warp has: 2 or 4.
  /// Whether the addend waits in the buffers that the output then leaves from. They must hold a whole tile.
  bool boxed_addend;
  bool only_rounds;  ///< Whether the output is boxed, and the epilogue does nothing.
  View out;
  Epilogue epilogue;

  DenseOutput(const View& output, const Epilogue& output_epilogue, const MatrixExtent& extent, int buffer_count)
      : out_boxes(output, extent),
        preactivation_boxes(output_epilogue.preactivation, extent),
        rows(static_cast<int32_t>(extent.rows)),
        cols(static_cast<int32_t>(extent.cols)),
        buffers(buffer_count),
        boxed_addend(out_boxes.boxed && !preactivation_boxes.boxed && output_epilogue.addend.dtype == output.dtype &&
                     can_store_boxes(output_epilogue.addend, extent, false)),
        only_rounds(out_boxes.boxed && is_identity(output_epilogue)),
        out(output),
        epilogue(output_epilogue) {}
};

struct DenseStages {
  uint32_t stage_bytes, stages;

  DenseStages(int boxes_in_stage, int warpgroups, int buffers)
      : stage_bytes(boxes_in_stage * kBoxBytes),
        stages(std::min(16U, (kDenseBarriersAt - 4 * warpgroups * buffers * kSubtileBytes) / stage_bytes)) {}

  [[nodiscard]] BSGEMM_PORTABLE uint32_t buffers_at() const { return stages * stage_bytes; }
};

}  // namespace bsgemm::cuda::sm90
