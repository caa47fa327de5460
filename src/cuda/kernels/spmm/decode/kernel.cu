// The decode kernels. Type, gate and the weights' order are run-time values, so there is one for each size of tile.
#include "cuda/kernels/spmm/decode/epilogue.cuh"
#include "cuda/kernels/spmm/decode/mainloop.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::decode {
namespace {

constexpr unsigned kAddingThreads = 128;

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

/// The grid is split columns x tiles of rows x batch entries.
__global__ __launch_bounds__(kAddingThreads) void add_partials_kernel(const __grid_constant__ Params params, int side,
                                                                      int tile_rows) {
  const schedule::SplitColumn column = params.splits[blockIdx.x];
  const auto first_row = static_cast<int>(blockIdx.y * tile_rows), entry = static_cast<int>(blockIdx.z);
  const int row_quads = side / kQuad, quads = min(tile_rows, params.rows - first_row) * row_quads;
  launch_dependents_then_wait();
  for (auto quad = static_cast<int>(threadIdx.x); quad < quads; quad += kAddingThreads) {
    const int row = first_row + quad / row_quads, col = quad % row_quads * kQuad;
    const float* first = partial_row(params, side, entry, column.first_partial, row) + col;
    write_quad(params, entry, row, column.feature + col,
               add_quads(first, column.partials, int64_t{params.rows} * side));
  }
}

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
  load_kernel(add_partials_kernel);
}

void launch_kernels(const KernelShape& shape, const Params& params, cudaStream_t stream) {
  const auto [kernel, warp_bytes] = instance_for(shape.side, shape.tile_rows);
  const auto row_tiles = static_cast<unsigned>(ceil_div(params.rows, shape.tile_rows));
  const GridShape grid{dim3(shape.ctas, row_tiles, shape.entries), dim3(32 * shape.warps),
                       static_cast<size_t>(shape.warps) * warp_bytes};
  launch_kernel(kernel, grid, stream, params);
  if (shape.split_columns == 0) return;
  launch_kernel(add_partials_kernel, {dim3(shape.split_columns, row_tiles, shape.entries), kAddingThreads}, stream,
                params, shape.side, shape.tile_rows);
}

}  // namespace bsgemm::cuda::decode
