// The vector conversions and activations of every instruction set that this CPU has, against the scalar ones.
#include "cpu/runtime/instruction_set.h"

#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "catch.h"
#include "core/activation.h"
#include "cpu/parts/half.h"
#include "cpu/parts/tile.h"

using namespace bsgemm;
using namespace bsgemm::cpu;

namespace {

constexpr int64_t kSide = 256;  // Of a square with every 16-bit number.

bool same(float a, float b) {
  return std::isnan(a) ? std::isnan(b) : std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b);
}

/// Widens every number, and narrows it and the floats round its midpoint with the next. Both copies transpose.
template <typename Narrow>
int64_t conversion_mistakes(const InstructionSet& set, DType dtype) {
  std::vector<uint16_t> bits(kSide * kSide);
  std::vector<float> wide(bits.size());
  const auto value_of = [](size_t pattern) {
    return static_cast<float>(std::bit_cast<Narrow>(static_cast<uint16_t>(pattern)));
  };
  const auto wide_at = [&](size_t i) -> float& { return wide[i % kSide * kSide + i / kSide]; };
  const Tile narrow_tile{reinterpret_cast<std::byte*>(bits.data()), dtype, kSide, 1};
  const Tile wide_tile = Tile::of(wide.data(), kSide).transposed();
  int64_t mistakes = 0;

  std::iota(bits.begin(), bits.end(), uint16_t{0});
  copy(narrow_tile, wide_tile, {kSide, kSide}, set);
  for (size_t i = 0; i < bits.size(); i++) mistakes += same(wide_at(i), value_of(i)) ? 0 : 1;

  const uint32_t midpoint = dtype == DType::kF16 ? 0x1000 : 0x8000;
  for (const uint32_t extra : {0U, midpoint - 1, midpoint, midpoint + 1}) {
    for (size_t i = 0; i < bits.size(); i++)
      wide_at(i) = std::bit_cast<float>(std::bit_cast<uint32_t>(value_of(i)) | extra);
    copy(wide_tile, narrow_tile, {kSide, kSide}, set);
    for (size_t i = 0; i < bits.size(); i++)
      mistakes += same(value_of(bits[i]), static_cast<float>(Narrow(wide_at(i)))) ? 0 : 1;
  }
  return mistakes;
}

/// The error that is allowed grows with the exponent inside the smooth activations, whose rounding it magnifies.
bool is_close(Activation activation, float z, float got) {
  const auto want = activate<double>(activation, z, 0.25);
  if (!std::isfinite(z)) return same(got, static_cast<float>(want));
  const double exponent = std::abs(want) < std::abs(z) ? -std::log(std::abs(want / z) + 1e-300) : 0;
  return std::abs(got - want) <= 0x1p-24 * (12 + 6 * exponent) * std::abs(want) + 1e-35;
}

}  // namespace

TEST_CASE("vector conversions agree with the scalar ones", "[instruction_sets]") {
  for (const InstructionSet* set : usable_instruction_sets()) {
    INFO(set->name);
    CHECK(conversion_mistakes<Half>(*set, DType::kF16) == 0);
    CHECK(conversion_mistakes<BFloat16>(*set, DType::kBF16) == 0);
  }
}

TEST_CASE("vector activations agree with the scalar ones in fp64", "[instruction_sets]") {
  const auto activation = static_cast<Activation>(GENERATE(range(0, 6)));
  using Limits = std::numeric_limits<float>;
  std::vector<float> inputs{Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity(),
                            Limits::max(),       Limits::lowest(),   1e-20F};
  while (inputs.size() < 1 << 15) inputs.push_back(static_cast<float>(inputs.size()) / 163 - 100);
  for (const InstructionSet* set : usable_instruction_sets()) {
    std::vector<float> outputs = inputs;
    set->activate(outputs.data(), activation, 0.25F, std::ssize(outputs));
    size_t i = 0;
    while (i + 1 < inputs.size() && is_close(activation, inputs[i], outputs[i])) i++;
    CAPTURE(set->name, activation, inputs[i], outputs[i]);
    CHECK(is_close(activation, inputs[i], outputs[i]));
  }
}

TEST_CASE("the first usable instruction set of a hint is chosen", "[instruction_sets]") {
  const InstructionSet& best = best_instruction_set();
  CHECK(&choose_instruction_set("") == &best);
  CHECK(&choose_instruction_set("cpu,cpu:no-such-set") == &best);
  CHECK(&choose_instruction_set(std::string("spmm, cpu:no-such-set, cpu:baseline,cpu:") + best.name) == &kBaseline);
}
