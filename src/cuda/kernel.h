// What a family of product kernels offers to the back end, and what it gets from it.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "core/backend.h"

namespace bsgemm::cuda {

struct DeviceTraits {
  int ordinal = 0;
  int compute_capability = 0;  ///< major * 10 + minor.
  int multiprocessors = 0;
  bool runs_sm90a = false;
};

struct Launch {
  cudaStream_t stream = nullptr;
  const std::byte* tables = nullptr;
  std::byte* workspace = nullptr;  ///< 256-byte aligned, with any contents.

  template <typename T>
  [[nodiscard]] const T* table(size_t offset) const {
    return reinterpret_cast<const T*>(tables + offset);
  }
};

/// For laying out a call that is only described. It is aligned as a workspace is, and is never dereferenced.
inline std::byte* stand_in_workspace() {
  alignas(256) static constinit std::byte stand_in{};
  return &stand_in;
}

/// A family's choice for one product.
struct Choice {
  CallInfo info;
  int32_t candidate = 0;  ///< The family's own number for what it chose.
  int32_t staging = 0;    ///< The staging layer's own; the family under it leaves this 0.
};

/// One family of kernels, prepared for one layer. Both calls are thread-safe and take about a microsecond.
class Kernel {
 public:
  virtual ~Kernel() = default;
  /// Nothing if the family cannot run this product.
  [[nodiscard]] virtual std::optional<Choice> choose(const Product& product) const = 0;
  /// Queues the product on the current device, which is the layer's.
  virtual void launch(const Product& product, const Choice& choice, const Launch& launch) const = 0;
};

/// What may follow a family's name in a hint.
using VariantNames = std::vector<std::string_view>;

template <typename Variants>
VariantNames names_of(const Variants& variants) {
  VariantNames names;
  for (const auto& variant : variants) names.push_back(variant.name);
  return names;
}

}  // namespace bsgemm::cuda
