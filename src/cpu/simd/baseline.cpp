// Whatever the compiler targets by default. The tile leaves SSE2, which has no FMA, registers for its products.

#include "cpu/simd/table.h"

namespace bsgemm::cpu {
namespace {

struct Baseline {
  static constexpr int kBytes = 16, kTileRows = 4, kTileVectors = 2;
  using Shorts = simd::VectorOf<uint16_t, kBytes / 4>::Type;
  using Words = simd::VectorOf<uint32_t, kBytes / 4>::Type;

  static Words extend(Shorts bits) { return __builtin_convertvector(bits, Words); }
  static Words extend(const int8_t* from) {
    return __builtin_convertvector(*reinterpret_cast<const simd::VectorOf<int8_t, kBytes / 4>::InMemory*>(from), Words);
  }
};

}  // namespace

constinit const InstructionSet kBaseline = simd::instruction_set<Baseline>("baseline");

}  // namespace bsgemm::cpu
