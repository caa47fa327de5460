// The epilogue, which every product ends with, and its two writers for any types and strides. The Hopper kernels have
// writers of their own, which go through shared memory and TMA.
#pragma once

#include <cstdint>

#include "cuda/parts/activations.cuh"
#include "cuda/parts/element.cuh"
#include "cuda/parts/static_switch.cuh"
#include "cuda/parts/vector.cuh"

namespace bsgemm::cuda {

/// One copy of the transcendental functions for all of a file's kernels, which keeps them small and quick to compile.
template <typename Real>
__device__ __noinline__ Real activate_out_of_line(Activation activation, Real z, Real slope) {
  return activate(activation, z, slope);
}

/// out = alpha * activation(values + bias) + beta * addend, over the values that one thread holds. The callables know
/// where those belong: `store(false)` writes the pre-activation, and `store(true)` adds the addend and writes the
/// output. kOneStore is for a `store` too long to have twice in a kernel. A kernel that takes 8-bit operands has scaled
/// the values by then: see scales.cuh.
template <bool kOneStore = false, typename Real, int kCount, typename Alpha, typename AddBias, typename Store>
__device__ __forceinline__ void run_epilogue(const Epilogue& epilogue, const View& out, Real (&values)[kCount],
                                             Alpha alpha, AddBias add_bias, Store store) {
  if (epilogue.bias.data != nullptr) add_bias();
  if (!kOneStore && epilogue.preactivation.data != nullptr) store(false);
#pragma unroll 1
  for (bool is_output = !kOneStore || epilogue.preactivation.data == nullptr;; is_output = true) {
    if (is_output) {
      if constexpr (kCount > 1) {
        activate_all(epilogue.activation, epilogue.slope, out.dtype, values);
      } else if (epilogue.activation != Activation::kNone) {
        values[0] = activate_out_of_line(epilogue.activation, values[0], epilogue.slope.read<Real>());
      }
      scale_all(alpha(), values);
    }
    store(is_output);
    if (is_output) return;
  }
}

/// Writes a tile of one output matrix, an element at a time. Rows and columns count from the tile's corner.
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
    Real z[] = {product};
    const auto add_bias = [&] {
      z[0] += load_element<Real>(epilogue_.bias, bias_corner_ + col * epilogue_.bias.col_stride);
    };
    run_epilogue(
        epilogue_, out_, z, [&] { return alpha_; }, add_bias,
        [&](bool is_output) BSGEMM_INLINED {
          const View& view = is_output ? out_ : epilogue_.preactivation;
          store_element(view, (is_output ? out_corner_ : preactivation_corner_) + place_offset(view, place),
                        is_output && beta_ != 0 ? fma(beta_, addend, z[0]) : z[0]);
        });
  }

  __device__ void write(int row, int col, Real product) const { write(row, col, product, read_addend(row, col)); }

 private:
  const View& out_;
  const Epilogue& epilogue_;
  Real alpha_, beta_;
  int64_t bias_corner_, out_corner_ = 0, addend_corner_ = 0, preactivation_corner_ = 0;
};

/// Writes fp32 values, a vector at a time.
class VectorWriter {
 public:
  /// Reads the device's scalars. The bias may lie along either side of the output.
  __device__ VectorWriter(const View& out, const Epilogue& epilogue)
      : out_(out), epilogue_(epilogue), alpha_(epilogue.alpha.read<float>()), beta_(read_beta<float>(epilogue)) {}

  /// `offset_in(view)` is where the vector starts in a view shaped like the output.
  template <typename OffsetIn>
  __device__ void write(OffsetIn offset_in, VectorPart part, Vector<float> values) const {
    const auto add = [&](const View& view, float factor) {
      const Vector<float> added = load_vector<float>(view, offset_in(view), part);
#pragma unroll
      for (int i = 0; i < kVectorLength; i++) values.at[i] += factor * added.at[i];
    };
    const auto store = [&](bool is_output) BSGEMM_INLINED {
      if (is_output && beta_ != 0) add(epilogue_.addend, beta_);
      const View& view = is_output ? out_ : epilogue_.preactivation;
      store_vector(view, offset_in(view), part, values);
    };
    run_epilogue(epilogue_, out_, values.at, [&] { return alpha_; }, [&] { add(epilogue_.bias, 1); }, store);
  }

 private:
  const View& out_;
  const Epilogue& epilogue_;
  float alpha_, beta_;
};

}  // namespace bsgemm::cuda
