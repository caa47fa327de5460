// Tiles: squares of up to eight vectors within one block, a thread's share of a copy between block matrices. The copy
// walks its target by tiles, and looks each up in its source, whose blocks may have another size.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "cuda/layer/transfer.h"
#include "cuda/parts/vector.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/ptx/sm80/memory.cuh"
#include "cuda/ptx/sm80/warp.cuh"

namespace bsgemm::cuda {

struct ThreadTile {
  int64_t entry;             ///< In the batch.
  int32_t block;             ///< kAbsentBlock where dense storage has none.
  uint32_t row, col;         ///< Of the corner, in the matrix; past its edge in padding.
  int64_t offset;            ///< Of the corner, in the target's view.
  Place place;               ///< Likewise.
  int rows, cols;            ///< How many are stored.
  int live_rows, live_cols;  ///< How many lie inside the matrix.

  [[nodiscard]] __device__ bool has_source() const { return block != kAbsentBlock && live_rows > 0 && live_cols > 0; }
};

/// Every tile of a batch of block matrices, absent blocks of dense storage included, in the order of row-major memory.
class TileGrid {
 public:
  TileGrid(const BlockMatrix& target, const Batch& batch)
      : down_(ceil_div(target.pattern.geometry.block_rows, kVectorLength)),
        across_(ceil_div(target.pattern.geometry.block_cols, kVectorLength)),
        in_line_(int64_t{across_} * (target.storage == Storage::kPacked ? 1 : target.pattern.by_col.count)),
        lines_(int64_t{down_} *
               (target.storage == Storage::kPacked ? target.pattern.blocks : target.pattern.by_row.count)),
        count_(batch.entries(0, batch.ndim) * lines_ * in_line_) {}

  [[nodiscard]] BSGEMM_PORTABLE int64_t count() const { return count_; }

  /// Reads plan tables only.
  [[nodiscard]] __device__ __forceinline__ ThreadTile locate(const BlockMatrix& target, const Batch& batch,
                                                             int64_t index) const {
    const Geometry& geometry = target.pattern.geometry;
    const bool packed = target.storage == Storage::kPacked;
    ThreadTile tile{};
    int64_t line = index / in_line_;
    const auto in_line = static_cast<uint32_t>(index - line * in_line_);
    tile.entry = line < lines_ ? 0 : line / lines_;
    line -= tile.entry * lines_;
    const auto major = static_cast<int32_t>(line / down_);  // A block if packed, else a block row.
    const auto row_in_block = static_cast<uint32_t>(line - int64_t{major} * down_) * kVectorLength;
    const uint32_t col_in_block = in_line % across_ * kVectorLength;

    const BlockPosition position =
        packed ? target.pattern.position(major) : BlockPosition{major, static_cast<int32_t>(in_line / across_)};
    tile.block = packed || target.is_whole() ? major : target.pattern.find(position);
    tile.row = static_cast<uint32_t>(position.row) * geometry.block_rows + row_in_block;
    tile.col = static_cast<uint32_t>(position.col) * geometry.block_cols + col_in_block;
    const int rows = clipped(row_in_block, kVectorLength, geometry.block_rows);
    const int cols = clipped(col_in_block, kVectorLength, geometry.block_cols);
    tile.live_rows = clipped(tile.row, rows, geometry.rows);
    tile.live_cols = clipped(tile.col, cols, geometry.cols);
    tile.rows = packed ? rows : tile.live_rows;
    tile.cols = packed ? cols : tile.live_cols;
    tile.place = packed ? Place{major, row_in_block, col_in_block} : Place{0, tile.row, tile.col};
    tile.offset = entry_offset(target.view, batch, tile.entry) + place_offset(target.view, tile.place);
    return tile;
  }

