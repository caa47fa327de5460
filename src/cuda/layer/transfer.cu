#include <algorithm>
#include <cmath>
#include <iterator>

#include "cuda/layer/thread_tile.cuh"
#include "cuda/layer/transfer.h"
#include "cuda/parts/element.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda {
namespace {

constexpr int kThreads = 128;

template <typename Real>
__device__ __forceinline__ Real gate_of(const Transfer& transfer, const ThreadTile& tile, const Found& found) {
  return load_gate<Real>(transfer.gate, transfer.gate_is_of_source ? found.block : tile.block);
}

/// One row of a tile, gated. `corner` is the source of the tile's corner.
template <typename Real>
__device__ __forceinline__ Vector<Real> gather_row(const Transfer& transfer, const ThreadTile& tile,
                                                   const Found& corner, int row) {
  const View& from = transfer.from.view;
  const int64_t matrix = entry_offset(from, transfer.batch, tile.entry);
  Vector<Real> vector;
  for (VectorPart part{0, 0}; part.last < tile.live_cols;) {
    part.first = part.last;
    Found found = corner;
    found.offset += row * from.row_stride;
    if (part.first > 0 || row >= corner.rows_left) found = find_in(transfer.from, transfer.to, tile, row, part.first);
    part.last = min(part.first + found.cols_left, tile.live_cols);
    if (found.block == kAbsentBlock) continue;

    const Real gate = gate_of<Real>(transfer, tile, found);
    if (gate == 0) continue;
    const Vector<Real> loaded = load_vector<Real>(from, matrix + found.offset - part.first * from.col_stride, part);
#pragma unroll
    for (int i = 0; i < kVectorLength; i++) {
      if (part.contains(i)) vector.at[i] = gate * loaded.at[i];
    }
  }
  return vector;
}

template <typename Real>
__device__ __forceinline__ void transfer_by_vectors(const Transfer& transfer, const ThreadTile& tile,
                                                    const Found& corner) {
  const View& to = transfer.to.view;
  const View& addend = transfer.epilogue.addend;
  const Real alpha = transfer.epilogue.alpha.read<Real>();
  const Real beta = read_beta<Real>(transfer.epilogue);
  const int64_t addend_corner = entry_offset(addend, transfer.batch, tile.entry) + place_offset(addend, tile.place);
  const int gathered_rows = tile.has_source() ? tile.live_rows : 0;
  const VectorPart stored{0, tile.cols};
#pragma unroll 1
  for (int row = 0; row < tile.rows; row++) {
    Vector<Real> vector = row < gathered_rows ? gather_row<Real>(transfer, tile, corner, row) : Vector<Real>{};
    for (Real& value : vector.at) value *= alpha;
    if (beta != 0) {
      const Vector<Real> added = load_vector<Real>(addend, addend_corner + row * addend.row_stride, stored);
#pragma unroll
      for (int i = 0; i < kVectorLength; i++) vector.at[i] += beta * added.at[i];
    }
    store_vector(to, tile.offset + row * to.row_stride, stored, vector);
  }
}

/// For a transfer that moves_whole_tiles(). Returns false, having done nothing, for a tile that is cut by an edge or
/// is not aligned.
__device__ __forceinline__ bool transfer_whole(const Transfer& transfer, const ThreadTile& tile, const Found& corner) {
  if (min(min(tile.live_rows, tile.live_cols), min(corner.rows_left, corner.cols_left)) < kVectorLength) return false;
  const View& from = transfer.from.view;
  const auto* source =
      static_cast<const uint16_t*>(from.data) + entry_offset(from, transfer.batch, tile.entry) + corner.offset;
  auto* target = static_cast<uint16_t*>(transfer.to.view.data) + tile.offset;
  if (!is_aligned_vector(source, 1, {}) || !is_aligned_vector(target, 1, {})) return false;

  WholeTile values;
  if (corner.block != kAbsentBlock) {
    values.load(source, from.col_stride == 1 ? from.row_stride : from.col_stride);
    const auto gate = gate_of<float>(transfer, tile, corner);
    if (from.col_stride != 1) values = values.transposed();
    if (gate != 1) values.scale(from.dtype, gate);
    if (gate == 0) values = {};
  }
  if (transfer.to.view.row_stride == kVectorLength && __activemask() == kAllLanes &&
      ballot(tile.offset != warp_uniform(tile.offset) + int64_t{lane_index()} * WholeTile::kElements) == 0) {
    values.store_with_warp(target);
  } else {
    values.store(target, transfer.to.view.row_stride);
  }
  return true;
}

template <typename Real, bool kTriesWhole>
__global__ void __launch_bounds__(kThreads)
    transfer_tiles(const __grid_constant__ Transfer transfer, const TileGrid grid) {
  launch_dependents();
  for (int64_t index = thread_in_grid(); index < grid.count(); index += threads_in_grid()) {
    const ThreadTile tile = grid.locate(transfer.to, transfer.batch, index);
    const bool gathers = tile.has_source() && !transfer.absent_only;
    const Found corner = gathers ? find_in(transfer.from, transfer.to, tile, 0, 0) : Found{};
    wait_for_prior_grid();
    if (transfer.absent_only && tile.block != kAbsentBlock) continue;
    if constexpr (kTriesWhole) {
      if (transfer_whole(transfer, tile, corner)) continue;
    }
    transfer_by_vectors<Real>(transfer, tile, corner);
  }
}

bool has_rows_of_vectors(const View& view) { return view.col_stride == 1 && view.row_stride % kVectorLength == 0; }

/// Whether it only moves and gates 16-bit values, between strides that keep the lines of a tile aligned alike.
bool moves_whole_tiles(const Transfer& transfer) {
  const View& from = transfer.from.view;
  const Epilogue& epilogue = transfer.epilogue;
  const bool plain = epilogue.alpha.pointer == nullptr && epilogue.alpha.value == 1 && epilogue.addend.data == nullptr;
  return plain && is_16_bit_float(from.dtype) && from.dtype == transfer.to.view.dtype &&
         has_rows_of_vectors(transfer.to.view) && (has_rows_of_vectors(from) || has_rows_of_vectors(transposed(from)));
}

bool is_same_view(const View& a, const View& b) {
  return a.data == b.data && a.dtype == b.dtype && a.row_stride == b.row_stride && a.col_stride == b.col_stride &&
         std::equal(std::begin(a.batch_strides), std::end(a.batch_strides), std::begin(b.batch_strides));
}

}  // namespace

