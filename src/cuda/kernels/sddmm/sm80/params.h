// What the SDDMM kernels for sm_80 are launched with.
#pragma once

#include "cuda/kernels/sddmm/params.h"
#include "cuda/parts/sm80/operands.h"

namespace bsgemm::cuda::sm80 {

/// A stage is at most 32 KB.
struct SddmmParams : SddmmWork {
  Operand x, dy;
  DType dtype;
  int32_t rows;  ///< In each entry.
};

/// `tile_side` is 16 or 32.
void prepare_sddmm_kernel(int tile_side, const Gpu& gpu);
void launch_sddmm_kernel(int tile_side, const SddmmParams& params, const Gpu& gpu, cudaStream_t stream);

}  // namespace bsgemm::cuda::sm80
