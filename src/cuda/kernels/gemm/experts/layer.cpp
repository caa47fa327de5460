#include "cuda/kernels/gemm/experts/layer.h"

#include <algorithm>

#include "cuda/kernels/gemm/experts/steps.h"
#include "cuda/runtime/workspace_layout.h"

namespace bsgemm::cuda::experts {
namespace {

using grouped::FusedGradient;
using grouped::GroupedCall;

/// Takes a call's steps in order, and adds up their launches. They share the workspace after its first `taken` bytes.
class Sequence {
 public:
  Sequence(const Kernels& kernels, const Launch* launch, size_t taken)
      : kernels_(kernels), queues_(launch != nullptr), taken_(taken) {
    if (queues_) launch_ = {launch->stream, nullptr, launch->workspace + taken};
  }

  [[nodiscard]] CallInfo info() const {
    CallInfo info = first_product_.value_or(CallInfo{.family = "simt"});
    info.workspace_bytes = taken_ + scratch_bytes_;
    info.launches = launches_;
    return info;
  }

  void route(const Routing& routing, const SortedWeights& sorted = {}) {
    add(describe_routing(routing), [&] { launch_routing(routing, sorted, launch_); });
  }

  /// Returns whether the product's family has computed the `gradient` too.
  bool multiply(const std::optional<GroupedProduct>& product, const std::optional<FusedGradient>& gradient = {}) {
    if (!product) return false;
    const GroupedCall call{grouped::as_gemm(*product), kernels_.preferences, product->product.kind, gradient,
                           last_family_};
    const auto chosen = kernels_.families.choose(call, kernels_.preferences.kernel_hint, call.called_as);
    if (!first_product_) first_product_ = chosen.choice.info;
    add(chosen.choice.info, [&] { chosen.family->launch(call, chosen.choice, launch_); });
    last_family_ = chosen.choice.info.family;
    if (product->fills_rest && !call.gemm.sums_rows) {
      add_kernel([&](cudaStream_t stream) { launch_rest(call.gemm, kernels_.gpu, stream); });
    }
    return gradient && chosen.choice.candidate == grouped::kFusesGradient;
  }

  void combine(const std::optional<Combination>& combination) {
    if (combination) add_kernel([&](cudaStream_t stream) { launch_combination(*combination, stream); });
  }

  template <typename Queue>
  void add_kernel(Queue queue) {
    add({.launches = 1}, [&] { queue(launch_.stream); });
  }

 private:
  template <typename Queue>
  void add(const CallInfo& step, Queue queue) {
    scratch_bytes_ = std::max(scratch_bytes_, step.workspace_bytes);
    launches_ += step.launches;
    if (queues_) queue();
  }

  const Kernels& kernels_;
  bool queues_;
  Launch launch_;
  size_t taken_, scratch_bytes_ = 0;
  int32_t launches_ = 0;
  std::optional<CallInfo> first_product_;
  std::string_view last_family_;
};

std::byte* workspace_of(const Launch* launch) { return launch != nullptr ? launch->workspace : stand_in_workspace(); }

}  // namespace

CallInfo run(const GroupedProduct& product, const Kernels& kernels, const Launch* launch) {
  Sequence sequence(kernels, launch, 0);
  sequence.multiply(product);
  return sequence.info();
}

CallInfo run(const Experts& layer, const Kernels& kernels, const Launch* launch) {
  const ExpertsSteps steps = steps_of(layer, workspace_of(launch));
  Sequence sequence(kernels, launch, steps.bytes);
  sequence.route(steps.routing);
  sequence.multiply(steps.up);
  sequence.multiply(steps.down);
  sequence.combine(steps.y);
  return sequence.info();
}

CallInfo run(const ExpertsBackward& backward, const Kernels& kernels, const Launch* launch) {
  const Experts& layer = backward.forward;
  const ExpertsBackwardSteps steps = steps_of(backward, workspace_of(launch));
  WorkspaceLayout layout(workspace_of(launch), steps.bytes);
  const auto dot_parts = static_cast<int32_t>(ceil_div(layer.inner, FusedGradient::kDotCols));
  SortedWeights sorted{layer.weights};
  std::optional<FusedGradient> offered;
  if (layer.gated && is_16_bit_float(layer.x.dtype)) {
    sorted.weight_of_row = layout.add<float>(layer.rows());
    offered = {layer.preactivation, steps.dz.dz,          layer.activation,
               layer.slope,         sorted.weight_of_row, layout.add<float>(layer.rows(), dot_parts)};
  }
  Sequence sequence(kernels, launch, layout.bytes());
  sequence.route(steps.routing, sorted);
  if (!sequence.multiply(steps.dhidden, offered)) {
    sequence.add_kernel([&](cudaStream_t stream) { launch_hidden_gradient(steps.dz, stream); });
  } else if (offered && backward.dweights.data != nullptr) {
    sequence.add_kernel(
        [&](cudaStream_t stream) { launch_weights_gradient(steps.dz, offered->dots, dot_parts, stream); });
  }
  sequence.multiply(steps.ddown);
  sequence.multiply(steps.dup);
  sequence.multiply(steps.drows);
  sequence.combine(steps.dx);
  return sequence.info();
}

}  // namespace bsgemm::cuda::experts
