#include <bit>

#include "cuda/layer/staging/spread.h"
#include "cuda/parts/vector.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/ptx/sm80/memory.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda {
namespace {

constexpr int kThreads = 256;
/// Those of a square take its rows in turn, so that a warp writes whole lines of the cover.
constexpr int kSquareThreads = 2, kThreadRows = kVectorLength / kSquareThreads;

/// The cover's blocks are 2^`shift` squares wide. There are fewer than 2^32 threads.
__global__ void __launch_bounds__(kThreads) spread_blocks(const __grid_constant__ Spread spread, const int shift) {
  launch_dependents();
  const uint32_t thread = blockIdx.x * kThreads + threadIdx.x, mask = (1U << shift) - 1;
  const uint32_t across = thread & mask, first_row = (thread >> shift) % kSquareThreads;
  const uint32_t line = (thread >> shift) / kSquareThreads;  // Of squares, through all of the cover's blocks.
  const auto subblock = static_cast<int32_t>(line >> shift);
  if (subblock >= spread.cover.blocks) return;
  const int32_t block = __ldg(spread.blocks.table + (line << shift) + across);
  const BlockPosition position = spread.cover.position(subblock);
  const uint32_t row = ((position.row << shift) + (line & mask)) * kVectorLength % spread.blocks.block_rows + first_row;
  const uint32_t col = ((position.col << shift) + across) * kVectorLength % spread.blocks.block_cols;
  const View& from = spread.from;
  wait_for_prior_grid();

  uint32_t values[kThreadRows][4] = {};
  if (block != kAbsentBlock) {
    const auto* first =
        static_cast<const uint16_t*>(from.data) + block * from.block_stride + row * from.row_stride + col;
#pragma unroll
    for (int i = 0; i < kThreadRows; i++) {
      load_global<Reuse::kOnceWithNeighbours>(values[i],
                                              reinterpret_cast<uint64_t>(first + i * kSquareThreads * from.row_stride));
    }
  }
  uint4* to = static_cast<uint4*>(spread.to) + ((size_t{line} * kVectorLength + first_row) << shift) + across;
#pragma unroll
  for (int i = 0; i < kThreadRows; i++) store_global(to + (i * kSquareThreads << shift), values[i]);
}

}  // namespace

void load_spread_kernel() { load_kernel(spread_blocks); }

void launch_spread(const Spread& spread, cudaStream_t stream) {
  const auto span = static_cast<uint32_t>(spread.cover.geometry.block_rows / kVectorLength);
  const int64_t threads = int64_t{spread.cover.blocks} * span * span * kSquareThreads;
  launch_kernel(spread_blocks, {static_cast<unsigned>(ceil_div(threads, kThreads)), kThreads}, stream, spread,
                std::countr_zero(span));
}

}  // namespace bsgemm::cuda
