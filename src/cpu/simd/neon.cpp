// AArch64's NEON: 32 registers.
#include <arm_neon.h>

#include "cpu/simd/table.h"

namespace bsgemm::cpu {
namespace {

struct Neon {
  static constexpr int kBytes = 16, kTileRows = 8, kTileVectors = 3;
  using Shorts = simd::VectorOf<uint16_t, kBytes / 4>::Type;
  using Words = simd::VectorOf<uint32_t, kBytes / 4>::Type;

  static Words extend(Shorts bits) { return vmovl_u16(bits); }
  static Shorts extend_to_shorts(const int8_t* from) {
    uint32_t bytes = 0;
    __builtin_memcpy(&bytes, from, sizeof bytes);
    return vreinterpret_u16_s16(vget_low_s16(vmovl_s8(vcreate_s8(bytes))));
  }
  static Words extend(const int8_t* from) {
    return vreinterpretq_u32_s32(vmovl_s16(vreinterpret_s16_u16(extend_to_shorts(from))));
  }
  static float32x4_t widen(Shorts bits) { return vcvt_f32_f16(vreinterpret_f16_u16(bits)); }
  static Shorts narrow(float32x4_t values) { return vreinterpret_u16_f16(vcvt_f16_f32(values)); }
};

}  // namespace

constinit const InstructionSet kNeon = simd::instruction_set<Neon>("neon");

}  // namespace bsgemm::cpu
