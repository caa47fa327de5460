// The element types.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "core/portable.h"

namespace bsgemm {

/// The values are those of the C interface.
enum class DType : int32_t { kF16 = 1, kBF16, kF32, kF64, kI32, kI64, kBool, kI8, kE4M3, kE5M2 };
enum class TypeKind : uint8_t { kFloat, kInteger, kBoolean, kQuantized };

struct TypeInfo {
  DType dtype;
  TypeKind kind;
  int bits;
  const char* name;
};

/// In the order of DType.
inline constexpr std::array kTypes{
    TypeInfo{DType::kF16, TypeKind::kFloat, 16, "BSGEMM_F16"},
    TypeInfo{DType::kBF16, TypeKind::kFloat, 16, "BSGEMM_BF16"},
    TypeInfo{DType::kF32, TypeKind::kFloat, 32, "BSGEMM_F32"},
    TypeInfo{DType::kF64, TypeKind::kFloat, 64, "BSGEMM_F64"},
    TypeInfo{DType::kI32, TypeKind::kInteger, 32, "BSGEMM_I32"},
    TypeInfo{DType::kI64, TypeKind::kInteger, 64, "BSGEMM_I64"},
    TypeInfo{DType::kBool, TypeKind::kBoolean, 8, "BSGEMM_BOOL"},
    TypeInfo{DType::kI8, TypeKind::kQuantized, 8, "BSGEMM_I8"},
    TypeInfo{DType::kE4M3, TypeKind::kQuantized, 8, "BSGEMM_F8_E4M3"},
    TypeInfo{DType::kE5M2, TypeKind::kQuantized, 8, "BSGEMM_F8_E5M2"},
};

constexpr bool is_dtype(int32_t code) { return code >= 1 && static_cast<size_t>(code) <= kTypes.size(); }
constexpr const TypeInfo& info_of(DType dtype) { return kTypes[static_cast<size_t>(dtype) - 1]; }

/// The logarithm of each type's size in bytes, two bits apiece: device code cannot index a host's table.
inline constexpr uint32_t kPackedSizes = [] {
  uint32_t sizes = 0;
  for (const TypeInfo& type : kTypes) {
    const int log_size = std::countr_zero(static_cast<unsigned>(type.bits / 8));
    sizes |= static_cast<uint32_t>(log_size) << 2 * static_cast<int>(type.dtype);
  }
  return sizes;
}();
static_assert(kTypes.size() < 16, "kPackedSizes needs a wider type");

/// In bytes.
BSGEMM_PORTABLE constexpr int size_of(DType dtype) {
  return static_cast<int>(1U << (kPackedSizes >> 2 * static_cast<int>(dtype) & 3U));
}

BSGEMM_PORTABLE constexpr bool is_fp8(DType dtype) { return dtype == DType::kE4M3 || dtype == DType::kE5M2; }
/// int8 or fp8, whose elements come with scales.
BSGEMM_PORTABLE constexpr bool is_8_bit(DType dtype) { return dtype == DType::kI8 || is_fp8(dtype); }

/// fp16 or bf16.
BSGEMM_PORTABLE constexpr bool is_16_bit_float(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }

/// What floating-point inputs of this type are summed in.
BSGEMM_PORTABLE constexpr DType compute_type(DType input) { return input == DType::kF64 ? DType::kF64 : DType::kF32; }

}  // namespace bsgemm
