// What the fused chain for sm_80 is launched with.
#pragma once

#include "cuda/kernels/attention/chain/params.h"
#include "cuda/kernels/attention/sm80/token_rows.h"

namespace bsgemm::cuda::sm80 {

struct ChainParams : ChainWork {
  TokenRows a, b, c;
  TileOutput output;
  uint32_t stages;
  bool masked;
};

/// A stage has 64 rows of b, then of c, and then the step.
constexpr int chain_stage_bytes(int width) { return 2 * 2 * schedule::kBoxSide * width + 128; }

/// `width` is 64 or 128.
void launch_chain_kernel(int width, const ChainParams& params, const Gpu& gpu, cudaStream_t stream);

}  // namespace bsgemm::cuda::sm80
