// A tile of the dense main loop for sm_80, which the dense kernels and the SpMM kernel for large blocks share.
#pragma once

#include "cuda/schedule/sm80_stages.h"

namespace bsgemm::schedule {

struct GemmShape {
  int rows, cols, depth_bytes;  ///< Of a tile, and of a step.
  int warp_rows, warp_cols;
  int ctas;  ///< On a multiprocessor.

  [[nodiscard]] constexpr int threads() const { return 32 * (rows / warp_rows) * (cols / warp_cols); }
  [[nodiscard]] constexpr int stage_bytes() const { return (rows + cols) * depth_bytes; }
  [[nodiscard]] int stages(const GpuSpec& gpu) const { return sm80_stages(gpu, stage_bytes(), ctas); }
};

}  // namespace bsgemm::schedule
