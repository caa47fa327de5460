// Checks of one tensor argument: its type, its shape, and that its offsets fit in memory.
#pragma once

#include <cstdint>
#include <iosfwd>

#include "bsgemm.h"
#include "core/tensor.h"

namespace bsgemm::api {

class TypeSet {
 public:
  constexpr TypeSet(DType dtype) : bits_(1U << static_cast<unsigned>(dtype)) {}  // NOLINT(*-explicit-*): a set of one.
  constexpr explicit TypeSet(TypeKind kind) {
    for (const TypeInfo& type : kTypes) bits_ |= type.kind == kind ? TypeSet(type.dtype).bits_ : 0;
  }
  constexpr TypeSet operator|(TypeSet other) const {
    other.bits_ |= bits_;
    return other;
  }
  [[nodiscard]] constexpr bool contains(int32_t dtype) const {
    return is_dtype(dtype) && (bits_ >> static_cast<unsigned>(dtype) & 1U) != 0;
  }

 private:
  unsigned bits_ = 0;
};

inline constexpr TypeSet kNarrowTypes = TypeSet(DType::kF16) | DType::kBF16 | DType::kF32;
inline constexpr TypeSet kFloatTypes(TypeKind::kFloat), kIntegerTypes(TypeKind::kInteger);
inline constexpr TypeSet kQuantizedTypes(TypeKind::kQuantized);

constexpr TypeSet output_types(DType input) { return TypeSet(input) | compute_type(input); }

/// For the `dtype` field of `owner`, or for a bare argument if that is empty.
DType checked_dtype(int32_t dtype, TypeSet allowed, const char* owner);

/// A tensor, and what messages call it.
struct Operand : Tensor {
  const char* name = "";
};

/// Fills in a fresh `operand` from the argument that it names.
void read_tensor(const bsgemm_tensor* given, int32_t device, TypeSet allowed, Operand& operand);

void check_shape(const Operand& operand, const Shape& expected);
/// Lets it have any dimensions outside `inner`, and returns those.
Shape check_inner_shape(const Operand& operand, const Shape& inner);
void check_broadcasts_to(const Operand& operand, const Operand& target);

/// Two operands' batch dimensions, broadcast against each other.
Shape broadcast(const Operand& first, const Shape& first_batch, const Operand& second, const Shape& second_batch);

}  // namespace bsgemm::api

namespace bsgemm {

/// Outermost first, as the caller wrote it.
std::ostream& operator<<(std::ostream& stream, const Shape& shape);

}  // namespace bsgemm
