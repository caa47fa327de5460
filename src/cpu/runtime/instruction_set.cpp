#include "cpu/runtime/instruction_set.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <string>

#include "core/hint.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace bsgemm::cpu {
namespace {

using Sets = std::span<const InstructionSet* const>;

#ifdef __x86_64__
Sets find_usable() {
  // Each set needs all that the next one does.
  static constexpr std::array kBuilt{&kAvx512Bf16, &kAvx512, &kAvx2, &kBaseline};
  // On Intel's recent cores the bf16 dot product is slower than two fp32 FMAs.
  static constexpr std::array kOnIntel{&kAvx512, &kAvx512Bf16, &kAvx2, &kBaseline};
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  // These also check that the operating system saves the registers.
  __builtin_cpu_init();
  if (!has_f16c || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Sets(kBuilt).last(1);
  if (!__builtin_cpu_supports("avx512f")) return Sets(kBuilt).last(2);
  if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512bf16")) return Sets(kBuilt).last(3);
  return __builtin_cpu_is("intel") ? kOnIntel : kBuilt;
}
#else
#ifdef __aarch64__
constexpr std::array kBuilt{&kNeon, &kBaseline};
#else
constexpr std::array kBuilt{&kBaseline};
#endif

Sets find_usable() { return kBuilt; }
#endif

}  // namespace

std::span<const InstructionSet* const> usable_instruction_sets() {
  static const Sets kUsable = find_usable();
  return kUsable;
}

const InstructionSet& choose_instruction_set(std::string_view hint) {
  const auto rank = [&](const InstructionSet* set) {
    return find_hint(hint, std::string(kFamily) + ':' + set->name).value_or(HintEntry{.rank = hint.size()}).rank;
  };
  return **std::ranges::min_element(usable_instruction_sets(), {}, rank);
}

int64_t core_cache_bytes() {
  constexpr int64_t kLeast = 512 << 10, kMost = 2 << 20;
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const int64_t kBytes = std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), kLeast, kMost);
  return kBytes;
#else
  return kLeast;
#endif
}

}  // namespace bsgemm::cpu
