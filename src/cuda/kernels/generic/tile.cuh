// What one tile of the generic kernel computes: where its output lies, and the terms of its sum.
#pragma once

#include <cstdint>
#include <limits>

#include "cuda/kernels/generic/params.h"
#include "cuda/parts/element.cuh"
#include "cuda/runtime/views.h"
#include "cuda/schedule/rasterization.h"

namespace bsgemm::cuda::generic {

/// The offset of a term that adds nothing, and whose memory must not be read.
inline constexpr int64_t kNoTerm = std::numeric_limits<int64_t>::min();

template <typename Real>
struct Term {
  int64_t a = kNoTerm, b = kNoTerm;  ///< Element offsets for the tile's first row and first column.
  Real gate = 1;
};

template <typename Real>
struct Tile {
  int64_t entry;             ///< Over the batch's kept dimensions.
  int64_t row, col;          ///< Of the corner, in the output's view.
  int32_t block;             ///< Likewise.
  int32_t first_entry;       ///< Of a forward tile's block column, in the pattern's entries.
  int rows, cols;            ///< How many are written.
  int live_rows, live_cols;  ///< How many lie inside the matrix; the product is zero at the rest.
  int64_t a_origin, b_origin;
  int64_t terms;
  Real scale;  ///< The gate of a block of dW.
};

template <typename Engine>
__device__ __forceinline__ Engine& in_shared_memory() {
  static_assert(sizeof(Engine) <= size_t{99} * 1024, "the most that a CTA has on sm_86, sm_89 and sm_120");
  // NOLINTNEXTLINE(bugprone-dynamic-static-initializers): shared memory has no initialiser.
  extern __shared__ __align__(128) uint4 engine_memory[];
  return *reinterpret_cast<Engine*>(engine_memory);
}

/// How a CTA's warps divide a tile of kTileShapes[kShape], and the terms of each step.
template <int kShape>
struct WarpGrid {
  static constexpr int kRows = kTileShapes[kShape].rows, kCols = kTileShapes[kShape].cols,
                       kDepth = kTileShapes[kShape].depth;
  static constexpr int kWarpRows = kTileShapes[kShape].warp_rows, kWarpCols = kTileShapes[kShape].warp_cols;
  static constexpr int kWarpsAcross = kCols / kWarpCols, kWarpsInPlane = kRows / kWarpRows * kWarpsAcross;
  static constexpr int kWarpsAlongK = kWarps / kWarpsInPlane, kWarpDepth = kDepth / kWarpsAlongK;
  static_assert(kWarpsAlongK * kWarpsInPlane == kWarps && kWarpDepth % 8 == 0);

