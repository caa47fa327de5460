// Element types, converted here without the library's help, and the data that tests fill them with.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "bsgemm.h"
#include "harness/random.h"

namespace api_test {

using Values = std::vector<double>;

inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr int32_t kAllTypes[] = {BSGEMM_F16, BSGEMM_BF16, BSGEMM_F32, BSGEMM_F64};
inline constexpr int32_t k16BitTypes[] = {BSGEMM_F16, BSGEMM_BF16};
inline constexpr int32_t k8BitTypes[] = {BSGEMM_I8, BSGEMM_F8_E4M3, BSGEMM_F8_E5M2};

constexpr bool is_fp8(int32_t dtype) { return dtype == BSGEMM_F8_E4M3 || dtype == BSGEMM_F8_E5M2; }
constexpr bool is_8_bit(int32_t dtype) { return dtype == BSGEMM_I8 || is_fp8(dtype); }
constexpr bool is_16_bit(int32_t dtype) { return dtype == BSGEMM_F16 || dtype == BSGEMM_BF16; }
/// The type that a call on `dtype` computes in, which its gate and scalars have too.
constexpr int32_t compute_type(int32_t dtype) { return dtype == BSGEMM_F64 ? BSGEMM_F64 : BSGEMM_F32; }
constexpr int64_t size_of(int32_t dtype) {
  if (dtype == BSGEMM_BOOL || is_8_bit(dtype)) return 1;
  if (is_16_bit(dtype)) return 2;
  return dtype == BSGEMM_F32 || dtype == BSGEMM_I32 ? 4 : 8;
}
constexpr int64_t ceil_div(int64_t count, int64_t divisor) { return (count + divisor - 1) / divisor; }

const char* type_name(int32_t dtype);
/// The largest relative error of rounding to the nearest normal number.
double unit_roundoff(int32_t dtype);
/// Of an 8-bit type.
double largest_value(int32_t dtype);

/// The 8-bit types saturate, and in int8 a NaN becomes -128.
void store(int32_t dtype, double value, std::byte* element);
double load(int32_t dtype, const std::byte* element);
double round_to(int32_t dtype, double value);

enum class Data : uint8_t {
  kOnes,
  kIntegers,  ///< -2 to 2, whose sums are exact in any order.
  kReals,     ///< Of either sign and from 1/16 to 1 in size, so that gating makes none subnormal.
};

Values random_values(int64_t count, Data data, Random& random);

}  // namespace api_test
