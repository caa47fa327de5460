// The decode kernel, for weights of either width.
#pragma once

#include <cstdint>

#include "cuda/kernels/spmm/decode/mainloop.cuh"
#include "cuda/kernels/spmm/decode/params.h"
#include "cuda/parts/epilogue.cuh"
#include "cuda/parts/scales.cuh"
#include "cuda/ptx/sm80/grid.cuh"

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

/// The warps that share a column also share out the adding of their sums.
template <typename Weights, int kRows>
__device__ __forceinline__ void finish_column(const Params& params, const schedule::WarpWork& work,
                                              const float* cta_sums, int entry, int first_row) {
  constexpr int kSide = Weights::kSide, kPitch = ColumnSums<Weights, kRows>::kPitch, kRowQuads = kSide / kQuad;
  const int quads = min(kRows, params.rows - first_row) * kRowQuads;
#pragma unroll 1
  for (int quad = static_cast<int>(threadIdx.x) - 32 * work.first_warp; quad < quads; quad += 32 * work.warps) {
    const int row = quad / kRowQuads, col = quad % kRowQuads * kQuad;
    const float4 sum = add_quads(cta_sums + (work.first_warp * kRows + row) * kPitch + col, work.warps, kRows * kPitch);
    if (work.partial == schedule::kNoPartial) {
      write_quad(params, entry, first_row + row, work.feature + col, sum);
    } else {
      *reinterpret_cast<float4*>(partial_row(params, kSide, entry, work.partial, first_row + row) + col) = sum;
    }
  }
}

/// The grid's first warps ask L2 for a tile's rows of activations, 1 KB each.
template <int kRows>
__device__ __forceinline__ void prefetch_input(const Params& params, int entry, int first_row) {
  constexpr int kElements = 512;
  const auto warp = static_cast<int>(threadIdx.x / 32 * gridDim.x + blockIdx.x);
  const int row = first_row + warp % kRows, first = warp / kRows * kElements;
  if (lane_index() != 0 || row >= params.rows || first >= params.depth) return;
  const Origin start(params.input.data, entry * params.input.batch_stride + int64_t{row} * params.input.pitch * kUnit);
  bulk_prefetch_to_l2(start.at(first / kUnit), 2 * min(kElements, params.depth - first));
}

/// The grid is CTAs x tiles of rows x batch entries.
template <typename Weights, int kRows>
__global__ __launch_bounds__(32 * most_warps(kRows), 1) void decode_kernel(const __grid_constant__ Params params) {
  // NOLINTNEXTLINE(bugprone-dynamic-static-initializers): shared memory has no initialiser.
  extern __shared__ float4 shared_quads[];
  auto* cta_sums = reinterpret_cast<float*>(shared_quads);
  const unsigned warp = threadIdx.x / 32;
  const schedule::WarpWork* own_work = params.work_list + blockIdx.x * (blockDim.x / 32) + warp;
  const auto first_row = static_cast<int>(blockIdx.y * kRows), entry = static_cast<int>(blockIdx.z);

  launch_dependents();
  const schedule::WarpWork work = *own_work;
  const bool in_pieces = takes_pieces(Weights::kHas8Bits, Weights::kSide, kRows) && params.in_pieces;
  if (in_pieces) prefetch_input<kRows>(params, entry, first_row);
  Mainloop<Weights, kRows> mainloop(params, work, entry, first_row);
  if (in_pieces) {
    mainloop.prefetch_pieces(work, entry);
  } else {
    mainloop.prefetch_lead();
  }

  ColumnSums<Weights, kRows> sums;
  if constexpr (Weights::kHas8Bits) {
    // Each warp scales its own share, so that these loads overlap those of the weights.
    const float* own_feature =
        ScaleLine{params.scales.cols, entry, work.feature, params.features}.address(lane_index());
    const float* own_row = ScaleLine{params.scales.rows, entry, first_row, params.rows}.address(lane_index());
    make_opaque(own_feature);
    make_opaque(own_row);
    wait_for_prior_grid();
    const LaneScales<Weights::kSide> feature_scales(own_feature);
    const LaneScales<kRows> row_scales(own_row);
    mainloop.add_all(sums);
#pragma unroll
    for (int across = 0; across < sums.kAcross; across++) {
      scale_fragment_rows(sums.fragments[across], feature_scales, across * kFragmentSide);
      if (params.scales.rows.data != nullptr) scale_fragment_cols(sums.fragments[across], row_scales);
    }
  } else {
    wait_for_prior_grid();
    mainloop.add_all(sums);
  }
  sums.store(cta_sums + warp * kRows * sums.kPitch);
  __syncthreads();
  finish_column<Weights, kRows>(params, work, cta_sums, entry, first_row);
}

template <typename Weights, int kRows>
Instance instance() {
  return {decode_kernel<Weights, kRows>, kRows * ColumnSums<Weights, kRows>::kPitch * int{sizeof(float)}};
}

}  // namespace bsgemm::cuda::decode
