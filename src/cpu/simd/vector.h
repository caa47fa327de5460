// Vectors of one instruction set, in the compiler's vector extensions.
//
// Each .cpp file of this folder is compiled with its own instruction set's flags. The linker keeps any one copy of an
// inline function, so a copy from here could run on a CPU that lacks the set. Hence every function in these headers is
// a template on `Isa`, a type in its file's unnamed namespace, and none calls the standard library. A test checks that.
//
// An Isa has kBytes in a vector, a register tile of kTileRows x kTileVectors, extend() from 16-bit and from signed
// 8-bit to 32-bit lanes and, if it can convert fp16, narrow(), widen() and extend_to_shorts() from signed 8-bit lanes.
// It may also do the last two for a pair of vectors at once, as extend_pair() and widen_pair().
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "cpu/simd/kernels.h"

namespace bsgemm::cpu::simd {

enum class HalfBits : uint16_t {};
enum class BFloat16Bits : uint16_t {};
enum class E4M3Bits : int8_t {};
enum class E5M2Bits : int8_t {};
/// e4m3 that loads as an fp16 with the same exponent's bits, which is so many times smaller.
enum class ReducedE4M3Bits : int8_t {};
inline constexpr float kE4M3Reduction = 256;

template <typename Element, int Lanes>
struct VectorOf {
  using Type [[gnu::vector_size(Lanes * sizeof(Element))]] = Element;
  /// At any element's address.
  using InMemory [[gnu::vector_size(Lanes * sizeof(Element)), gnu::aligned(sizeof(Element)), gnu::may_alias]] = Element;
};

template <typename InstructionSetType, typename RealType>
class Simd {
 public:
  using Isa = InstructionSetType;
  using Real = RealType;
  static constexpr int kLanes = Isa::kBytes / sizeof(Real);
  using Vector = typename VectorOf<Real, kLanes>::Type;
  using Words = typename VectorOf<uint32_t, kLanes>::Type;
  using Shorts = typename VectorOf<uint16_t, kLanes>::Type;

  static Vector load(const Real* from) { return read<Real>(from); }
  static Vector load(const HalfBits* from) { return Isa::widen(read<uint16_t>(from)); }
  static Vector load(const BFloat16Bits* from) {
    return reinterpret_cast<Vector>(Isa::extend(read<uint16_t>(from)) << 16U);
  }
  static Vector load(const int8_t* from) {
    return __builtin_convertvector(reinterpret_cast<typename VectorOf<int32_t, kLanes>::Type>(Isa::extend(from)),
                                   Vector);
  }
  static Vector load(const E5M2Bits* from) { return load_fp8(from); }
  static Vector load(const ReducedE4M3Bits* from) { return load_fp8(from); }
  static Vector load(const E4M3Bits* from) {
    return load(reinterpret_cast<const ReducedE4M3Bits*>(from)) * kE4M3Reduction;
  }

  /// Two consecutive vectors. Those of fp8 share the integer steps, which then fill a whole register.
  template <typename Element>
  static void load_pair(const Element* from, Vector& first, Vector& second) {
    if constexpr (requires { Isa::widen_pair(as_half(Isa::extend_pair(from), from), first, second); }) {
      Isa::widen_pair(as_half(Isa::extend_pair(from), from), first, second);
    } else {
      first = load(from);
      second = load(from + kLanes);
    }
  }

  static void store(Real* to, Vector values) { write<Real>(to, values); }
  static void store(HalfBits* to, Vector values) { write<uint16_t>(to, Isa::narrow(values)); }
  static void store(BFloat16Bits* to, Vector values) {
    const auto bits = reinterpret_cast<Words>(values);
    const Words to_nearest_even = bits + 0x7FFFU + (bits >> 16U & 1U);
    const Words rounded = (bits & 0x7FFF'FFFFU) > 0x7F80'0000U ? bits | 0x40'0000U : to_nearest_even;
    write<uint16_t>(to, __builtin_convertvector(rounded >> 16U, Shorts));
  }

  [[gnu::always_inline]] static Vector multiply_add(Vector sums, Real scalar, Vector terms) {
    return sums + scalar * terms;
  }

  template <int Bit = 1>
  [[gnu::always_inline]] static void transpose(Vector (&rows)[kLanes]) {
    if constexpr (Bit < kLanes) {
      Vector next[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes / 2; i++) {
        next[i] = pick<Bit, 0>(rows[2 * i], rows[2 * i + 1]);
        next[i + kLanes / 2] = pick<Bit, 1>(rows[2 * i], rows[2 * i + 1]);
      }
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; i++) rows[i] = next[i];
      transpose<2 * Bit>(rows);
    }
  }

  /// Lane i of the result is the sum of the lanes of rows[i]. The rows are overwritten.
  template <int Bit = 1>
  [[gnu::always_inline]] static Vector sum_each(Vector (&rows)[kLanes]) {
    if constexpr (Bit < kLanes) {
#pragma GCC unroll 16
      for (int i = 0; i < kLanes / (2 * Bit); i++) {
        rows[i] = pick<Bit, 0>(rows[2 * i], rows[2 * i + 1]) + pick<Bit, 1>(rows[2 * i], rows[2 * i + 1]);
      }
      return sum_each<2 * Bit>(rows);
    } else {
      return rows[0];
    }
  }

 private:
  /// From fp8, with its sign extended to 16 bits, to fp16. e5m2 is the upper half of one.
  template <typename Bits>
  static Bits as_half(Bits bits, const E5M2Bits* /*type*/) {
    return bits << 8U;
  }
  /// The exponent's top bit starts as a copy of the sign. It must be set for NaN alone, the only code to carry into it.
  template <typename Bits>
  static Bits as_half(Bits bits, const ReducedE4M3Bits* /*type*/) {
    bits <<= 7U;
    return bits ^ ((bits + 0x80U) & 0x4000U);
  }
  template <typename Fp8>
  static Vector load_fp8(const Fp8* from) {
    return Isa::widen(as_half(Isa::extend_to_shorts(reinterpret_cast<const int8_t*>(from)), from));
  }

  template <typename Element>
  static typename VectorOf<Element, kLanes>::Type read(const void* from) {
    return *static_cast<const typename VectorOf<Element, kLanes>::InMemory*>(from);
  }
  template <typename Element>
  static void write(void* to, typename VectorOf<Element, kLanes>::Type values) {
    *static_cast<typename VectorOf<Element, kLanes>::InMemory*>(to) = values;
  }

  /// One round of a transposition. The first rounds take the even or odd lanes within each 16 bytes, and the later ones
  /// exchange whole groups of `bit` lanes, so that every shuffle is one instruction.
  static constexpr int source_lane(int bit, int half, int lane) {
    constexpr int kGroup = 16 / sizeof(Real);
    if (bit >= kGroup) return ((lane & bit) != 0 ? kLanes + lane - bit : lane) + half * bit;
    const int place = 2 * (lane % kGroup) + half;
    return place / kGroup * kLanes + lane / kGroup * kGroup + place % kGroup;
  }

  template <int Bit, int Half>
  static Vector pick(Vector a, Vector b) {
    return shuffle<Bit, Half>(a, b, std::make_integer_sequence<int, kLanes>());
  }
  template <int Bit, int Half, int... Lane>
  static Vector shuffle(Vector a, Vector b, std::integer_sequence<int, Lane...> /*lanes*/) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, source_lane(Bit, Half, Lane)...);
#else
    constexpr decltype(a < b) kSources{source_lane(Bit, Half, Lane)...};
    return __builtin_shuffle(a, b, kSources);
#endif
  }
};

}  // namespace bsgemm::cpu::simd
