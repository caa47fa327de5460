// The epilogue in fp32, a run at a time, for any types and strides.
#pragma once

#include "cuda/parts/activations.cuh"
#include "cuda/parts/element.cuh"
#include "cuda/parts/vector.cuh"

namespace bsgemm::cuda {

class VectorWriter {
 public:
  /// Reads the device's scalars. The bias may lie along either side of the output.
  __device__ VectorWriter(const View& out, const Epilogue& epilogue)
      : out_(out), epilogue_(epilogue), alpha_(epilogue.alpha.read<float>()), beta_(read_beta<float>(epilogue)) {}

  /// `offset_in(view)` is where the run starts in a view shaped like the output.
  template <typename OffsetIn>
  __device__ void write(OffsetIn offset_in, VectorPart part, Vector<float> values) const {
    const auto add = [&](const View& view, float factor) {
      const Vector<float> added = load_vector<float>(view, offset_in(view), part);
#pragma unroll
      for (int i = 0; i < kVectorLength; i++) values.at[i] += factor * added.at[i];
    };
    const View& preactivation = epilogue_.preactivation;
    if (epilogue_.bias.data != nullptr) add(epilogue_.bias, 1);
    if (preactivation.data != nullptr) store_vector(preactivation, offset_in(preactivation), part, values);
    activate_all(epilogue_.activation, epilogue_.slope, out_.dtype, values.at);
#pragma unroll
    for (float& value : values.at) value *= alpha_;
    if (beta_ != 0) add(epilogue_.addend, beta_);
    store_vector(out_, offset_in(out_), part, values);
  }

 private:
  const View& out_;
  const Epilogue& epilogue_;
  float alpha_, beta_;
};

}  // namespace bsgemm::cuda
