#include "cpu/parts/half.h"

#include <bit>
#include <cmath>
#include <limits>

#include "catch.h"

using namespace bsgemm::cpu;

namespace {

template <typename Narrow>
float value_of(int bits) {
  return static_cast<float>(std::bit_cast<Narrow>(static_cast<uint16_t>(bits)));
}

template <typename Narrow, typename Wide>
int bits_of(Wide value) {
  return std::bit_cast<uint16_t>(Narrow(value));
}

/// Each number must convert exactly, and the points around each midpoint to the nearer or the even neighbour.
template <typename Narrow, typename Wide>
int misrounded(int infinity) {
  int wrong = 0;
  for (int bits = 0; bits < infinity; bits++) {
    const Wide low = value_of<Narrow>(bits);
    const Wide gap = bits + 1 < infinity ? value_of<Narrow>(bits + 1) - low : low - value_of<Narrow>(bits - 1);
    const Wide middle = low + gap / 2;
    const bool right = bits_of<Narrow>(low) == bits && bits_of<Narrow>(-low) == bits + 0x8000 &&
                       value_of<Narrow>(bits + 0x8000) == -low && bits_of<Narrow>(middle) == bits + bits % 2 &&
                       bits_of<Narrow>(std::nextafter(middle, low)) == bits &&
                       bits_of<Narrow>(std::nextafter(middle, 2 * middle)) == bits + 1;
    wrong += right ? 0 : 1;
  }
  return wrong;
}

}  // namespace

TEMPLATE_TEST_CASE("narrowing rounds once, to nearest even", "", float, double) {
  CHECK(misrounded<Half, TestType>(0x7C00) == 0);
  CHECK(misrounded<BFloat16, TestType>(0x7F80) == 0);
}

TEST_CASE("16-bit patterns have their standard values") {
  CHECK(value_of<Half>(0x0001) == 0x1p-24F);
  CHECK(value_of<Half>(0x03FF) == 0x3FFp-24F);
  CHECK(value_of<Half>(0x3C00) == 1);
  CHECK(value_of<Half>(0x7BFF) == 65504);
  CHECK(value_of<BFloat16>(0x3F80) == 1);
}

TEMPLATE_TEST_CASE("infinities and NaNs survive narrowing", "", Half, BFloat16) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  CHECK(static_cast<float>(TestType(-kInfinity)) == -kInfinity);
  CHECK(static_cast<float>(TestType(1e300)) == kInfinity);
  for (const uint32_t nan : {0x7F80'0001U, 0x7FC0'0000U, 0xFFFF'FFFFU}) {
    CHECK(std::isnan(static_cast<float>(TestType(std::bit_cast<float>(nan)))));
  }
}
