#include "cuda/family_table.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "cuda/chain/composed.h"
#include "cuda/decode/family.h"
#include "cuda/general/families.h"
#include "cuda/hopper/families.h"
#include "cuda/staging/staged_dense.h"
#include "cuda/staging/staged_kernel.h"
#include "schedule/side_by_side.h"

namespace bsgemm::cuda {
namespace {

enum class Needs : uint8_t { kAnyGpu, kHopper };

bool has(const DeviceTraits& device, Needs needs) { return needs == Needs::kAnyGpu || device.runs_sm90a; }

template <typename Factory>
struct Family {
  std::string_view name;
  Needs needs;
  Factory make;
  VariantNames (*variants)() = nullptr;
};

using DenseFactory = std::unique_ptr<DenseKernel> (*)(const DeviceTraits& device);

template <KernelFactory kFactory>
std::unique_ptr<Kernel> staged(Preparation& preparation) {
  return make_staged(preparation, kFactory);
}

template <DenseFactory kFactory>
std::unique_ptr<DenseKernel> staged_dense(const DeviceTraits& device) {
  return make_staged_dense(kFactory(device), device);
}

constexpr std::array<Family<KernelFactory>, 6> kSparseFamilies = {{
    {"decode", Needs::kAnyGpu, decode::make_decode},
    {"panel", Needs::kHopper, staged<hopper::make_panel>, hopper::panel_variants},
    {"region", Needs::kHopper, staged<hopper::make_region>, hopper::region_variants},
    {"mma", Needs::kAnyGpu, staged<general::make_mma>, general::mma_variants},
    {"tf32", Needs::kAnyGpu, general::make_tf32, general::tiled_variants},
    {"simt", Needs::kAnyGpu, general::make_simt, general::tiled_variants},
}};

constexpr std::array<Family<DenseFactory>, 4> kDenseFamilies = {{
    {"gemm", Needs::kHopper, staged_dense<hopper::make_gemm>, hopper::gemm_variants},
    {"mma", Needs::kAnyGpu, staged_dense<general::make_dense_mma>, general::mma_variants},
    {"tf32", Needs::kAnyGpu, general::make_dense_tf32, general::tiled_variants},
    {"simt", Needs::kAnyGpu, general::make_dense_simt, general::tiled_variants},
}};

template <typename Families>
std::vector<std::string> candidates_of(const Families& families, const DeviceTraits& device) {
  std::vector<std::string> hints;
  for (const auto& family : families) {
    if (!has(device, family.needs)) continue;
    if (family.variants == nullptr) {
      hints.emplace_back(family.name);
      continue;
    }
    for (const std::string_view variant : family.variants()) {
      hints.push_back(std::string(family.name).append(":").append(variant));
    }
  }
  return hints;
}

}  // namespace

LayerFamilies::LayerFamilies(const Layer& layer, const DeviceTraits& device, TableBuilder& tables,
                             const PatternTables& pattern) {
  std::vector<std::function<void()>> later;
  Preparation preparation{layer, device, tables, pattern, later};
  std::vector<std::string_view> names;
  for (const auto& family : kSparseFamilies) {
    auto kernel = has(device, family.needs) ? family.make(preparation) : nullptr;
    if (!kernel) continue;
    kernels_.push_back(std::move(kernel));
    names.push_back(family.name);
  }
  schedule::side_by_side(later.size(), layer.pattern.blocks(), [&](size_t i) { later[i](); });
  for (const ProductKind product : kProductKinds) {
    std::vector<std::pair<size_t, size_t>> ranked;
    ranked.reserve(names.size());
    for (size_t i = 0; i < names.size(); i++) {
      ranked.emplace_back(hinted_rank(layer.kernel_hint, names[i], product), i);
    }
    std::ranges::sort(ranked);
    for (const auto& [rank, i] : ranked) orders_.at(index_of(product)).push_back(kernels_[i].get());
  }
}

LayerFamilies::Chosen LayerFamilies::choose(const Product& product) const {
  for (const Kernel* kernel : orders_.at(index_of(product.kind))) {
    if (const std::optional<Choice> choice = kernel->choose(product)) return {kernel, *choice};
  }
  fail(BSGEMM_INTERNAL_ERROR, "no CUDA kernel accepts this product");
}

DenseFamilies make_dense_families(const DeviceTraits& device) {
  DenseFamilies families;
  for (const auto& family : kDenseFamilies) {
    if (has(device, family.needs)) families.add(family.name, family.make(device));
  }
  return families;
}

ChainFamilies make_chain_families(const DenseFamilies& dense, const DeviceTraits& device) {
  ChainFamilies families;
  if (has(device, Needs::kHopper)) families.add("fused", hopper::make_fused_chain(device));
  families.add("composed", make_composed_chain(dense, device));
  return families;
}

std::vector<std::string> sparse_candidates(const DeviceTraits& device) {
  return candidates_of(kSparseFamilies, device);
}

std::vector<std::string> dense_candidates(const DeviceTraits& device) { return candidates_of(kDenseFamilies, device); }

}  // namespace bsgemm::cuda