  __device__ static int warp() { return static_cast<int>(threadIdx.x / 32); }
  __device__ static int warp_k() { return warp() / kWarpsInPlane; }
  __device__ static int warp_row() { return warp() % kWarpsInPlane / kWarpsAcross * kWarpRows; }
  __device__ static int warp_col() { return warp() % kWarpsAcross * kWarpCols; }
};

/// Neighbouring tiles share their rows of x, which then stay in the L2 cache.
template <typename Real>
__device__ void locate_forward_tile(Tile<Real>& tile, const TiledProduct& work, int64_t index, int rows, int cols) {
  const Product& product = work.product;
  const Geometry& geometry = work.pattern.geometry;
  const DeviceLines& lines = work.pattern.by_col;
  const int col_in_block = static_cast<int>(index % work.tiles_across) * cols;
  index /= work.tiles_across;
  const int64_t line = index % lines.count;
  index /= lines.count;
  tile.entry = index / work.tiles_down;
  tile.block = 0;
  tile.row = index % work.tiles_down * rows;
  tile.col = line * geometry.block_cols + col_in_block;
  tile.rows = tile.live_rows = clipped(tile.row, rows, product.rows);
  tile.cols = tile.live_cols = clipped(tile.col, clipped(col_in_block, cols, geometry.block_cols), geometry.cols);
  tile.a_origin = tile.row * product.a.row_stride;
  tile.b_origin = (product.storage == Storage::kPacked ? col_in_block : tile.col) * product.b.col_stride;
  tile.first_entry = lines.offsets[line];
  tile.terms = tile.cols == 0 ? 0 : int64_t{lines.offsets[line + 1] - tile.first_entry} * geometry.block_rows;
  tile.scale = 1;
}

template <typename Real>
__device__ void locate_gradient_tile(Tile<Real>& tile, const TiledProduct& work, int64_t index, int rows, int cols) {
  const Product& product = work.product;
  const Geometry& geometry = work.pattern.geometry;
  const int tiles_in_block = work.tiles_down * work.tiles_across;
  const int part = static_cast<int>(index % tiles_in_block);
  index /= tiles_in_block;
  const auto block = static_cast<int32_t>(index % work.pattern.blocks);
  tile.entry = index / work.pattern.blocks;

  const BlockPosition position = work.pattern.position(block);
  const int row_in_block = part / work.tiles_across * rows;
  const int col_in_block = part % work.tiles_across * cols;
  const int64_t row = int64_t{position.row} * geometry.block_rows + row_in_block;
  const int64_t col = int64_t{position.col} * geometry.block_cols + col_in_block;
  rows = clipped(row_in_block, rows, geometry.block_rows);
  cols = clipped(col_in_block, cols, geometry.block_cols);
  tile.live_rows = clipped(row, rows, geometry.rows);
  tile.live_cols = clipped(col, cols, geometry.cols);

  const bool packed = product.storage == Storage::kPacked;
  tile.block = packed ? block : 0;
  tile.row = packed ? row_in_block : row;
  tile.col = packed ? col_in_block : col;
  tile.rows = packed ? rows : tile.live_rows;
  tile.cols = packed ? cols : tile.live_cols;
  tile.a_origin = row * product.a.col_stride;
  tile.b_origin = col * product.b.col_stride;
  tile.scale = load_gate<Real>(product.gate, block);
  const bool live = tile.scale != 0 && tile.live_rows > 0 && tile.live_cols > 0;
  tile.terms = live ? product.rows * product.batch.summed_entries() : 0;
}

template <typename Real>
__device__ void locate_dense_tile(Tile<Real>& tile, const TiledProduct& work, int64_t index, int rows, int cols) {
  const Product& product = work.product;
  const int64_t tiles_in_matrix = int64_t{work.tiles_down} * work.tiles_across;
  const TilePosition position = banded_tile(index % tiles_in_matrix, work.tiles_down, work.tiles_across);
  tile.entry = index / tiles_in_matrix;
  tile.block = 0;
  tile.row = int64_t{position.down} * rows;
  tile.col = int64_t{position.across} * cols;
  tile.rows = tile.live_rows = clipped(tile.row, rows, work.pattern.geometry.rows);
  tile.cols = tile.live_cols = clipped(tile.col, cols, work.pattern.geometry.cols);
  tile.a_origin = tile.row * product.a.col_stride;
  tile.b_origin = tile.col * product.b.col_stride;
  tile.scale = 1;
  tile.terms = product.rows * product.batch.summed_entries();
}

template <typename Real>
__device__ __noinline__ void locate_tile(Tile<Real>& tile, const TiledProduct& work, int64_t index, int rows,
                                         int cols) {
  const Product& product = work.product;
  if (work.dense) {
    locate_dense_tile(tile, work, index, rows, cols);
  } else if (product.kind == ProductKind::kForward) {
    locate_forward_tile(tile, work, index, rows, cols);
  } else {
    locate_gradient_tile(tile, work, index, rows, cols);
  }
  const int kept = product.batch.ndim - product.batch.summed;
  tile.a_origin += entry_offset(product.a, product.batch, 0, kept, tile.entry);
  tile.b_origin += entry_offset(product.b, product.batch, 0, kept, tile.entry);
}

/// A row of one of the block column's blocks.
template <typename Real>
__device__ Term<Real> forward_term(const TiledProduct& work, const Tile<Real>& tile, uint32_t index) {
  const Product& product = work.product;
  const uint32_t block_rows = work.pattern.geometry.block_rows;
  const LineEntry entry = work.pattern.by_col.entries[tile.first_entry + index / block_rows];
  const int64_t row_in_block = index % block_rows;
  const int64_t row = int64_t{entry.cross} * block_rows + row_in_block;
  const Real gate = load_gate<Real>(product.gate, entry.block);
  if (row >= work.pattern.geometry.rows || gate == 0) return {};
  const Place weight = product.storage == Storage::kPacked ? Place{entry.block, row_in_block, 0} : Place{0, row, 0};
  return {tile.a_origin + row * product.a.col_stride, tile.b_origin + place_offset(product.b, weight), gate};
}

/// A row of x and dy, in one of the summed batch entries.
template <typename Real>
__device__ Term<Real> gradient_term(const TiledProduct& work, const Tile<Real>& tile, int64_t index) {
  const Product& product = work.product;
  const Batch& batch = product.batch;
  const int64_t entry = batch.summed == 0 ? 0 : index / product.rows;
  const int64_t row = index - entry * product.rows;
  const auto offset_in = [&](const View& view) {
    return entry_offset(view, batch, batch.ndim - batch.summed, batch.ndim, entry) + row * view.row_stride;
  };
  return {tile.a_origin + offset_in(product.a), tile.b_origin + offset_in(product.b)};
}

template <typename Real>
__device__ Term<Real> term_of(const TiledProduct& work, const Tile<Real>& tile, int64_t index) {
  if (index >= tile.terms) return {};
  // A block column has fewer than 2^31 + 2^10 rows.
  if (work.product.kind == ProductKind::kForward) return forward_term(work, tile, static_cast<uint32_t>(index));
  return gradient_term(work, tile, index);
}

}  // namespace bsgemm::cuda::generic