void load_transfer_kernels() {
  for (auto* kernel : {transfer_tiles<float, true>, transfer_tiles<float, false>, transfer_tiles<double, false>}) {
    load_kernel(kernel);
  }
}

void launch_transfer(Transfer transfer, cudaStream_t stream) {
  if (is_column_major(transfer.to.view)) {
    transfer.from = transposed(transfer.from);
    transfer.to = transposed(transfer.to);
    transfer.epilogue.addend = transposed(transfer.epilogue.addend);
  }
  const TileGrid grid(transfer.to, transfer.batch);
  if (grid.count() == 0) return;
  const bool wide = transfer.from.view.dtype == DType::kF64 || transfer.to.view.dtype == DType::kF64;
  auto* kernel = wide ? transfer_tiles<double, false> : transfer_tiles<float, false>;
  if (moves_whole_tiles(transfer)) kernel = transfer_tiles<float, true>;
  launch_kernel(kernel, strided_grid(ceil_div(grid.count(), kThreads), kThreads), stream, transfer, grid);
}

bool keeps_zero(const Epilogue& epilogue) {
  return epilogue.alpha.pointer == nullptr && std::isfinite(static_cast<float>(epilogue.alpha.value));
}

bool has_absent_blocks_to_fill(const Product& product, const Pattern& pattern) {
  if (product.kind != ProductKind::kBackwardWeights || product.storage != Storage::kDense) return false;
  if (pattern.blocks() == int64_t{pattern.by_row().count()} * pattern.by_col().count()) return false;
  // Gradient accumulation leaves them as they are.
  const Epilogue& epilogue = product.epilogue;
  const bool keeps_out =
      epilogue.beta.pointer == nullptr && epilogue.beta.value == 1 && is_same_view(epilogue.addend, product.out);
  return !(keeps_zero(epilogue) && keeps_out);
}

void fill_absent_blocks(const Product& product, const PatternTables& pattern, const Launch& launch) {
  if (!has_absent_blocks_to_fill(product, pattern.host())) return;
  launch_transfer({.batch = kept_part(product.batch),
                   .to = {product.out, Storage::kDense, pattern.device(launch)},
                   .epilogue = product.epilogue,
                   .absent_only = true},
                  launch.stream);
}

}  // namespace bsgemm::cuda
