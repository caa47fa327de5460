// The epilogue, applied to a rectangle of finished sums.
#pragma once

#include "core/activation.h"
#include "cpu/parts/tile.h"

namespace bsgemm::cpu {

/// Where a rectangle of the output lies, in every operand of the epilogue.
struct Destination {
  Tile out, addend, bias, preactivation;
  Tile row_scale{}, col_scale{};  ///< Of 8-bit operands. They multiply the sums.

  static Destination of(const View& out, const Epilogue& epilogue, const Batch& batch = {}, int64_t entry = 0) {
    return {Tile::of(out, batch, entry), Tile::of(epilogue.addend, batch, entry), Tile::of(epilogue.bias),
            Tile::of(epilogue.preactivation, batch, entry)};
  }
  /// It leaves out backward_input's w_scale, which lies along the sum.
  static Destination of(const Product& product, int64_t entry) {
    Destination destination = of(product.out, product.epilogue, product.batch, entry);
    destination.row_scale = Tile::of(product.x_scale, product.batch, entry);
    if (product.kind == ProductKind::kForward) destination.col_scale = Tile::of(product.w_scale, product.batch, entry);
    return destination;
  }
  [[nodiscard]] Destination at(int64_t row, int64_t col) const {
    return {out.at(row, col),           addend.at(row, col),    bias.at(row, col),
            preactivation.at(row, col), row_scale.at(row, col), col_scale.at(row, col)};
  }
  [[nodiscard]] Destination transposed() const {
    return {out.transposed(),           addend.transposed(),    bias.transposed(),
            preactivation.transposed(), col_scale.transposed(), row_scale.transposed()};
  }
};

/// It may touch `count` values rounded up to a cache line.
template <typename Real>
void activate_all(Real* values, Activation activation, Real slope, int64_t count, const InstructionSet& set) {
  if (activation == Activation::kNone) return;
  if constexpr (std::is_same_v<Real, float>) {
    set.activate(values, activation, slope, count);
  } else {
    for (int64_t i = 0; i < count; i++) values[i] = activate(activation, values[i], slope);
  }
}

/// An epilogue with its scalars read.
template <typename Real>
class Finisher {
 public:
  explicit Finisher(const Epilogue& epilogue, const InstructionSet& set = best_instruction_set())
      : set_(set),
        alpha_(epilogue.alpha.read<Real>()),
        beta_(epilogue.beta.read<Real>()),
        slope_(epilogue.slope.read<Real>()),
        activation_(epilogue.activation) {}

  void operator()(const Tile& sums, const Destination& destination, Extent extent) const {
    if (!destination.row_scale && !destination.col_scale && !destination.bias && !destination.preactivation &&
        activation_ == Activation::kNone && alpha_ == 1 && beta_ == 0) {
      copy(sums, destination.out, extent, set_);
      return;
    }
    for_each_fragment(extent, [&](int64_t row, int64_t col, Extent part) {
      finish_fragment(sums.at(row, col), destination.at(row, col), part);
    });
  }

 private:
  void finish_fragment(const Tile& sums, const Destination& destination, Extent extent) const {
    Fragment<Real> values(sums, extent, set_);
    if (destination.col_scale) multiply(values, destination.col_scale, extent);
    if (destination.row_scale) multiply(values, destination.row_scale, extent);
    if (destination.bias) add(values, 1, destination.bias, extent);
    if (destination.preactivation) values.store(destination.preactivation);
    activate_all(values.data(), activation_, slope_, values.size(), set_);
    if (alpha_ != 1) kernels_of<Real>(set_).scale(values.data(), alpha_, values.size());
    if (beta_ != 0) add(values, beta_, destination.addend, extent);
    values.store(destination.out);
  }

  void multiply(Fragment<Real>& values, const Tile& from, Extent extent) const {
    Fragment<Real> factors(from, extent, set_);
    for (int64_t i = 0; i < values.size(); i++) values[i] *= factors[i];
  }

  void add(Fragment<Real>& values, Real factor, const Tile& from, Extent extent) const {
    Fragment<Real> terms(from, extent, set_);
    kernels_of<Real>(set_).add_scaled(values.data(), terms.data(), factor, values.size());
  }

  const InstructionSet& set_;
  Real alpha_, beta_, slope_;
  Activation activation_;
};

}  // namespace bsgemm::cpu
