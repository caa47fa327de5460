#include "harness/call.h"

namespace api_test {

Signature signature_of(int32_t function) {
  constexpr Signature kSignatures[] = {
      {"forward", "x", "w", "y"},
      {"backward_input", "dy", "w", "dx"},
      {"backward_weights", "x", "dy", "dw"},
      {"pack", "dense", nullptr, "packed"},
      {"unpack", "packed", nullptr, "dense"},
      {"backward_activation", "dy", "preactivation", "dz", false},
      {"backward_bias", "dz", nullptr, "dbias", false},
      {"backward_gate", "dw", "w", "dgate"},
      {"block_norms", "w", nullptr, "norms"},
      {"gemm", "a", "b", "c", false},
      {"chain", "a", "b", "e", false},
      {"grouped_forward", "x", "w", "y", false},
      {"grouped_backward_input", "dy", "w", "dx", false},
      {"grouped_backward_weights", "x", "dy", "dw", false},
      {"experts", "x", "up", "y", false},
      {"experts_backward", "x", "up", "dx", false},
  };
  return kSignatures[function - kForward];
}

bsgemm_options default_options() {
  bsgemm_options options{};
  options.size = sizeof options;
  return options;
}

bsgemm_status Call::run(void* stream) const {
  bsgemm_options on_stream = options;
  on_stream.stream = stream;
  return run_with(&on_stream);
}

bsgemm_status Call::run_with(const bsgemm_options* given) const {
  switch (function) {
    case kForward:
      return bsgemm_forward(plan, a, b, out, given);
    case kBackwardInput:
      return bsgemm_backward_input(plan, a, b, out, given);
    case kBackwardWeights:
      return bsgemm_backward_weights(plan, a, b, out, given);
    case kPack:
      return bsgemm_pack(plan, a, out, given);
    case kUnpack:
      return bsgemm_unpack(plan, a, out, given);
    case kBackwardActivation:
      return bsgemm_backward_activation(a, b, out, given);
    case kBackwardBias:
      return bsgemm_backward_bias(a, out, given);
    case kBackwardGate:
      return bsgemm_backward_gate(plan, a, b, out, given);
    case kGemm:
      return bsgemm_gemm(a, b, out, given);
    case kChain:
      return bsgemm_chain(plan, a, b, c, out, given);
    case kGroupedForward:
      return bsgemm_grouped_forward(a, b, c, out, given);
    case kGroupedBackwardInput:
      return bsgemm_grouped_backward_input(a, b, c, out, given);
    case kGroupedBackwardWeights:
      return bsgemm_grouped_backward_weights(a, b, c, out, given);
    case kExperts:
      return bsgemm_experts(a, b, c, layer.choice, layer.weights, out, given);
    case kExpertsBackward:
      return bsgemm_experts_backward(layer.dy, a, b, c, layer.choice, layer.weights, layer.preactivation, out,
                                     layer.dup, layer.ddown, layer.dweights, given);
    default:
      return bsgemm_block_norms(plan, a, out, given);
  }
}

bsgemm_status Call::query_with(const bsgemm_options* given, bsgemm_call_info& info) const {
  info.size = sizeof info;
  if (function == kGemm) return bsgemm_query_gemm(a, b, out, given, &info);
  if (function == kChain) return bsgemm_query_chain(plan, a, b, c, out, given, &info);
  if (function == kExperts) return bsgemm_query_experts(a, b, c, layer.choice, layer.weights, out, given, &info);
  if (function == kExpertsBackward) {
    return bsgemm_query_experts_backward(layer.dy, a, b, c, layer.choice, layer.weights, layer.preactivation, out,
                                         layer.dup, layer.ddown, layer.dweights, given, &info);
  }
  if (function >= kGroupedForward) {
    return bsgemm_query_grouped(function - kGroupedForward + kForward, a, b, c, out, given, &info);
  }
  return bsgemm_query_product(function, plan, a, b, out, given, &info);
}

}  // namespace api_test
