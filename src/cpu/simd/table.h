// Instantiates every kernel for one instruction set.
#pragma once

#include "cpu/simd/copier.h"
#include "cpu/simd/elementwise.h"
#include "cpu/simd/register_tile.h"
#include "cpu/simd/softmax.h"
#include "cpu/simd/streamer.h"

namespace bsgemm::cpu::simd {

template <typename S, typename Element>
consteval ElementKernels<typename S::Real> element_kernels() {
  using Loader = Copier<S, Element, typename S::Real>;
  using Storer = Copier<S, typename S::Real, Element>;
  using Streamed = Streamer<S, std::conditional_t<std::is_same_v<Element, E4M3Bits>, ReducedE4M3Bits, Element>>;
  ElementKernels<typename S::Real> table{
      {Loader::straight, Loader::transposed}, {}, {Streamed::along_outputs, Streamed::along_terms}};
  if constexpr (sizeof(Element) > 1) table.store = {Storer::straight, Storer::transposed};
  return table;
}

template <typename S>
consteval Kernels<typename S::Real> kernels() {
  Kernels<typename S::Real> table{
      S::kLanes,     S::Isa::kTileVectors, RegisterTile<S>::accumulate, scale<S>,
      add_scaled<S>, Softmax<S>::advance,  Softmax<S>::advance_row,     Softmax<S>::differentiate};
  const auto row = [&](DType dtype) -> auto& { return table.elements[static_cast<int>(dtype) - 1]; };
  if constexpr (std::is_same_v<typename S::Real, double>) {
    row(DType::kF64) = element_kernels<S, double>();
  } else {
    row(DType::kF32) = element_kernels<S, float>();
    row(DType::kBF16) = element_kernels<S, BFloat16Bits>();
    row(DType::kI8) = element_kernels<S, int8_t>();
    if constexpr (requires { &S::Isa::widen; }) {
      row(DType::kF16) = element_kernels<S, HalfBits>();
      row(DType::kE4M3) = element_kernels<S, E4M3Bits>();
      row(DType::kE5M2) = element_kernels<S, E5M2Bits>();
    }
  }
  return table;
}

template <typename Isa>
consteval InstructionSet instruction_set(const char* name, const PairKernels* pairs = nullptr) {
  return {name, kernels<Simd<Isa, float>>(), kernels<Simd<Isa, double>>(), Activator<Simd<Isa, float>>::activate,
          pairs};
}

}  // namespace bsgemm::cpu::simd
