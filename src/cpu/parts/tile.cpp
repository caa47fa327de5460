#include "cpu/parts/tile.h"

#include <cstdlib>

#include "core/quantization.h"
#include "cpu/parts/half.h"

namespace bsgemm::cpu {
namespace {

/// An 8-bit element, without its scale.
template <DType Type>
struct Byte {
  static constexpr auto kValues = [] {
    std::array<float, 256> values{};
    for (size_t byte = 0; byte < values.size(); byte++) values[byte] = decode_8_bits(static_cast<uint8_t>(byte), Type);
    return values;
  }();
  uint8_t bits;

  explicit operator float() const { return kValues[bits]; }
};

template <typename To, typename From>
To convert(From value) {
  if constexpr (sizeof(From) == 2 && !std::is_same_v<From, To>) {
    return static_cast<To>(static_cast<float>(value));
  } else {
    return static_cast<To>(value);
  }
}

template <typename From, typename To>
void copy_as(const Tile& from, const Tile& to, Extent extent) {
  const int64_t from_stride = from.col_stride;
  const int64_t to_stride = to.col_stride;
  for (int64_t row = 0; row < extent.rows; row++) {
    const From* __restrict source = reinterpret_cast<const From*>(from.data) + row * from.row_stride;
    To* __restrict target = reinterpret_cast<To*>(to.data) + row * to.row_stride;
    if (from_stride == 1 && to_stride == 1) {
      for (int64_t col = 0; col < extent.cols; col++) target[col] = convert<To>(source[col]);
    } else if (from_stride == 0 && to_stride == 1) {
      std::fill_n(target, extent.cols, convert<To>(*source));
    } else {
      for (int64_t col = 0; col < extent.cols; col++) target[col * to_stride] = convert<To>(source[col * from_stride]);
    }
  }
}

using Copy = void (*)(const Tile&, const Tile&, Extent);

// The tables are in the order of DType.
template <typename From>
constexpr std::array<Copy, 4> kCopiesFrom{copy_as<From, Half>, copy_as<From, BFloat16>, copy_as<From, float>,
                                          copy_as<From, double>};
constexpr std::array kCopies{kCopiesFrom<Half>, kCopiesFrom<BFloat16>, kCopiesFrom<float>, kCopiesFrom<double>};

constexpr std::array<Copy, 3> kWidenings{copy_as<Byte<DType::kI8>, float>, copy_as<Byte<DType::kE4M3>, float>,
                                         copy_as<Byte<DType::kE5M2>, float>};

Copy typed_copy(DType from, DType to) {
  if (is_8_bit(from)) return kWidenings[static_cast<size_t>(from) - static_cast<size_t>(DType::kI8)];
  return kCopies[static_cast<size_t>(from) - 1][static_cast<size_t>(to) - 1];
}

void copy_elements(const Tile& from, const Tile& to, Extent extent) {
  if (extent.rows == 0 || extent.cols == 0) return;
  const Copy typed = typed_copy(from.dtype, to.dtype);
  // The inner loop takes the shorter steps.
  const bool down_columns =
      std::abs(from.row_stride) + std::abs(to.row_stride) < std::abs(from.col_stride) + std::abs(to.col_stride);
  if (extent.rows > 1 && (extent.cols == 1 || down_columns)) {
    typed(from.transposed(), to.transposed(), {extent.cols, extent.rows});
  } else {
    typed(from, to, extent);
  }
}

/// Null unless one side has the type that the other is computed in.
CopyKernels vector_copies(DType from, DType to, const InstructionSet& set) {
  if (to == DType::kF64) return kernels_of<double>(set, from).load;
  if (to == DType::kF32) return kernels_of<float>(set, from).load;
  return from == DType::kF32 ? kernels_of<float>(set, to).store : CopyKernels{};
}

/// For a target with contiguous rows. Returns the corner that it has copied.
Extent copy_vectors(const Tile& from, const Tile& to, Extent extent, const InstructionSet& set) {
  const CopyKernels kernels = vector_copies(from.dtype, to.dtype, set);
  const int64_t whole = -lanes_of(set, to.dtype);
  if (kernels.straight == nullptr || (extent.cols & whole) == 0) return {};
  if (from.col_stride == 1) {
    kernels.straight({from.data, to.data, from.row_stride, to.row_stride, extent.rows, extent.cols & whole});
    return {extent.rows, extent.cols & whole};
  }
  if (from.row_stride != 1) return {};
  kernels.transposed({from.data, to.data, from.col_stride, to.row_stride, extent.cols & whole, extent.rows & whole});
  return {extent.rows & whole, extent.cols & whole};
}

void copy_to_rows(const Tile& from, const Tile& to, Extent extent, const InstructionSet& set) {
  const Extent done = to.col_stride == 1 ? copy_vectors(from, to, extent, set) : Extent{};
  if (done.cols < extent.cols)
    copy_elements(from.at(0, done.cols), to.at(0, done.cols), {done.rows, extent.cols - done.cols});
  if (done.rows < extent.rows)
    copy_elements(from.at(done.rows, 0), to.at(done.rows, 0), {extent.rows - done.rows, extent.cols});
}

}  // namespace

Tile Tile::zeros() {
  static float zero = 0;
  return {reinterpret_cast<std::byte*>(&zero), DType::kF32};
}

void copy(const Tile& from, const Tile& to, Extent extent, const InstructionSet& set) {
  if (to.col_stride == 1) {
    copy_to_rows(from, to, extent, set);
  } else {
    copy_to_rows(from.transposed(), to.transposed(), {extent.cols, extent.rows}, set);
  }
}

}  // namespace bsgemm::cpu
