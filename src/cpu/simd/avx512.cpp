// AVX-512F: 32 registers.
#include <immintrin.h>

#include "cpu/simd/table.h"

namespace bsgemm::cpu {
namespace {

struct Avx512 {
  static constexpr int kBytes = 64, kTileRows = 8, kTileVectors = 3;
  using Shorts = simd::VectorOf<uint16_t, kBytes / 4>::Type;
  using Words = simd::VectorOf<uint32_t, kBytes / 4>::Type;

  // The forms without a mask draw a false warning from GCC 12.
  static constexpr __mmask16 kAll = 0xFFFF;

  static Words extend(Shorts bits) {
    return reinterpret_cast<Words>(_mm512_maskz_cvtepu16_epi32(kAll, reinterpret_cast<__m256i>(bits)));
  }
  static __m128i load_bytes(const int8_t* from) { return _mm_loadu_si128(reinterpret_cast<const __m128i*>(from)); }
  static Words extend(const int8_t* from) {
    return reinterpret_cast<Words>(_mm512_maskz_cvtepi8_epi32(kAll, load_bytes(from)));
  }
  static Shorts extend_to_shorts(const int8_t* from) {
    return reinterpret_cast<Shorts>(_mm256_cvtepi8_epi16(load_bytes(from)));
  }
  static __m512 widen(Shorts bits) { return _mm512_maskz_cvtph_ps(kAll, reinterpret_cast<__m256i>(bits)); }
  static Shorts narrow(__m512 values) {
    return reinterpret_cast<Shorts>(_mm512_maskz_cvtps_ph(kAll, values, _MM_FROUND_TO_NEAREST_INT));
  }
};

}  // namespace

constinit const InstructionSet kAvx512 = simd::instruction_set<Avx512>("avx512");
constinit const InstructionSet kAvx512Bf16 = simd::instruction_set<Avx512>("avx512bf16", &kAvx512Pairs);

}  // namespace bsgemm::cpu
