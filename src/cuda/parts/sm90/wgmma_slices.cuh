// A product that is several slices of 16 deep, as attention and the chain each take two of in a step.
#pragma once

#include <cstdint>

#include "cuda/ptx/sm90/wgmma.cuh"

namespace bsgemm::cuda::sm90 {

/// An operand in boxes of four slices, which start `box_stride` bytes apart.
template <bool kKMajor>
struct SmemSlices {
  SmemDescriptor<kKMajor> first;
  uint32_t box_stride;

  __device__ SmemDescriptor<kKMajor> operator[](int slice) const {
    return first.moved(slice / 4 * box_stride + slice % 4 * SmemDescriptor<kKMajor>::kSliceBytes);
  }
};

/// `left` is SmemSlices, or an array of fragments. Unless it `adds`, the product overwrites the accumulators.
template <int kWidth, int kSlices, typename Half, typename Left, bool kKMajor>
__device__ __forceinline__ void wgmma_slices(float* acc, const Left& left, const SmemSlices<kKMajor>& right,
                                             bool adds) {
#pragma unroll
  for (int slice = 0; slice < kSlices; slice++) wgmma<kWidth, Half>(acc, left[slice], right[slice], adds || slice > 0);
}

}  // namespace bsgemm::cuda::sm90
