#include "cuda/layer/staging/buffers.h"

#include "cuda/runtime/views.h"

namespace bsgemm::cuda {
namespace {

/// 16 bytes is what TMA needs; long lines get whole cache lines, which it reads faster.
int64_t pitch_for(int64_t elements) { return round_up(elements, elements >= 1024 ? 64 : 8); }

}  // namespace

Buffer BufferLayout::add_activations(const View& operand, const Batch& batch, int64_t rows, int64_t cols, bool folded) {
  const int64_t all_rows = folded ? rows * batch.summed_entries() : rows;
  const bool column_major = is_column_major(operand);
  const int64_t pitch = pitch_for(column_major ? all_rows : cols);
  Buffer buffer{
      {.dtype = operand.dtype, .row_stride = column_major ? 1 : pitch, .col_stride = column_major ? pitch : 1}, batch};
  const int repeated = folded ? batch.ndim - batch.summed : batch.ndim;
  for (int d = repeated; d < batch.ndim; d++) {
    buffer.view.batch_strides[d] = batch.entries(d + 1, batch.ndim) * rows * buffer.view.row_stride;
  }
  place(buffer, operand, repeated, capped_product(pitch, column_major ? cols : all_rows));
  return buffer;
}

Buffer BufferLayout::add_blocks(const View& operand, const Batch& batch, const Pattern& pattern, DType dtype) {
  const Geometry& geometry = pattern.geometry();
  const int64_t area = int64_t{geometry.block_rows} * geometry.block_cols;
  Buffer buffer{{.dtype = dtype, .row_stride = geometry.block_cols, .col_stride = 1, .block_stride = area}, batch};
  place(buffer, operand, batch.ndim, capped_product(area, pattern.blocks()));
  return buffer;
}

void BufferLayout::place(Buffer& buffer, const View& operand, int dimensions, int64_t elements) {
  for (int d = dimensions - 1; d >= 0; d--) {
    const bool broadcast = operand.batch_strides[d] == 0;
    if (broadcast) buffer.filled.shape[d] = 1;
    buffer.view.batch_strides[d] = broadcast ? 0 : elements;
    elements = capped_product(elements, buffer.filled.shape[d]);
  }
  buffer.view.data = workspace_ + bytes_;
  bytes_ += round_up(elements * size_of(buffer.view.dtype), 256);
}

int64_t BufferLayout::capped_product(int64_t a, int64_t b) {
  return b != 0 && a > kTooManyBytes / b ? kTooManyBytes : a * b;
}

}  // namespace bsgemm::cuda
