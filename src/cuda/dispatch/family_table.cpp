#include "cuda/dispatch/family_table.h"

#include <array>
#include <string_view>

#include "cuda/kernels/gemm/sm90/family.h"
#include "cuda/kernels/generic/families.h"
#include "cuda/kernels/sddmm/sm90/family.h"
#include "cuda/kernels/spmm/decode/family.h"
#include "cuda/kernels/spmm/sm90/family.h"
#include "cuda/layer/staging/staging.h"
#include "cuda/schedule/planning.h"

namespace bsgemm::cuda {
namespace {

enum class Needs : uint8_t { kAnyGpu, kHopper };

bool has(const Gpu& gpu, Needs needs) { return needs == Needs::kAnyGpu || gpu.runs_sm90a; }

template <typename Factory>
struct Entry {
  std::string_view name;
  Needs needs;
  Factory make;
  VariantNames (*variants)() = nullptr;
};

using DenseFactory = std::unique_ptr<DenseFamily> (*)(const Gpu& gpu);

template <SparseFactory kFactory>
std::unique_ptr<SparseFamily> staged(Preparation& preparation) {
  return make_staged(preparation, kFactory);
}

template <DenseFactory kFactory>
std::unique_ptr<DenseFamily> staged_dense(const Gpu& gpu) {
  return make_staged_dense(kFactory(gpu));
}

constexpr std::array<Entry<SparseFactory>, 6> kSparseFamilies = {{
    {"decode", Needs::kAnyGpu, decode::make_decode},
    {"spmm", Needs::kHopper, staged<sm90::make_spmm>, sm90::spmm_variants},
    {"sddmm", Needs::kHopper, staged<sm90::make_sddmm>, sm90::sddmm_variants},
    {"mma", Needs::kAnyGpu, staged<generic::make_mma>, generic::mma_variants},
    {"tf32", Needs::kAnyGpu, generic::make_tf32, generic::tiled_variants},
    {"simt", Needs::kAnyGpu, generic::make_simt, generic::tiled_variants},
}};

constexpr std::array<Entry<DenseFactory>, 4> kDenseFamilies = {{
    {"gemm", Needs::kHopper, staged_dense<sm90::make_gemm>, sm90::gemm_variants},
    {"mma", Needs::kAnyGpu, staged_dense<generic::make_dense_mma>, generic::mma_variants},
    {"tf32", Needs::kAnyGpu, generic::make_dense_tf32, generic::tiled_variants},
    {"simt", Needs::kAnyGpu, generic::make_dense_simt, generic::tiled_variants},
}};

template <typename Entries>
std::vector<std::string> candidates_of(const Entries& families, const Gpu& gpu) {
  std::vector<std::string> hints;
  for (const auto& family : families) {
    if (!has(gpu, family.needs)) continue;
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

SparseFamilies make_sparse_families(const Layer& layer, const Gpu& gpu, TableBuilder& tables,
                                    const PatternTables& pattern) {
  std::vector<std::function<void()>> later;
  Preparation preparation{layer, gpu, tables, pattern, later};
  SparseFamilies families;
  for (const auto& family : kSparseFamilies) {
    if (has(gpu, family.needs)) families.add(family.name, family.make(preparation));
  }
  schedule::parallel_for(later.size(), layer.pattern.blocks(), [&](size_t i) { later[i](); });
  return families;
}

DenseFamilies make_dense_families(const Gpu& gpu) {
  DenseFamilies families;
  for (const auto& family : kDenseFamilies) {
    if (has(gpu, family.needs)) families.add(family.name, family.make(gpu));
  }
  return families;
}

ChainFamilies make_chain_families(const DenseFamilies& dense, const Gpu& gpu) {
  ChainFamilies families;
  if (has(gpu, Needs::kHopper)) families.add("fused", sm90::make_fused_chain(gpu));
  families.add("composed", make_composed_chain(dense));
  return families;
}

AttentionFamilies make_attention_families(const Gpu& gpu) {
  AttentionFamilies families;
  if (has(gpu, Needs::kHopper)) families.add("wgmma", sm90::make_wgmma_attention(gpu));
  families.add("simt", make_simt_attention());
  return families;
}

Families<Selection> make_selection_families(const Gpu& gpu) {
  Families<Selection> families;
  families.add("simt", make_block_selection(gpu));
  return families;
}

std::vector<std::string> sparse_candidates(const Gpu& gpu) { return candidates_of(kSparseFamilies, gpu); }

std::vector<std::string> dense_candidates(const Gpu& gpu) { return candidates_of(kDenseFamilies, gpu); }

}  // namespace bsgemm::cuda
