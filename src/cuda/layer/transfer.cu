#include <algorithm>
#include <cmath>
#include <iterator>

#include "cuda/element.cuh"
#include "cuda/grid.cuh"
#include "cuda/launch.h"
#include "cuda/layer/patch.cuh"
#include "cuda/layer/transfer.h"
#include "cuda/layer/whole_patch.cuh"

namespace bsgemm::cuda {
namespace {

constexpr int kThreads = 128;

template <typename Real>
__device__ __forceinline__ Real gate_of(const Transfer& transfer, const Patch& patch, const Found& found) {
  return load_gate<Real>(transfer.gate, transfer.gate_is_of_source ? found.block : patch.block);
}

/// One row of a patch, gated. `corner` is the source of the patch's corner.
template <typename Real>
__device__ __forceinline__ Run<Real> gather_row(const Transfer& transfer, const Patch& patch, const Found& corner,
                                                int row) {
  const View& from = transfer.from.view;
  const int64_t matrix = entry_offset(from, transfer.batch, patch.entry);
  Run<Real> run;
  for (RunPart part{0, 0}; part.last < patch.live_cols;) {
    part.first = part.last;
    Found found = corner;
    found.offset += row * from.row_stride;
    if (part.first > 0 || row >= corner.rows_left) found = find_in(transfer.from, transfer.to, patch, row, part.first);
    part.last = min(part.first + found.cols_left, patch.live_cols);
    if (found.block == kAbsentBlock) continue;

    const Real gate = gate_of<Real>(transfer, patch, found);
    if (gate == 0) continue;
    const Run<Real> loaded = load_run<Real>(from, matrix + found.offset - part.first * from.col_stride, part);
#pragma unroll
    for (int i = 0; i < kRunLength; i++) {
      if (part.contains(i)) run.at[i] = gate * loaded.at[i];
    }
  }
  return run;
}

template <typename Real>
__device__ __forceinline__ void transfer_by_runs(const Transfer& transfer, const Patch& patch, const Found& corner) {
  const View& to = transfer.to.view;
  const View& addend = transfer.epilogue.addend;
  const Real alpha = transfer.epilogue.alpha.read<Real>();
  const Real beta = read_beta<Real>(transfer.epilogue);
  const int64_t addend_corner = entry_offset(addend, transfer.batch, patch.entry) + place_offset(addend, patch.place);
  const int gathered_rows = patch.has_source() ? patch.live_rows : 0;
  const RunPart stored{0, patch.cols};
#pragma unroll 1
  for (int row = 0; row < patch.rows; row++) {
    Run<Real> run = row < gathered_rows ? gather_row<Real>(transfer, patch, corner, row) : Run<Real>{};
    for (Real& value : run.at) value *= alpha;
    if (beta != 0) {
      const Run<Real> added = load_run<Real>(addend, addend_corner + row * addend.row_stride, stored);
#pragma unroll
      for (int i = 0; i < kRunLength; i++) run.at[i] += beta * added.at[i];
    }
    store_run(to, patch.offset + row * to.row_stride, stored, run);
  }
}

/// For a transfer that moves_whole_patches(). Returns false, having done nothing, for a patch that is cut by an edge or
/// is not aligned.
__device__ __forceinline__ bool transfer_whole(const Transfer& transfer, const Patch& patch, const Found& corner) {
  if (min(min(patch.live_rows, patch.live_cols), min(corner.rows_left, corner.cols_left)) < kRunLength) return false;
  const View& from = transfer.from.view;
  const auto* source =
      static_cast<const uint16_t*>(from.data) + entry_offset(from, transfer.batch, patch.entry) + corner.offset;
  auto* target = static_cast<uint16_t*>(transfer.to.view.data) + patch.offset;
  if (!moves_whole(source, 1, {}) || !moves_whole(target, 1, {})) return false;

  WholePatch values;
  if (corner.block != kAbsentBlock) {
    values.load(source, from.col_stride == 1 ? from.row_stride : from.col_stride);
    const auto gate = gate_of<float>(transfer, patch, corner);
    if (from.col_stride != 1) values = values.transposed();
    if (gate != 1) values.scale(from.dtype, gate);
    if (gate == 0) values = {};
  }
  if (transfer.to.view.row_stride == kRunLength && __activemask() == kAllLanes &&
      lanes_where(patch.offset != uniform(patch.offset) + int64_t{lane_index()} * WholePatch::kElements) == 0) {
    values.store_with_warp(target);
  } else {
    values.store(target, transfer.to.view.row_stride);
  }
  return true;
}

template <typename Real, bool kTriesWhole>
__global__ void __launch_bounds__(kThreads)
    transfer_patches(const __grid_constant__ Transfer transfer, const PatchGrid grid) {
  let_next_grid_start();
  for (int64_t index = thread_in_grid(); index < grid.count(); index += threads_in_grid()) {
    const Patch patch = grid.locate(transfer.to, transfer.batch, index);
    const bool gathers = patch.has_source() && !transfer.absent_only;
    const Found corner = gathers ? find_in(transfer.from, transfer.to, patch, 0, 0) : Found{};
    wait_for_prior_grid();
    if (transfer.absent_only && patch.block != kAbsentBlock) continue;
    if constexpr (kTriesWhole) {
      if (transfer_whole(transfer, patch, corner)) continue;
    }
    transfer_by_runs<Real>(transfer, patch, corner);
  }
}

bool has_rows_of_runs(const View& view) { return view.col_stride == 1 && view.row_stride % kRunLength == 0; }

/// Whether it only moves and gates 16-bit values, between strides that keep the lines of a patch aligned alike.
bool moves_whole_patches(const Transfer& transfer) {
  const View& from = transfer.from.view;
  const Epilogue& epilogue = transfer.epilogue;
  const bool plain = epilogue.alpha.pointer == nullptr && epilogue.alpha.value == 1 && epilogue.addend.data == nullptr;
  return plain && size_of(from.dtype) == 2 && from.dtype == transfer.to.view.dtype &&
         has_rows_of_runs(transfer.to.view) && (has_rows_of_runs(from) || has_rows_of_runs(transposed(from)));
}

bool is_same_view(const View& a, const View& b) {
  return a.data == b.data && a.dtype == b.dtype && a.row_stride == b.row_stride && a.col_stride == b.col_stride &&
         std::equal(std::begin(a.batch_strides), std::end(a.batch_strides), std::begin(b.batch_strides));
}

}  // namespace

void load_transfer_kernels() {
  for (auto* kernel :
       {transfer_patches<float, true>, transfer_patches<float, false>, transfer_patches<double, false>}) {
    load_kernel(kernel);
  }
}

void launch_transfer(Transfer transfer, const DeviceTraits& device, cudaStream_t stream) {
  if (is_column_major(transfer.to.view)) {
    transfer.from = transposed(transfer.from);
    transfer.to = transposed(transfer.to);
    transfer.epilogue.addend = transposed(transfer.epilogue.addend);
  }
  const PatchGrid grid(transfer.to, transfer.batch);
  if (grid.count() == 0) return;
  const bool wide = transfer.from.view.dtype == DType::kF64 || transfer.to.view.dtype == DType::kF64;
  auto* kernel = wide ? transfer_patches<double, false> : transfer_patches<float, false>;
  if (moves_whole_patches(transfer)) kernel = transfer_patches<float, true>;
  launch_kernel(kernel, strided_grid(ceil_div(grid.count(), kThreads), kThreads), device, stream, transfer, grid);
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

void fill_absent_blocks(const Product& product, const PatternTables& pattern, const DeviceTraits& device,
                        const Launch& launch) {
  if (!has_absent_blocks_to_fill(product, pattern.host())) return;
  launch_transfer({.batch = kept_part(product.batch),
                   .to = {product.out, Storage::kDense, pattern.device(launch)},
                   .epilogue = product.epilogue,
                   .absent_only = true},
                  device, launch.stream);
}

}  // namespace bsgemm::cuda
