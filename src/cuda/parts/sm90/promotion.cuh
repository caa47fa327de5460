// Long sums in fp8. The tensor cores keep only some 14 bits of a sum and round toward zero, so 16,384 positive terms
// would come out far short. They sum 128 terms at most, and the result is *promoted*: added in fp32.
#pragma once

#include "cuda/ptx/sm90/wgmma.cuh"

namespace bsgemm::cuda::sm90 {

/// The wgmmas, of 32 terms each, from one promotion to the next.
inline constexpr int kPromotedSlices = 4;

/// After wgmma_wait().
template <int kCount>
__device__ __forceinline__ void promote(float (&partial)[kCount], float* sums) {
  fence_accumulators(partial);
#pragma unroll
  for (int i = 0; i < kCount; i++) sums[i] += partial[i];
}

}  // namespace bsgemm::cuda::sm90
