// Brings a product with 8-bit operands to a form that some family takes, by wider copies in the call's workspace.
//
// Widening to 16 bits is exact, so the scales wait for the sums. They go into a copy only where that is rounded anyway
// (under a gate), where they lie along the sum (backward_input), or where the copy is fp32.
#pragma once

#include <cstdint>
#include <optional>

#include "cuda/layer/staging/buffers.h"
#include "cuda/runtime/device_pattern.h"

namespace bsgemm::cuda {

/// A product's W.
struct WeightMatrix {
  int64_t rows, cols;
  const PatternTables* pattern;  ///< Null if it is dense.
};

enum class Widening : uint8_t {
  kInput,  ///< To 16 bits, for a family that reads 8-bit weights and applies both scales.
  kAll,    ///< For a family that knows neither. If scales remain, it leaves fp32 sums for a last kernel to finish.
};

class WidenedProduct {
 public:
  /// `workspace` is only dereferenced by the launches. Throws if the copies could fit no memory.
  WidenedProduct(const Product& product, const WeightMatrix& weights, Widening widening, std::byte* workspace);

  /// What the family is left with. Its workspace starts bytes() into ours.
  [[nodiscard]] const Product& inner() const { return inner_; }
  [[nodiscard]] size_t bytes() const { return layout_.bytes(); }
  [[nodiscard]] int32_t launches() const { return (a_ ? 1 : 0) + (b_ ? 1 : 0) + (sums_ ? 1 : 0); }

  /// Before the family's launch and after it. The tables are those of the pattern.
  void widen_inputs(const Launch& launch) const;
  void finish_output(const Launch& launch) const;

 private:
  [[nodiscard]] int64_t input_features() const;
  [[nodiscard]] int64_t output_features() const;

  const Product& product_;
  WeightMatrix weights_;
  Product inner_;
  BufferLayout layout_;
  std::optional<Buffer> a_, b_, sums_;
  View a_scales_, b_scales_;  ///< Those that go into the copies.
};

}  // namespace bsgemm::cuda
