// The backward pass through the activation and the router's weights.
#include "cuda/kernels/gemm/experts/element_types.cuh"
#include "cuda/kernels/gemm/experts/steps.h"
#include "cuda/kernels/gemm/grouped/derivative.cuh"
#include "cuda/parts/element.cuh"
#include "cuda/parts/vector.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/ptx/sm80/warp.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::experts {
namespace {

constexpr int kWarps = 4, kThreads = 32 * kWarps;

__device__ __forceinline__ int64_t slot_offset(const View& view, const Experts& layer, uint32_t slot) {
  const auto top = static_cast<uint32_t>(layer.top);
  return place_offset(view, {0, slot / top, slot % top});
}

template <typename Real>
struct Activated {
  Real value[1], derivative[1];
};

/// Out of line, which keeps the kernels small. Only the usual activation is unrolled.
template <typename Real>
__device__ __noinline__ Activated<Real> activate_one(Activation activation, Real slope, Real z) {
  Activated<Real> result{{z}, {}};
  grouped::activate_with_derivative(activation, slope, result.value, result.derivative);
  return result;
}

/// One vector of a row. Returns its share of the weight's gradient.
template <typename T, typename Real>
__device__ __forceinline__ Real differentiate(const HiddenGradient& work, int64_t row, int64_t col, Real weight) {
  const Experts& layer = work.layer;
  const VectorPart part{0, clipped(col, kVectorLength, layer.inner)};
  const auto at = [&](const View& view, int64_t first) {
    return static_cast<T*>(view.data) + place_offset(view, {0, row, first});
  };
  const View& z = layer.preactivation;
  LoadedVector<T> loaded_gradient, loaded_z, loaded_value;
  loaded_gradient.load(at(work.hidden, col), 1, part);
  loaded_z.load(at(z, col), z.col_stride, part);
  if (layer.gated) loaded_value.load(at(z, layer.inner + col), z.col_stride, part);

  Vector<Real> activated = loaded_z.widened(), dz, dvalue, hidden;
  if (std::is_same_v<Real, float> && layer.activation == Activation::kSilu) {
    grouped::activate_with_derivative(Activation::kSilu, Real{0}, activated.at, dz.at);
  } else {
    const Real slope = layer.slope.read<Real>();
#pragma unroll
    for (int i = 0; i < kVectorLength; i++) {
      const Activated<Real> result = activate_one(layer.activation, slope, activated.at[i]);
      activated.at[i] = result.value[0];
      dz.at[i] = result.derivative[0];
    }
  }
  const Vector<Real> gradients = loaded_gradient.widened(), values = loaded_value.widened();
  Real dot = 0;
#pragma unroll
  for (int i = 0; i < kVectorLength; i++) {
    const Real gradient = gradients.at[i], value = layer.gated ? values.at[i] : 1;
    dot = fma(gradient, activated.at[i] * value, dot);
    dz.at[i] *= weight * gradient * value;
    dvalue.at[i] = weight * gradient * activated.at[i];
    hidden.at[i] = weight * (activated.at[i] * value);
  }
  store_strided(at(work.dz, col), 1, part, converted<T>(dz));
  if (layer.gated) store_strided(at(work.dz, layer.inner + col), 1, part, converted<T>(dvalue));
  store_strided(at(work.hidden, col), 1, part, converted<T>(hidden));
  return dot;
}

/// A warp for each slot.
template <typename T>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 2 ? 6 : 3)
    hidden_gradient(const __grid_constant__ HiddenGradient work) {
  using Real = RealOf<T>;
  const Experts& layer = work.layer;
  launch_dependents_then_wait();
  for (int64_t index = thread_in_grid() / 32; index < layer.rows(); index += threads_in_grid() / 32) {
    const auto slot = static_cast<uint32_t>(index);
    Real dot = 0;
    if (const int32_t row = work.row_of_slot[slot]; row >= 0) {
      const Real weight = load_element<Real>(layer.weights, slot_offset(layer.weights, layer, slot));
#pragma unroll 1
      for (int64_t col = lane_index() * kVectorLength; col < layer.inner; col += 32 * kVectorLength) {
        dot += differentiate<T>(work, row, col, weight);
      }
    }
    dot = reduce_lanes(32, dot, [](Real a, Real b) { return a + b; });
    if (lane_index() == 0 && work.dweights.data != nullptr) {
      store_element(work.dweights, slot_offset(work.dweights, layer, slot), dot);
    }
  }
}

constexpr int kSlotLanes = 8;

__global__ void __launch_bounds__(kThreads)
    weights_gradient(const __grid_constant__ HiddenGradient work, const float* dots, int32_t parts) {
  launch_dependents_then_wait();
  const int64_t slot = thread_in_grid() / kSlotLanes;
  const int64_t row = slot < work.layer.rows() ? work.row_of_slot[slot] : -1;
  float dot = 0;
#pragma unroll 4
  for (int32_t part = lane_index() % kSlotLanes; part < (row < 0 ? 0 : parts); part += kSlotLanes)
    dot += dots[row * parts + part];
  dot = reduce_lanes(kSlotLanes, dot, [](float a, float b) { return a + b; });
  if (slot < work.layer.rows() && lane_index() % kSlotLanes == 0) {
    store_element(work.dweights, slot_offset(work.dweights, work.layer, static_cast<uint32_t>(slot)), dot);
  }
}

}  // namespace

void launch_hidden_gradient(const HiddenGradient& gradient, cudaStream_t stream) {
  launch_kernel(kernel_for(gradient.hidden.dtype, []<typename T>(T) { return &hidden_gradient<T>; }),
                strided_grid(ceil_div(gradient.layer.rows(), kWarps), kThreads), stream, gradient);
}

void launch_weights_gradient(const HiddenGradient& gradient, const float* dots, int32_t parts, cudaStream_t stream) {
  const auto ctas = static_cast<unsigned>(ceil_div(gradient.layer.rows() * kSlotLanes, kThreads));
  launch_kernel(weights_gradient, {ctas, kThreads}, stream, gradient, dots, parts);
}

}  // namespace bsgemm::cuda::experts
