// The arguments of any function that works on tensors, in one form, so that a test can run, copy or corrupt them.
#pragma once

#include <cstdint>

#include "bsgemm.h"

namespace api_test {

inline constexpr int32_t kForward = BSGEMM_PRODUCT_FORWARD;
inline constexpr int32_t kBackwardInput = BSGEMM_PRODUCT_BACKWARD_INPUT;
inline constexpr int32_t kBackwardWeights = BSGEMM_PRODUCT_BACKWARD_WEIGHTS;
inline constexpr int32_t kPack = 4;
inline constexpr int32_t kUnpack = 5;
inline constexpr int32_t kBackwardActivation = 6;
inline constexpr int32_t kBackwardBias = 7;
inline constexpr int32_t kBackwardGate = 8;
inline constexpr int32_t kBlockNorms = 9;
inline constexpr int32_t kGemm = 10;
inline constexpr int32_t kChain = 11;
inline constexpr int32_t kGroupedForward = 12;
inline constexpr int32_t kGroupedBackwardInput = 13;
inline constexpr int32_t kGroupedBackwardWeights = 14;
inline constexpr int32_t kExperts = 15;
inline constexpr int32_t kExpertsBackward = 16;

inline constexpr int32_t kProducts[] = {kForward, kBackwardInput, kBackwardWeights};
inline constexpr int32_t kStorages[] = {BSGEMM_STORAGE_PACKED, BSGEMM_STORAGE_DENSE};

/// A function's name and those of its tensors, as the header has them. `b` is null if it has one input.
struct Signature {
  const char *name, *a, *b, *out;
  bool takes_plan = true;
};

Signature signature_of(int32_t function);
bsgemm_options default_options();

/// Those of the layer of experts that a Call has no other place for.
struct ExpertsArguments {
  const bsgemm_tensor *choice = nullptr, *weights = nullptr, *preactivation = nullptr;
  const bsgemm_tensor *dy = nullptr, *dup = nullptr, *ddown = nullptr, *dweights = nullptr;
};

struct Call {
  int32_t function = kForward;
  const bsgemm_plan* plan = nullptr;  ///< The chain's mask, too.
  const bsgemm_tensor* a = nullptr;
  const bsgemm_tensor* b = nullptr;
  const bsgemm_tensor* out = nullptr;
  const bsgemm_tensor* c = nullptr;  ///< The chain's third input, the groups' ends, or the experts' `down`.
  ExpertsArguments layer;
  bsgemm_options options = default_options();

  /// Whether it has a query and takes a workspace.
  [[nodiscard]] bool is_product() const { return function <= kBackwardWeights || function >= kGemm; }
  [[nodiscard]] bsgemm_status run(void* stream = nullptr) const;
  /// With other options than its own, which may be null or of a later version.
  [[nodiscard]] bsgemm_status run_with(const bsgemm_options* given) const;
  [[nodiscard]] bsgemm_status query(bsgemm_call_info& info) const { return query_with(&options, info); }
  [[nodiscard]] bsgemm_status query_with(const bsgemm_options* given, bsgemm_call_info& info) const;
};

}  // namespace api_test
