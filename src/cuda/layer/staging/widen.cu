#include "cuda/layer/byte_vector.cuh"
#include "cuda/layer/staging/widen.h"
#include "cuda/layer/thread_tile.cuh"
#include "cuda/parts/element.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads)
    widen_tiles(const __grid_constant__ WideningCopy copy, const TileGrid grid) {
  for_each_tile_row(grid, copy.to, copy.batch, [&](const ThreadTile& tile, int row) {
    const auto gate = load_gate<float>(copy.gate, tile.block);
    Vector<float> vector;
    if (tile.has_source() && row < tile.live_rows && gate != 0) {
      vector = load_8_bits(copy.from, row_offset(copy.from, copy.from_storage, copy.batch, tile, row), tile.live_cols);
      if (copy.scales.data != nullptr) {
        const Vector<float> scales = load_strided(static_cast<const float*>(copy.scales.data) +
                                                      row_offset(copy.scales, Storage::kDense, copy.batch, tile, row),
                                                  copy.scales.col_stride, {0, tile.live_cols});
#pragma unroll
        for (int i = 0; i < kVectorLength; i++) {
          if (i < tile.live_cols) vector.at[i] = vector.at[i] * scales.at[i] * gate;
        }
      }
    }
    store_vector(copy.to.view, tile.offset + row * copy.to.view.row_stride, {0, tile.cols}, vector);
  });
}

}  // namespace

void launch_widening_copy(WideningCopy copy, cudaStream_t stream) {
  if (is_column_major(copy.to.view)) {
    copy.from = transposed(copy.from);
    copy.to = transposed(copy.to);
    copy.scales = transposed(copy.scales);
  }
  const TileGrid grid(copy.to, copy.batch);
  launch_kernel(widen_tiles, strided_grid(ceil_div(grid.count() * kVectorLength, kThreads), kThreads), stream, copy,
                grid);
}

}  // namespace bsgemm::cuda
