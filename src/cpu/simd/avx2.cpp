// AVX2 with FMA and F16C: 16 registers.
#include <immintrin.h>

#include "cpu/simd/table.h"

namespace bsgemm::cpu {
namespace {

struct Avx2 {
  static constexpr int kBytes = 32, kTileRows = 4, kTileVectors = 3;
  using Shorts = simd::VectorOf<uint16_t, kBytes / 4>::Type;
  using ShortsOfPair = simd::VectorOf<uint16_t, kBytes / 2>::Type;
  using Words = simd::VectorOf<uint32_t, kBytes / 4>::Type;

  static Words extend(Shorts bits) {
    return reinterpret_cast<Words>(_mm256_cvtepu16_epi32(reinterpret_cast<__m128i>(bits)));
  }
  static Words extend(const int8_t* from) {
    return reinterpret_cast<Words>(_mm256_cvtepi8_epi32(_mm_loadu_si64(from)));
  }
  static Shorts extend_to_shorts(const int8_t* from) {
    return reinterpret_cast<Shorts>(_mm_cvtepi8_epi16(_mm_loadu_si64(from)));
  }
  static __m256 widen(Shorts bits) { return _mm256_cvtph_ps(reinterpret_cast<__m128i>(bits)); }
  static ShortsOfPair extend_pair(const void* from) {
    return reinterpret_cast<ShortsOfPair>(_mm256_cvtepi8_epi16(_mm_loadu_si128(static_cast<const __m128i*>(from))));
  }
  template <typename Vector>
  static void widen_pair(ShortsOfPair bits, Vector& first, Vector& second) {
    first = _mm256_cvtph_ps(_mm256_castsi256_si128(reinterpret_cast<__m256i>(bits)));
    second = _mm256_cvtph_ps(_mm256_extracti128_si256(reinterpret_cast<__m256i>(bits), 1));
  }
  static Shorts narrow(__m256 values) {
    return reinterpret_cast<Shorts>(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }
};

}  // namespace

constinit const InstructionSet kAvx2 = simd::instruction_set<Avx2>("avx2");

}  // namespace bsgemm::cpu
