// Finds the kernels for a product with 8-bit operands: those that read them as they are, or else any others, after a
// widening copy.
#pragma once

#include <optional>
#include <string_view>

#include "cuda/layer/staging/widened_product.h"
#include "cuda/runtime/dense_product.h"

namespace bsgemm::cuda {

template <typename Problem>
struct KernelSet {
  const Families<Problem>& families;
  const std::byte* tables = nullptr;
};

/// `as_problem(product)` is what the families take. Everything that it is given outlives it.
template <typename Problem, typename AsProblem>
class QuantizedCall {
 public:
  /// The tables of `wide` have the pattern of `weights`.
  QuantizedCall(const Product& product, const WeightMatrix& weights, std::string_view hint,
                const KernelSet<Problem>& quantized, const KernelSet<Problem>& wide, AsProblem as_problem)
      : product_(product),
        weights_(weights),
        hint_(hint),
        quantized_(quantized),
        wide_(wide),
        as_problem_(as_problem),
        route_(best_route()) {}

  [[nodiscard]] const CallInfo& info() const { return route_.info; }

  void launch(cudaStream_t stream, std::byte* workspace) const {
    const auto& [family, choice] = route_.chosen;
    if (!route_.widening) {
      family->launch(as_problem_(product_), choice, {stream, quantized_.tables, workspace});
      return;
    }
    const WidenedProduct widened(product_, weights_, *route_.widening, workspace);
    widened.widen_inputs({stream, wide_.tables});
    family->launch(as_problem_(widened.inner()), choice,
                   {stream, kernels_for(*route_.widening).tables, workspace + widened.bytes()});
    widened.finish_output({stream});
  }

 private:
  struct Route {
    Families<Problem>::Chosen chosen;
    std::optional<Widening> widening;
    CallInfo info;
  };

  [[nodiscard]] const KernelSet<Problem>& kernels_for(Widening widening) const {
    return widening == Widening::kAll ? wide_ : quantized_;
  }

  [[nodiscard]] std::optional<Route> route_in_place() const {
    const auto chosen = quantized_.families.find(as_problem_(product_), hint_, product_.kind);
    if (!chosen) return std::nullopt;
    return Route{*chosen, std::nullopt, chosen->choice.info};
  }

  [[nodiscard]] std::optional<Route> route_after(Widening widening) const {
    const WidenedProduct widened(product_, weights_, widening, stand_in_workspace());
    const auto chosen = kernels_for(widening).families.find(as_problem_(widened.inner()), hint_, product_.kind);
    if (!chosen) return std::nullopt;
    CallInfo info = chosen->choice.info;
    info.workspace_bytes += widened.bytes();
    info.launches += widened.launches();
    return Route{*chosen, widening, info};
  }

  /// With the weights read in place. `decode` is worth a copy of the few rows that it takes.
  [[nodiscard]] std::optional<Route> route_for_8_bit_weights() const {
    if (!is_8_bit(product_.b.dtype)) return std::nullopt;
    const bool may_widen = is_8_bit(product_.a.dtype) && is_16_bit_float(product_.dtype) && weights_.pattern != nullptr;
    const std::optional<Route> widened = may_widen ? route_after(Widening::kInput) : std::nullopt;
    if (widened && widened->info.family == "decode") return widened;
    const std::optional<Route> in_place = route_in_place();
    return in_place ? in_place : widened;
  }

  [[nodiscard]] Route best_route() const {
    const auto rank = [&](const Route& route) { return hinted_rank(hint_, route.info.family, product_.kind); };
    const std::optional<Route> narrow = route_for_8_bit_weights();
    if (narrow && (hint_.empty() || rank(*narrow) == 0)) return *narrow;
    const std::optional<Route> wide = route_after(Widening::kAll);
    if (!wide) fail(BSGEMM_INTERNAL_ERROR, "no CUDA kernel accepts this call");
    return narrow && rank(*narrow) <= rank(*wide) ? *narrow : *wide;
  }

  const Product& product_;
  WeightMatrix weights_;
  std::string_view hint_;
  KernelSet<Problem> quantized_, wide_;
  AsProblem as_problem_;
  Route route_;
};

}  // namespace bsgemm::cuda