 private:
  uint32_t down_, across_;   ///< Tiles in one block.
  int64_t in_line_, lines_;  ///< Tiles in one matrix, with packed blocks stacked in a column.
  int64_t count_;
};

/// Calls `body(tile, row)` for this thread's share of the rows of all tiles, once the prior grid is complete.
template <typename Body>
__device__ __forceinline__ void for_each_tile_row(const TileGrid& grid, const BlockMatrix& target, const Batch& batch,
                                                  Body body) {
  launch_dependents_then_wait();
#pragma unroll 1
  for (int64_t index = thread_in_grid(); index < grid.count() * kVectorLength; index += threads_in_grid()) {
    const ThreadTile tile = grid.locate(target, batch, index / kVectorLength);
    const auto row = static_cast<int>(index % kVectorLength);
    if (row < tile.rows) body(tile, row);
  }
}

/// Where a tile's row starts in a view with the target's pattern. Scales have dense storage.
__device__ __forceinline__ int64_t row_offset(const View& view, Storage storage, const Batch& batch,
                                              const ThreadTile& tile, int row) {
  const Place corner = storage == Storage::kPacked ? tile.place : Place{0, tile.row, tile.col};
  return entry_offset(view, batch, tile.entry) + place_offset(view, corner) + row * view.row_stride;
}

/// An element of a copy's source.
struct Found {
  int32_t block = kAbsentBlock;
  int64_t offset = 0;                ///< In one matrix of the view.
  int rows_left = 0, cols_left = 0;  ///< From it to the end of its block.
};

/// Looks up the element that lies (down, across) from a tile's corner, and inside the matrix. Reads plan tables only.
__device__ __forceinline__ Found find_in(const BlockMatrix& source, const BlockMatrix& target, const ThreadTile& tile,
                                         int down, int across) {
  const Geometry& geometry = source.pattern.geometry;
  const uint32_t row = tile.row + down;
  const uint32_t col = tile.col + across;
  const uint32_t block_rows = geometry.block_rows;
  const uint32_t block_cols = geometry.block_cols;
  const BlockPosition position{static_cast<int32_t>(row / block_rows), static_cast<int32_t>(col / block_cols)};
  const bool same_pattern = source.pattern.by_row.offsets == target.pattern.by_row.offsets;
  const int32_t block = same_pattern ? tile.block : source.pattern.find(position);
  const Place place =
      source.storage == Storage::kPacked ? Place{block, row % block_rows, col % block_cols} : Place{0, row, col};
  return {block, place_offset(source.view, place), static_cast<int>(block_rows - row % block_rows),
          static_cast<int>(block_cols - col % block_cols)};
}

/// The fast path for 16-bit values: a whole tile, in eight 16-byte loads that are all in flight at once.
class WholeTile {
 public:
  static constexpr int kElements = kVectorLength * kVectorLength;

  /// `corner` and `pitch` keep every line 16-byte aligned.
  __device__ __forceinline__ void load(const uint16_t* corner, int64_t pitch) {
#pragma unroll
    for (int i = 0; i < kVectorLength; i++) {
      const uint4 line = *reinterpret_cast<const uint4*>(corner + i * pitch);
      pairs_[i][0] = line.x;
      pairs_[i][1] = line.y;
      pairs_[i][2] = line.z;
      pairs_[i][3] = line.w;
    }
  }

  __device__ __forceinline__ void store(void* corner, int64_t pitch) const {
#pragma unroll
    for (int i = 0; i < kVectorLength; i++) store_global(static_cast<uint16_t*>(corner) + i * pitch, pairs_[i]);
  }

  /// For a whole warp whose tiles are contiguous and follow one another. Eight lanes write each together, since L2
  /// takes a whole line as fast as an eighth of one.
  __device__ __forceinline__ void store_with_warp(uint16_t* corner) {
#pragma unroll
    for (int distance = 1; distance < kVectorLength; distance *= 2) {
#pragma unroll
      for (int i = 0; i < kVectorLength * kPairs; i++) {
        const int line = i / kPairs;
        if ((line & distance) == 0)
          shuffle_swap(distance, pairs_[line][i % kPairs], pairs_[line + distance][i % kPairs]);
      }
    }
    store(corner - lane_index() % kVectorLength * (kElements - kVectorLength), kElements);
  }

  [[nodiscard]] __device__ __forceinline__ WholeTile transposed() const {
    constexpr unsigned kLowHalves = 0x5410;
    constexpr unsigned kHighHalves = 0x7632;
    WholeTile result;
#pragma unroll
    for (int i = 0; i < kVectorLength; i++) {
#pragma unroll
      for (int j = 0; j < kPairs; j++) {
        result.pairs_[i][j] =
            __byte_perm(pairs_[2 * j][i / 2], pairs_[2 * j + 1][i / 2], i % 2 == 0 ? kLowHalves : kHighHalves);
      }
    }
    return result;
  }

  /// Multiplies in fp32, and rounds once.
  __device__ __forceinline__ void scale(DType dtype, float factor) {
#pragma unroll
    for (auto& line : pairs_) {
#pragma unroll
      for (uint32_t& pair : line) {
        pair = dtype == DType::kF16 ? scaled<__half>(pair, factor) : scaled<__nv_bfloat16>(pair, factor);
      }
    }
  }

 private:
  static constexpr int kPairs = kVectorLength / 2;

  template <typename T>
  __device__ __forceinline__ static uint32_t scaled(uint32_t pair, float factor) {
    T values[2];
    memcpy(static_cast<void*>(values), &pair, sizeof(pair));
    for (T& value : values) value = static_cast<T>(static_cast<float>(value) * factor);
    memcpy(&pair, values, sizeof(pair));
    return pair;
  }

  uint32_t pairs_[kVectorLength][kPairs] = {};
};

}  // namespace bsgemm::cuda
