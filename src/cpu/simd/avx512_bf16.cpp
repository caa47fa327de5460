// AVX512-BF16, with BW. The rest of its instruction set is AVX-512F's.
#include <immintrin.h>

#include "cpu/simd/pairs.h"

namespace bsgemm::cpu {
namespace {

struct Avx512Bf16 {
  static constexpr int kBytes = 64, kTileRows = 8, kTileVectors = 3;
  using Halves = simd::VectorOf<uint16_t, kBytes / 2>::Type;
  using Words = simd::VectorOf<uint32_t, kBytes / 4>::Type;

  static Halves load_first(const uint16_t* from, int64_t count) {
    const auto wanted = static_cast<__mmask32>((uint64_t{1} << count) - 1);
    return reinterpret_cast<Halves>(_mm512_maskz_loadu_epi16(wanted, from));
  }
  static __m512 dot(__m512 sums, Words left, Words right) {
    return _mm512_dpbf16_ps(sums, reinterpret_cast<__m512bh>(left), reinterpret_cast<__m512bh>(right));
  }
};

}  // namespace

constinit const PairKernels kAvx512Pairs = simd::pair_kernels<Avx512Bf16>();

}  // namespace bsgemm::cpu
