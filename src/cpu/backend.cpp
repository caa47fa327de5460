#include "cpu/backend.h"

#include <memory>

#include "cpu/attention/attention.h"
#include "cpu/chain/chain.h"
#include "cpu/experts/experts.h"
#include "cpu/experts/grouped.h"
#include "cpu/gemm/gemm.h"
#include "cpu/layer/gradients.h"
#include "cpu/layer/quantize.h"
#include "cpu/layer/repack.h"
#include "cpu/runtime/thread_pool.h"
#include "cpu/sddmm/sddmm.h"
#include "cpu/spmm/decode.h"
#include "cpu/spmm/panels.h"

namespace bsgemm::cpu {
namespace {

/// Scratch memory depends on the thread count, so the kernels allocate it and ask for no workspace.
CallInfo named(CallInfo info, const InstructionSet& set) {
  info.family = kFamily;
  info.variant = set.name;
  return info;
}

class CpuLayer final : public PreparedLayer {
 public:
  explicit CpuLayer(const Layer& layer)
      : pattern_(layer.pattern),
        set_(choose_instruction_set(layer.kernel_hint)),
        forward_(pattern_, ProductKind::kForward),
        backward_input_(pattern_, ProductKind::kBackwardInput),
        backward_weights_(pattern_, layer.dtype, set_) {}

  [[nodiscard]] const Pattern& pattern() const { return pattern_; }

  [[nodiscard]] CallInfo describe(const Product& product) const override {
    return named(describe_tiles(product), set_);
  }

  void run(const Product& product, const Execution& execution) const override {
    if (product.kind == ProductKind::kBackwardWeights) {
      backward_weights_.run(product, execution.threads);
    } else if (is_decode(oriented(product), product, set_)) {
      run_decode(oriented(product), product, set_, execution.threads);
    } else {
      run_panels(oriented(product), product, set_, execution.threads);
    }
  }
  void run(const Repack& problem, const Execution& execution) const override {
    repack(pattern_, problem, execution.threads);
  }
  void run(const BlockSums& sums, const Execution& execution) const override {
    sum_blocks(pattern_, sums, execution.threads);
  }
  void run(const Quantization& quantization, const Execution& execution) const override {
    quantize_weights(pattern_, quantization, execution.threads);
  }

 private:
  [[nodiscard]] const OrientedPattern& oriented(const Product& product) const {
    return product.kind == ProductKind::kForward ? forward_ : backward_input_;
  }

  [[nodiscard]] CallInfo describe_tiles(const Product& product) const {
    if (product.kind == ProductKind::kBackwardWeights) return backward_weights_.describe();
    const OrientedPattern& pattern = oriented(product);
    return is_decode(pattern, product, set_) ? describe_decode(pattern, product)
                                             : describe_panels(pattern, product, set_);
  }

  const Pattern& pattern_;
  const InstructionSet& set_;
  OrientedPattern forward_, backward_input_;
  Sddmm backward_weights_;
};

const Pattern* pattern_of(const PreparedLayer* mask) {
  return mask != nullptr ? &static_cast<const CpuLayer*>(mask)->pattern() : nullptr;
}

class CpuBackend final : public Backend {
 public:
  [[nodiscard]] DeviceDescription description() const override { return {.name = "CPU", .processors = usable_cpus()}; }
  /// Telling a GPU's pointer from the host's would mean waking the driver.
  void check_reachable(const void* /*pointer*/, std::string_view /*name*/, void* /*stream*/) const override {}
  [[nodiscard]] std::unique_ptr<PreparedLayer> prepare(const Layer& layer) const override {
    return std::make_unique<CpuLayer>(layer);
  }
  [[nodiscard]] CallInfo describe(const DenseLayer& layer, const Product& product) const override {
    const InstructionSet& set = choose_instruction_set(layer.preferences.kernel_hint);
    return named(describe_gemm(GemmProblem::of(layer, product), set), set);
  }
  void run(const DenseLayer& layer, const Product& product, const Execution& execution) const override {
    const InstructionSet& set = choose_instruction_set(layer.preferences.kernel_hint);
    Gemm::prepare(GemmProblem::of(layer, product), set, execution.threads)->run(product.batch.kept_entries());
  }

  [[nodiscard]] CallInfo describe(const Chain& chain, const PreparedLayer* mask,
                                  const Preferences& preferences) const override {
    const InstructionSet& set = choose_instruction_set(preferences.kernel_hint);
    return named(describe_chain(chain, pattern_of(mask), set), set);
  }
  void run(const Chain& chain, const PreparedLayer* mask, const Preferences& preferences,
           const Execution& execution) const override {
    run_chain(chain, pattern_of(mask), choose_instruction_set(preferences.kernel_hint), execution.threads);
  }

  [[nodiscard]] CallInfo describe(const Attention& attention, const Preferences& preferences) const override {
    return named(describe_attention(attention), choose_instruction_set(preferences.kernel_hint));
  }
  void run(const Attention& attention, const Preferences& preferences, const Execution& execution) const override {
    run_attention(attention, choose_instruction_set(preferences.kernel_hint), execution.threads);
  }
  [[nodiscard]] CallInfo describe(const AttentionBackward& backward, const Preferences& preferences) const override {
    return describe(backward.forward, preferences);
  }
  void run(const AttentionBackward& backward, const Preferences& preferences,
           const Execution& execution) const override {
    run_attention_backward(backward, choose_instruction_set(preferences.kernel_hint), execution.threads);
  }
  [[nodiscard]] CallInfo describe(const Selection& /*selection*/, const Preferences& preferences) const override {
    return named({}, choose_instruction_set(preferences.kernel_hint));
  }
  void run(const Selection& selection, const Preferences& preferences, const Execution& execution) const override {
    run_selection(selection, choose_instruction_set(preferences.kernel_hint), execution.threads);
  }

  [[nodiscard]] CallInfo describe(const GroupedProduct& grouped, const Preferences& preferences) const override {
    return named(describe_grouped(grouped), choose_instruction_set(preferences.kernel_hint));
  }
  void run(const GroupedProduct& grouped, const Preferences& preferences, const Execution& execution) const override {
    Grouped::prepare(grouped, choose_instruction_set(preferences.kernel_hint), execution.threads)->run();
  }
  [[nodiscard]] CallInfo describe(const Experts& /*layer*/, const Preferences& preferences) const override {
    return named({}, choose_instruction_set(preferences.kernel_hint));
  }
  void run(const Experts& layer, const Preferences& preferences, const Execution& execution) const override {
    run_experts(layer, choose_instruction_set(preferences.kernel_hint), execution.threads);
  }
  [[nodiscard]] CallInfo describe(const ExpertsBackward& backward, const Preferences& preferences) const override {
    return describe(backward.forward, preferences);
  }
  void run(const ExpertsBackward& backward, const Preferences& preferences, const Execution& execution) const override {
    run_experts_backward(backward, choose_instruction_set(preferences.kernel_hint), execution.threads);
  }

  void run(const ActivationGradient& gradient, const Execution& execution) const override {
    differentiate_activation(gradient, execution.threads);
  }
  void run(const BiasGradient& gradient, const Execution& execution) const override {
    sum_columns(gradient, execution.threads);
  }
  void run(const Quantization& quantization, const Execution& execution) const override {
    quantize_rows(quantization, execution.threads);
  }
};

}  // namespace

const Backend& backend() {
  // Never destroyed, since finalizers may call in while the process exits.
  static const auto* const kInstance = new CpuBackend;
  return *kInstance;
}

}  // namespace bsgemm::cpu
