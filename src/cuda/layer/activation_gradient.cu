#include <cstdint>
#include <utility>

#include "core/activation.h"
#include "cuda/layer/gradients.h"
#include "cuda/parts/vector.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda {
namespace {

constexpr int kThreads = 256;

/// fp64's functions are long, so it shares one copy of them.
__device__ __noinline__ double derivative(Activation activation, double z, double slope) {
  return activation_derivative(activation, z, slope);
}

__device__ __forceinline__ float derivative(Activation activation, float z, float slope) {
  return activation_derivative(activation, z, slope);
}

/// Branches on the activation once for the vector, so that its elements' long chains of arithmetic overlap.
template <typename Real>
__device__ __forceinline__ Vector<Real> gradient_of(Activation activation, Real alpha, Real slope, Vector<Real> dy,
                                                    const Vector<Real>& z) {
  const auto apply = [&](Activation known) {
#pragma unroll
    for (int i = 0; i < kVectorLength; i++) dy.at[i] = alpha * dy.at[i] * derivative(known, z.at[i], slope);
    return dy;
  };
  switch (activation) {
    case Activation::kRelu:
      return apply(Activation::kRelu);
    case Activation::kLeakyRelu:
      return apply(Activation::kLeakyRelu);
    case Activation::kGelu:
      return apply(Activation::kGelu);
    case Activation::kGeluTanh:
      return apply(Activation::kGeluTanh);
    case Activation::kSilu:
      return apply(Activation::kSilu);
    case Activation::kNone:
      break;
  }
  return apply(Activation::kNone);
}

template <typename Real>
__global__ void __launch_bounds__(kThreads)
    activation_gradient(const __grid_constant__ ActivationGradient gradient, const VectorGrid grid) {
  launch_dependents_then_wait();
  const Real alpha = gradient.epilogue.alpha.read<Real>();
  const Real slope = gradient.epilogue.slope.read<Real>();
  for (int64_t index = thread_in_grid(); index < grid.vectors; index += threads_in_grid()) {
    const VectorPlace place = grid[index];
    const auto offset_in = [&](const View& view) { return vector_offset(view, gradient.batch, place); };
    const Vector<Real> z = load_vector<Real>(gradient.preactivation, offset_in(gradient.preactivation), place.part);
    const Vector<Real> dy = load_vector<Real>(gradient.dy, offset_in(gradient.dy), place.part);
    store_vector(gradient.dz, offset_in(gradient.dz), place.part,
                 gradient_of(gradient.epilogue.activation, alpha, slope, dy, z));
  }
}

/// For operands that are flat. With 16-bit types, finding vectors in general views would take longer than moving them.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    flat_activation_gradient(const __grid_constant__ ActivationGradient gradient, const VectorGrid grid) {
  launch_dependents_then_wait();
  const auto alpha = gradient.epilogue.alpha.read<float>();
  const auto slope = gradient.epilogue.slope.read<float>();
  for (int64_t index = thread_in_grid(); index < grid.vectors; index += threads_in_grid()) {
    const auto start_in = [&](const View& view) { return static_cast<T*>(view.data) + index * kVectorLength; };
    const Vector<float> z = converted<float>(load_aligned(start_in(gradient.preactivation)));
    const Vector<float> dy = converted<float>(load_aligned(start_in(gradient.dy)));
    store_aligned(start_in(gradient.dz), converted<T>(gradient_of(gradient.epilogue.activation, alpha, slope, dy, z)));
  }
}

/// Whether each operand is one aligned array of whole vectors, all of the same type.
bool is_flat(const ActivationGradient& gradient) {
  const auto flat = [&](const View& view) {
    return view.dtype == gradient.dz.dtype && view.col_stride == 1 &&
           (gradient.rows == 1 || view.row_stride == gradient.cols) && reinterpret_cast<uintptr_t>(view.data) % 16 == 0;
  };
  return gradient.batch.ndim == 0 && gradient.cols % kVectorLength == 0 && flat(gradient.dy) &&
         flat(gradient.preactivation) && flat(gradient.dz);
}

auto* kernel_for(const ActivationGradient& gradient) {
  const DType dtype = gradient.dz.dtype;
  if (is_16_bit_float(dtype) && is_flat(gradient)) {
    return dtype == DType::kF16 ? &flat_activation_gradient<__half> : &flat_activation_gradient<__nv_bfloat16>;
  }
  return dtype == DType::kF64 ? &activation_gradient<double> : &activation_gradient<float>;
}

}  // namespace

void launch_activation_gradient(ActivationGradient gradient, cudaStream_t stream) {
  if (is_column_major(gradient.dz)) {
    std::swap(gradient.rows, gradient.cols);
    for (View* view : {&gradient.dy, &gradient.preactivation, &gradient.dz}) *view = transposed(*view);
  }
  const VectorGrid grid(gradient.batch, gradient.rows, gradient.cols);
  if (grid.vectors == 0) return;
  launch_kernel(kernel_for(gradient), strided_grid(ceil_div(grid.vectors, kThreads), kThreads), stream, gradient, grid);
}

}  // namespace bsgemm::cuda
