// Adds a column's partial sums and writes its outputs, four neighbours in a row at a time.
#pragma once

#include <cstdint>

#include "cuda/kernels/spmm/decode/params.h"
#include "cuda/parts/element_writer.cuh"
#include "cuda/parts/fragment.cuh"

namespace bsgemm::cuda::decode {

/// In a fixed order, so that the bits repeat. `stride` is in floats.
__device__ __forceinline__ float4 add_quads(const float* first, int count, int64_t stride) {
  float4 sum{};
#pragma unroll 4
  for (int i = 0; i < count; i++) {
    const float4 quad = *reinterpret_cast<const float4*>(first + i * stride);
    sum = {sum.x + quad.x, sum.y + quad.y, sum.z + quad.z, sum.w + quad.w};
  }
  return sum;
}

/// Where a partial's row starts in the workspace.
__device__ __forceinline__ float* partial_row(const Params& params, int side, int entry, int partial, int row) {
  return params.partial_sums + ((int64_t{entry} * params.partials + partial) * params.rows + row) * side;
}

__device__ __forceinline__ void write_with_epilogue(const Params& params, int entry, int row, int feature,
                                                    float4 quad) {
  const ElementWriter<float> writer(params.out, params.epilogue, params.batch, entry, {0, row, feature});
  const int count = params.features - feature;
  const float sums[kQuad] = {quad.x, quad.y, quad.z, quad.w};
  float addends[kQuad];
#pragma unroll
  for (int i = 0; i < kQuad; i++) addends[i] = i < count ? writer.read_addend(0, i) : 0;
#pragma unroll
  for (int i = 0; i < kQuad; i++) {
    if (i < count) writer.write(0, i, sums[i], addends[i]);
  }
}

template <typename Half>
__device__ __forceinline__ uint2 round_quad(float4 quad) {
  return {round_pair<Half>(quad.x, quad.y), round_pair<Half>(quad.z, quad.w)};
}

__device__ __forceinline__ void write_quad(const Params& params, int entry, int row, int feature, float4 quad) {
  if (feature >= params.features) return;
  if (!params.plain_output) {
    write_with_epilogue(params, entry, row, feature, quad);
    return;
  }
  const View& out = params.out;
  uint16_t* to = static_cast<uint16_t*>(out.data) + entry * out.batch_strides[0] + row * out.row_stride + feature;
  *reinterpret_cast<uint2*>(to) = params.bfloat ? round_quad<__nv_bfloat16>(quad) : round_quad<__half>(quad);
}

}  // namespace bsgemm::cuda::decode
