// The epilogue, an element at a time, for any types and strides.
#pragma once

#include <cstdint>

#include "core/activation.h"
#include "cuda/parts/element.cuh"
#include "cuda/runtime/views.h"

namespace bsgemm::cuda {

/// One copy of the transcendental functions for all of a file's kernels, which keeps them small and quick to compile.
template <typename Real>
__device__ __noinline__ Real activate_out_of_line(Activation activation, Real z, Real slope) {
  return activate(activation, z, slope);
}

/// Writes a region of one output matrix. Rows and columns count from the region's corner.
template <typename Real>
class ElementWriter {
 public:
  /// `entry` counts over the batch's kept dimensions. Reads the device's scalars.
  __device__ ElementWriter(const View& out, const Epilogue& epilogue, const Batch& batch, int64_t entry,
                           const Place& corner)
      : out_(out),
        epilogue_(epilogue),
        alpha_(epilogue.alpha.read<Real>()),
        beta_(read_beta<Real>(epilogue)),
        slope_(epilogue.slope.read<Real>()),
        bias_corner_(corner.col * epilogue.bias.col_stride) {
    const auto corner_in = [&](const View& view) {
      return entry_offset(view, batch, 0, batch.ndim - batch.summed, entry) + place_offset(view, corner);
    };
    out_corner_ = corner_in(out);
    addend_corner_ = corner_in(epilogue.addend);
    preactivation_corner_ = corner_in(epilogue.preactivation);
  }

  /// Apart from write(), so that a caller can have several in flight.
  [[nodiscard]] __device__ Real read_addend(int row, int col) const {
    if (beta_ == 0) return 0;
    return load_element<Real>(epilogue_.addend, addend_corner_ + place_offset(epilogue_.addend, {0, row, col}));
  }

  __device__ void write(int row, int col, Real product, Real addend) const {
    const Place place{0, row, col};
    Real z = product;
    if (epilogue_.bias.data != nullptr) {
      z += load_element<Real>(epilogue_.bias, bias_corner_ + col * epilogue_.bias.col_stride);
    }
    if (epilogue_.preactivation.data != nullptr) {
      store_element(epilogue_.preactivation, preactivation_corner_ + place_offset(epilogue_.preactivation, place), z);
    }
    if (epilogue_.activation != Activation::kNone) z = activate_out_of_line(epilogue_.activation, z, slope_);
    store_element(out_, out_corner_ + place_offset(out_, place), beta_ == 0 ? alpha_ * z : alpha_ * z + beta_ * addend);
  }

  __device__ void write(int row, int col, Real product) const { write(row, col, product, read_addend(row, col)); }

 private:
  const View& out_;
  const Epilogue& epilogue_;
  Real alpha_, beta_, slope_;
  int64_t bias_corner_, out_corner_ = 0, addend_corner_ = 0, preactivation_corner_ = 0;
};

}  // namespace bsgemm::cuda
