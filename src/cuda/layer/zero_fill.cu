#include <cstddef>
#include <cstdint>

#include "cuda/layer/transfer.h"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda {
namespace {

/// Four warps of 32 registers a thread are what a Hopper product leaves free on a multiprocessor.
constexpr int kThreads = 128;
constexpr int kCtasAt32Registers = 16;

/// A thread looks up and clears a tile at a time. A tile lies within one block, and a warp's lie side by side.
constexpr int kTileRows = 16;
constexpr int kTileBytes = sizeof(uint4);

struct ZeroFill {
  BlockMatrix out;  ///< Row-major.
  Batch batch;
  int element_bytes, tile_cols;
  int32_t down, across;  ///< Tiles in one matrix.
  int64_t tiles;
};

__device__ __forceinline__ void clear_tile(std::byte* corner, int64_t pitch, int rows, int bytes) {
  if (bytes == kTileBytes) {
#pragma unroll 4
    for (int row = 0; row < rows; row++, corner += pitch) *reinterpret_cast<uint4*>(corner) = uint4{};
    return;
  }
#pragma unroll 1
  for (int row = 0; row < rows; row++, corner += pitch) {
#pragma unroll 1
    for (int at = 0; at < bytes; at += 2) *reinterpret_cast<uint16_t*>(corner + at) = 0;
  }
}

__global__ void __launch_bounds__(kThreads, kCtasAt32Registers) zero_fill(const __grid_constant__ ZeroFill fill) {
  launch_dependents();
  const View& view = fill.out.view;
  const Geometry& geometry = fill.out.pattern.geometry;
  for (int64_t index = thread_in_grid(); index < fill.tiles; index += threads_in_grid()) {
    const int64_t band = index / fill.across;
    const int64_t entry = band < fill.down ? 0 : band / fill.down;
    const auto row = static_cast<int32_t>(band - entry * fill.down) * kTileRows;
    const auto col = static_cast<int32_t>(index - band * fill.across) * fill.tile_cols;
    if (fill.out.pattern.find({row / geometry.block_rows, col / geometry.block_cols}) != kAbsentBlock) continue;
    const int64_t offset = entry_offset(view, fill.batch, entry) + place_offset(view, {0, row, col});
    clear_tile(static_cast<std::byte*>(view.data) + offset * fill.element_bytes, view.row_stride * fill.element_bytes,
               clipped(row, kTileRows, geometry.rows),
               clipped(col, fill.tile_cols, geometry.cols) * fill.element_bytes);
  }
  // Later work waits for this grid only, so it must outlast the product.
  if (blockIdx.x == gridDim.x - 1) wait_for_prior_grid();
}

}  // namespace

void prepare_zero_fill() { load_companion_kernel(zero_fill); }

bool can_zero_fill(const Product& product) {
  const View out = is_column_major(product.out) ? transposed(product.out) : product.out;
  return product.epilogue.addend.data == nullptr && keeps_zero(product.epilogue) && has_aligned_rows(out, kTileBytes);
}

void launch_zero_fill(const Product& product, const DevicePattern& pattern, cudaStream_t stream) {
  BlockMatrix out{product.out, Storage::kDense, pattern};
  if (is_column_major(out.view)) out = transposed(out);
  const int element_bytes = size_of(out.view.dtype);
  const int tile_cols = kTileBytes / element_bytes;
  const auto down = static_cast<int32_t>(ceil_div(out.pattern.geometry.rows, kTileRows));
  const auto across = static_cast<int32_t>(ceil_div(out.pattern.geometry.cols, tile_cols));
  const int64_t tiles = product.batch.kept_entries() * down * across;
  // Short CTAs spread over the GPU. Long ones would crowd onto the few multiprocessors that the product leaves idle.
  launch_kernel(zero_fill, strided_grid(ceil_div(tiles, kThreads), kThreads), stream,
                ZeroFill{out, kept_part(product.batch), element_bytes, tile_cols, down, across, tiles});
}

}  // namespace bsgemm::cuda
