// The decode kernels. Type, gate and the weights' order are run-time values, so there is one for each size of tile.
#include <cstdint>

#include "cuda/kernels/spmm/decode/mainloop.cuh"
#include "cuda/kernels/spmm/decode/params.h"
#include "cuda/parts/epilogue.cuh"
#include "cuda/parts/fragment.cuh"
#include "cuda/parts/split_k.cuh"

namespace bsgemm::cuda::decode {
namespace {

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
template <int kSide, int kRows>
__device__ __forceinline__ void finish_column(const Params& params, const schedule::WarpWork& work,
                                              const float* cta_sums, int entry, int first_row) {
  constexpr int kPitch = ColumnSums<kSide, kRows>::kPitch, kRowQuads = kSide / kQuad;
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

/// The grid is CTAs x tiles of rows x batch entries.
template <int kSide, int kRows>
__global__ __launch_bounds__(32 * most_warps(kRows), 1) void decode_kernel(const __grid_constant__ Params params) {
  extern __shared__ float4 shared_quads[];
  auto* cta_sums = reinterpret_cast<float*>(shared_quads);
  const unsigned warp = threadIdx.x / 32;
  const schedule::WarpWork* own_work = params.work_list + blockIdx.x * (blockDim.x / 32) + warp;
  const auto first_row = static_cast<int>(blockIdx.y * kRows), entry = static_cast<int>(blockIdx.z);

  launch_dependents();
  const schedule::WarpWork work = *own_work;
  Mainloop<kSide, kRows> mainloop(params, work, entry, first_row);
  mainloop.prefetch_lead();
  wait_for_prior_grid();

  ColumnSums<kSide, kRows> sums;
  mainloop.add_all(sums);
  sums.store(cta_sums + warp * kRows * sums.kPitch);
  __syncthreads();
  finish_column<kSide, kRows>(params, work, cta_sums, entry, first_row);
}

struct DecodeSplits : Params {
  int side, columns;
};

/// For reduce_splits(). The grid is the vectors of the split columns x batch entries.
struct ColumnSum {
  using Turns = LaneTurns;
  static constexpr bool kWaitsFirst = false;
  const float* first;
  int64_t stride;
  int count, row, feature;

  __device__ ColumnSum(const DecodeSplits& params, int64_t vector) : stride(int64_t{params.rows} * params.side) {
    const int64_t index = vector * kVectorLength / stride;
    const auto element = static_cast<int>(vector * kVectorLength - index * stride);
    const schedule::SplitColumn column = index < params.columns ? params.splits[index] : schedule::SplitColumn{};
    first = partial_row(params, params.side, static_cast<int>(blockIdx.y), column.first_partial, 0) + element;
    count = column.partials;
    row = element / params.side;
    feature = column.feature + element % params.side;
  }

  __device__ void write(const Params& params, const FloatFragment& sums) const {
#pragma unroll
    for (int i = 0; i < kVectorLength; i += kQuad) {
      write_quad(params, static_cast<int>(blockIdx.y), row, feature + i,
                 {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]});
    }
  }
};

struct Instance {
  void (*kernel)(Params);
  int warp_bytes;  ///< Of shared memory.
};

template <int kSide, int kRows>
Instance instance() {
  return {decode_kernel<kSide, kRows>, kRows * ColumnSums<kSide, kRows>::kPitch * int{sizeof(float)}};
}

Instance instance_for(int side, int tile_rows) {
  if (tile_rows == 16) return side == 16 ? instance<16, 16>() : instance<32, 16>();
  if (tile_rows == 32) return side == 16 ? instance<16, 32>() : instance<32, 32>();
  return side == 16 ? instance<16, 64>() : instance<32, 64>();
}

}  // namespace

void prepare_kernels(int side) {
  for (int tile_rows = kShortestTile; tile_rows <= kTallestTile; tile_rows *= 2) {
    const auto [kernel, warp_bytes] = instance_for(side, tile_rows);
    load_kernel(kernel, static_cast<size_t>(most_warps(tile_rows)) * warp_bytes);
  }
  load_kernel(reduce_splits<ColumnSum, DecodeSplits>);
}

void launch_kernels(const KernelShape& shape, const Params& params, cudaStream_t stream) {
  const auto [kernel, warp_bytes] = instance_for(shape.side, shape.tile_rows);
  const auto row_tiles = static_cast<unsigned>(ceil_div(params.rows, shape.tile_rows));
  const GridShape grid{dim3(shape.ctas, row_tiles, shape.entries), dim3(32 * shape.warps),
                       static_cast<size_t>(shape.warps) * warp_bytes};
  launch_kernel(kernel, grid, stream, params);
  if (shape.split_columns == 0) return;
  const int64_t vectors = int64_t{shape.split_columns} * params.rows * shape.side / kVectorLength;
  launch_reduce<ColumnSum>(DecodeSplits{params, shape.side, static_cast<int>(shape.split_columns)}, vectors,
                           {shape.entries, 1}, 1, stream);
}

}  // namespace bsgemm::cuda::decode
