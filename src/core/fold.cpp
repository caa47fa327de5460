#include "core/fold.h"

#include <cstdlib>

#include "core/error.h"

namespace bsgemm {

View inner_view(const Tensor& tensor, Inner inner) {
  const auto stride = [&](int dim) { return dim < dims_of(inner) ? tensor.stride(dim) : 0; };
  return {.data = tensor.data,
          .dtype = tensor.dtype,
          .row_stride = stride(1),
          .col_stride = stride(0),
          .block_stride = stride(2)};
}

bool Folder::Axis::continues_as(const Axis& outer) const {
  if (extent * outer.extent > kMaxExtent) return false;
  for (int view = 0; view < kMaxViews; view++) {
    if (outer.strides[view] != strides[view] * extent) return false;
  }
  return true;
}

Folder::Folder(const Shape& batch, int64_t rows) : axis_count_(batch.ndim + 1) {
  axes_[0].extent = rows;
  axes_[0].holds_rows = true;
  for (int dim = 0; dim < batch.ndim; dim++) axes_[dim + 1].extent = batch[dim];
}

void Folder::add(View& view, const Tensor& tensor, Inner inner) {
  if (view_count_ == kMaxViews) fail(BSGEMM_INTERNAL_ERROR, "a call folds more than ", kMaxViews, " views");
  const int index = view_count_++;
  const bool weights = inner == Inner::kMatrix || inner == Inner::kBlocks;
  view = inner_view(tensor, inner);
  views_[index] = &view;
  is_weights_[index] = weights;
  axes_[0].strides[index] = weights ? 0 : view.row_stride;
  for (int axis = 1; axis < axis_count_; axis++) {
    const int64_t stride = tensor.stride(dims_of(inner) + axis - 1);
    axes_[axis].strides[index] = stride;
    axes_[axis].moves_weights |= weights && stride != 0;
  }
}

void Folder::fold(Batch& batch) {
  merge();
  set_batch(batch);
}

void Folder::fold(Batch& batch, int64_t& rows) {
  merge();
  // M itself unless it was 1; then the longest axis that can stand for it.
  int chosen = -1;
  for (int index = 0; index < axis_count_; index++) {
    const Axis& axis = axes_[index];
    if (axis.moves_weights) continue;
    if (axis.holds_rows) {
      chosen = index;
      break;
    }
    if (chosen < 0 || axis.extent > axes_[chosen].extent) chosen = index;
  }
  const Axis row_axis = take(chosen);
  rows = row_axis.extent;
  set_rows(row_axis);
  set_batch(batch);
}

void Folder::fold_elements(Batch& batch, int64_t& rows, int64_t& cols) {
  merge();
  const Axis col_axis = take_densest();
  const Axis row_axis = take_densest();
  cols = col_axis.extent;
  rows = row_axis.extent;
  for (int view = 0; view < view_count_; view++) views_[view]->col_stride = col_axis.strides[view];
  set_rows(row_axis);
  set_batch(batch);
}

void Folder::merge() {
  bool sums_nothing = false;
  for (int index = 0; index < axis_count_; index++) sums_nothing |= axes_[index].extent == 0;
  for (int index = axis_count_ - 1; index >= 0; index--) {
    if (axes_[index].extent == 1 || (sums_nothing && axes_[index].summed())) take(index);
  }
  while (merge_one_pair()) {
  }
  if (sums_nothing) axes_[axis_count_++] = {.extent = 0, .holds_rows = true};
}

bool Folder::merge_one_pair() {
  for (int inner = 0; inner < axis_count_; inner++) {
    for (int outer = 0; outer < axis_count_; outer++) {
      if (inner == outer || !axes_[inner].continues_as(axes_[outer])) continue;
      axes_[inner].extent *= axes_[outer].extent;
      axes_[inner].holds_rows |= axes_[outer].holds_rows;
      take(outer);
      return true;
    }
  }
  return false;
}

/// Removes an axis; a negative index gives one of extent 1.
Folder::Axis Folder::take(int index) {
  if (index < 0) return {};
  const Axis axis = axes_[index];
  for (int next = index + 1; next < axis_count_; next++) axes_[next - 1] = axes_[next];
  axis_count_--;
  return axis;
}

Folder::Axis Folder::take_densest() {
  int densest = axis_count_ - 1;
  for (int index = 0; index < axis_count_; index++) {
    if (std::abs(axes_[index].strides[0]) < std::abs(axes_[densest].strides[0])) densest = index;
  }
  return take(densest);
}

void Folder::set_rows(const Axis& axis) {
  for (int view = 0; view < view_count_; view++) {
    if (!is_weights_[view]) views_[view]->row_stride = axis.strides[view];
  }
}

void Folder::set_batch(Batch& batch) const {
  for (const bool summed : {false, true}) {
    for (int index = axis_count_ - 1; index >= 0; index--) {
      const Axis& axis = axes_[index];
      if (axis.summed() != summed) continue;
      for (int view = 0; view < view_count_; view++) views_[view]->batch_strides[batch.ndim] = axis.strides[view];
      batch.shape[batch.ndim++] = axis.extent;
      batch.summed += summed ? 1 : 0;
    }
  }
}

}  // namespace bsgemm
