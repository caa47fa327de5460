#include "harness/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace api_test {
namespace {

constexpr uint32_t kHalfExponentShift = (127U - 15U) << 23U;

uint32_t shift_to_nearest_even(uint32_t bits, uint32_t shift) {
  return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1U)) >> shift;
}

uint32_t half_magnitude(float size) {
  if (std::isnan(size)) return 0x7E00;
  if (size >= 65520.0F) return 0x7C00;
  if (size < 0x1p-14F) return static_cast<uint32_t>(std::lrint(size * 0x1p24F));
  return shift_to_nearest_even(std::bit_cast<uint32_t>(size) - kHalfExponentShift, 13);
}

uint16_t to_half(float value) {
  return static_cast<uint16_t>(half_magnitude(std::abs(value)) | (std::signbit(value) ? 0x8000U : 0U));
}

double from_half(uint32_t bits) {
  const uint32_t magnitude = bits & 0x7FFFU;
  double size = std::bit_cast<float>((magnitude << 13U) + kHalfExponentShift);
  if (magnitude < 0x0400) size = magnitude * 0x1p-24;
  if (magnitude >= 0x7C00) size = magnitude == 0x7C00 ? kInfinity : kNan;
  return bits == magnitude ? size : -size;
}

uint16_t to_bfloat(float value) {
  return static_cast<uint16_t>(std::isnan(value) ? 0x7FC0U : shift_to_nearest_even(std::bit_cast<uint32_t>(value), 16));
}

struct Fp8Format {
  int mantissa_bits, least_exponent;

  explicit Fp8Format(int32_t dtype)
      : mantissa_bits(dtype == BSGEMM_F8_E4M3 ? 3 : 2), least_exponent(dtype == BSGEMM_F8_E4M3 ? -6 : -14) {}
};

uint8_t to_fp8(int32_t dtype, double value) {
  if (std::isnan(value)) return 0x7F;
  const auto [mantissa_bits, least_exponent] = Fp8Format(dtype);
  const double size = std::min(std::abs(value), largest_value(dtype));
  const int exponent = std::max(std::ilogb(size), least_exponent);
  const auto units = std::lrint(std::ldexp(size, mantissa_bits - exponent));
  return static_cast<uint8_t>(((exponent - least_exponent) << mantissa_bits) + units +
                              (std::signbit(value) ? 0x80 : 0));
}

double from_fp8(int32_t dtype, int byte) {
  const auto [mantissa_bits, least_exponent] = Fp8Format(dtype);
  const int code = byte % 0x80;
  const int steps = std::max((code >> mantissa_bits) - 1, 0);
  double size = std::ldexp(code - (steps << mantissa_bits), least_exponent + steps - mantissa_bits);
  if (size > largest_value(dtype)) size = code == 0x7C ? kInfinity : kNan;
  return byte == code ? size : -size;
}

template <typename T>
void write(T value, std::byte* element) {
  std::memcpy(element, &value, sizeof value);
}

template <typename T>
T read(const std::byte* element) {
  T value{};
  std::memcpy(&value, element, sizeof value);
  return value;
}

}  // namespace

const char* type_name(int32_t dtype) {
  constexpr const char* kNames[] = {"f16", "bf16", "f32", "f64", "i32", "i64", "bool", "i8", "e4m3", "e5m2"};
  return kNames[dtype - BSGEMM_F16];
}

double unit_roundoff(int32_t dtype) {
  constexpr double kRoundoffs[] = {0x1p-11, 0x1p-8, 0x1p-24, 0x1p-53};
  return kRoundoffs[dtype - BSGEMM_F16];
}

double largest_value(int32_t dtype) {
  constexpr double kLargest[] = {127, 448, 57344};
  return kLargest[dtype - BSGEMM_I8];
}

void store(int32_t dtype, double value, std::byte* element) {
  const auto narrow = static_cast<float>(value);
  switch (dtype) {
    case BSGEMM_F16:
      write(to_half(narrow), element);
      break;
    case BSGEMM_BF16:
      write(to_bfloat(narrow), element);
      break;
    case BSGEMM_F32:
      write(narrow, element);
      break;
    case BSGEMM_I32:
      write(static_cast<int32_t>(value), element);
      break;
    case BSGEMM_I64:
      write(static_cast<int64_t>(value), element);
      break;
    case BSGEMM_BOOL:
      write(static_cast<int8_t>(value), element);
      break;
    case BSGEMM_I8:
      write(static_cast<int8_t>(std::isnan(value) ? -128 : std::lrint(std::clamp(value, -128.0, 127.0))), element);
      break;
    case BSGEMM_F8_E4M3:
    case BSGEMM_F8_E5M2:
      write(to_fp8(dtype, value), element);
      break;
    default:
      write(value, element);
  }
}

double load(int32_t dtype, const std::byte* element) {
  switch (dtype) {
    case BSGEMM_F16:
      return from_half(read<uint16_t>(element));
    case BSGEMM_BF16:
      return std::bit_cast<float>(uint32_t{read<uint16_t>(element)} << 16U);
    case BSGEMM_F32:
      return read<float>(element);
    case BSGEMM_I32:
      return read<int32_t>(element);
    case BSGEMM_I64:
      return static_cast<double>(read<int64_t>(element));
    case BSGEMM_BOOL:
    case BSGEMM_I8:
      return read<int8_t>(element);
    case BSGEMM_F8_E4M3:
    case BSGEMM_F8_E5M2:
      return from_fp8(dtype, read<uint8_t>(element));
    default:
      return read<double>(element);
  }
}

double round_to(int32_t dtype, double value) {
  std::byte element[sizeof(double)];
  store(dtype, value, element);
  return load(dtype, element);
}

Values random_values(int64_t count, Data data, Random& random) {
  Values values(static_cast<size_t>(count), 1.0);
  if (data == Data::kOnes) return values;
  for (double& value : values) {
    if (data == Data::kIntegers) {
      value = static_cast<double>(random.between(-2, 2));
    } else {
      const double centred = (random.unit() - 0.5) * (15.0 / 8);
      value = centred + std::copysign(1.0 / 16, centred);
    }
  }
  return values;
}

}  // namespace api_test
