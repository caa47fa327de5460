// The sparse layers among a checkpoint's tensors. docs/checkpoints.md describes the format.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/pattern.h"
#include "core/problem.h"
#include "io/safetensors.h"

namespace bsgemm::io {

struct StoredValues : StoredTensor {
  DType type = DType::kF32;
};

/// A layer whose entries agree with each other. Only its values are still on the disk.
struct StoredLayer {
  std::string name;
  int32_t format = 0;
  Geometry geometry;
  Storage storage = Storage::kPacked;
  std::optional<Activation> activation;  ///< Release 1.0 did not save it.
  std::optional<double> slope;
  std::vector<uint8_t> mask;
  StoredValues weight;
  std::optional<StoredValues> bias, gate, scale;
  DType dtype = DType::kF32;         ///< The plan's.
  std::optional<DType> input_dtype;  ///< The 8-bit type that the model quantised its inputs to.
};

/// Sorted by name.
std::vector<StoredLayer> find_layers(const StoredTensors& tensors);

}  // namespace bsgemm::io
