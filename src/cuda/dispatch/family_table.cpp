#include "cuda/dispatch/family_table.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "cuda/kernels/gemm/sm80/family.h"
#include "cuda/kernels/gemm/sm90/family.h"
#include "cuda/kernels/generic/families.h"
#include "cuda/kernels/sddmm/sm80/family.h"
#include "cuda/kernels/sddmm/sm90/family.h"
#include "cuda/kernels/spmm/decode/family.h"
#include "cuda/kernels/spmm/sm80/family.h"
#include "cuda/kernels/spmm/sm90/family.h"
#include "cuda/layer/staging/staging.h"
#include "cuda/schedule/planning.h"

namespace bsgemm::cuda {
namespace {

/// A plan prepares a kFallback family only in place of the one before it, or if its hint names it.
enum class Needs : uint8_t { kAnyGpu, kHopper, kFallback };

bool has(const Gpu& gpu, Needs needs) { return needs != Needs::kHopper || gpu.runs_sm90a; }

template <typename Factory>
struct Entry {
  std::string_view name;
  Needs needs;
  Factory make;
  VariantNames (*variants)() = nullptr;
};

using DenseFactory = std::unique_ptr<DenseFamily> (*)(const Gpu& gpu);

template <SparseFactory kFactory, StagedInputs kInputs = StagedInputs::k16Bit>
std::unique_ptr<SparseFamily> staged(Preparation& preparation) {
  return make_staged(preparation, kFactory, kInputs);
}

template <DenseFactory kFactory, StagedInputs kInputs = StagedInputs::k16Bit>
std::unique_ptr<DenseFamily> staged_dense(const Gpu& gpu) {
  return make_staged_dense(kFactory(gpu), kInputs);
}

constexpr std::array<Entry<SparseFactory>, 8> kSparseFamilies = {{
    {"decode", Needs::kAnyGpu, decode::make_decode},
    {"spmm", Needs::kHopper, staged<sm90::make_spmm>, sm90::spmm_variants},
    {"mma", Needs::kFallback, staged<sm80::make_spmm>, sm80::spmm_variants},
    {"sddmm", Needs::kHopper, staged<sm90::make_sddmm>, sm90::sddmm_variants},
    {"mma", Needs::kFallback, staged<sm80::make_sddmm>, sm80::sddmm_variants},
    {"tf32", Needs::kAnyGpu, staged<sm80::make_spmm, StagedInputs::kTf32>, sm80::spmm_variants},
    {"tf32", Needs::kAnyGpu, staged<sm80::make_sddmm, StagedInputs::kTf32>, sm80::sddmm_variants},
    {"simt", Needs::kAnyGpu, generic::make_simt, generic::tiled_variants},
}};

constexpr std::array<Entry<DenseFactory>, 4> kDenseFamilies = {{
    {"gemm", Needs::kHopper, staged_dense<sm90::make_gemm>, sm90::gemm_variants},
    {"mma", Needs::kAnyGpu, staged_dense<sm80::make_mma_gemm>, sm80::gemm_variants},
    {"tf32", Needs::kAnyGpu, staged_dense<sm80::make_tf32_gemm, StagedInputs::kTf32>, sm80::gemm_variants},
    {"simt", Needs::kAnyGpu, generic::make_dense_simt, generic::tiled_variants},
}};

constexpr std::array<Entry<SparseFactory>, 3> kQuantizedFamilies = {{
    {"decode", Needs::kAnyGpu, decode::make_widening_decode},
    {"spmm", Needs::kHopper, sm90::make_fp8_spmm},
    {"spmm", Needs::kHopper, sm90::make_widening_spmm},
}};

template <typename Entries>
SparseFamilies prepare_families(const Entries& entries, const Layer& layer, const Gpu& gpu, TableBuilder& tables,
                                const PatternTables& pattern) {
  std::vector<std::function<void()>> later;
  Preparation preparation{layer, gpu, tables, pattern, later};
  SparseFamilies families;
  bool has_previous = false;
  for (const auto& family : entries) {
    const auto is_hinted = [&](ProductKind product) {
      return find_hint(layer.kernel_hint, family.name, product).has_value();
    };
    const bool is_spare =
        family.needs == Needs::kFallback && has_previous && std::ranges::none_of(kProductKinds, is_hinted);
    std::unique_ptr<SparseFamily> made = has(gpu, family.needs) && !is_spare ? family.make(preparation) : nullptr;
    has_previous = made != nullptr;
    families.add(family.name, std::move(made));
  }
  schedule::parallel_for(later.size(), layer.pattern.blocks(), [&](size_t i) { later[i](); });
  return families;
}

template <typename Entries>
std::vector<std::string> candidates_of(const Entries& families, const Gpu& gpu) {
  std::vector<std::string> hints;
  for (const auto& family : families) {
    if (!has(gpu, family.needs) || (family.needs == Needs::kFallback && gpu.runs_sm90a)) continue;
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
  return prepare_families(kSparseFamilies, layer, gpu, tables, pattern);
}

SparseFamilies make_quantized_families(const Layer& layer, const Gpu& gpu, TableBuilder& tables,
                                       const PatternTables& pattern) {
  return prepare_families(kQuantizedFamilies, layer, gpu, tables, pattern);
}

DenseFamilies make_quantized_dense_families(const Gpu& gpu) {
  DenseFamilies families;
  families.add("decode", grouped::make_dense_decode(gpu));
  if (has(gpu, Needs::kHopper)) families.add("gemm", sm90::make_fp8_gemm(gpu));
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
  families.add("mma", sm80::make_mma_chain(gpu));
  families.add("composed", make_composed_chain(dense));
  return families;
}

AttentionFamilies make_attention_families(const Gpu& gpu) {
  AttentionFamilies families;
  families.add("decode", make_decoding_attention(gpu));
  if (has(gpu, Needs::kHopper)) families.add("wgmma", sm90::make_wgmma_attention(gpu));
  families.add("mma", sm80::make_mma_attention(gpu));
  families.add("simt", make_simt_attention());
  return families;
}

Families<Selection> make_selection_families(const Gpu& gpu) {
  Families<Selection> families;
  families.add("simt", make_block_selection(gpu));
  return families;
}

GroupedFamilies make_grouped_families(const Gpu& gpu) {
  GroupedFamilies families;
  families.add("decode", grouped::make_decode(gpu));
  if (has(gpu, Needs::kHopper)) families.add("wgmma", grouped::with_aligned_operands(grouped::make_wgmma(gpu)));
  families.add("mma", grouped::with_aligned_operands(grouped::make_mma(gpu)));
  families.add("tf32", grouped::with_aligned_operands(grouped::make_tf32(gpu)));
  families.add("simt", grouped::with_wide_weights(grouped::make_simt(gpu)));
  return families;
}

std::vector<std::string> sparse_candidates(const Gpu& gpu) { return candidates_of(kSparseFamilies, gpu); }

std::vector<std::string> dense_candidates(const Gpu& gpu) { return candidates_of(kDenseFamilies, gpu); }

}  // namespace bsgemm::cuda
