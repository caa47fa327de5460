// Chooses among the instruction sets that this CPU has.
#pragma once

#include <span>
#include <string_view>
#include <type_traits>

#include "cpu/simd/kernels.h"

namespace bsgemm::cpu {

inline constexpr std::string_view kFamily = "cpu";

/// The fastest first.
std::span<const InstructionSet* const> usable_instruction_sets();
inline const InstructionSet& best_instruction_set() { return *usable_instruction_sets().front(); }
/// The first usable one that the hint names as `cpu:name`, or else the best.
const InstructionSet& choose_instruction_set(std::string_view hint);

template <typename Real>
const Kernels<Real>& kernels_of(const InstructionSet& set) {
  if constexpr (std::is_same_v<Real, double>) {
    return set.fp64;
  } else {
    return set.fp32;
  }
}

template <typename Real>
const ElementKernels<Real>& kernels_of(const InstructionSet& set, DType dtype) {
  return kernels_of<Real>(set).elements[static_cast<size_t>(dtype) - 1];
}

/// In the vectors that sums of `dtype` are computed in.
inline int64_t lanes_of(const InstructionSet& set, DType dtype) {
  return dtype == DType::kF64 ? set.fp64.lanes : set.fp32.lanes;
}

/// The size of a core's second-level cache, or a guess.
int64_t core_cache_bytes();

}  // namespace bsgemm::cpu
