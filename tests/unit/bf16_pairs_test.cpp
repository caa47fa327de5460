// Panels of bf16 pairs: through an emulation of the dot product, which any CPU runs, and through the CPU's own.
#include <bit>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "catch.h"
#include "cpu/parts/half.h"
#include "cpu/simd/pairs.h"
#include "cpu/spmm/panels.h"

using namespace bsgemm;
using namespace bsgemm::cpu;

namespace {

/// VDPBF16PS, in vectors of the baseline's size.
struct Emulation {
  static constexpr int kBytes = 16, kTileRows = 2, kTileVectors = 2;
  using Halves = simd::VectorOf<uint16_t, kBytes / 2>::Type;
  using Words = simd::VectorOf<uint32_t, kBytes / 4>::Type;
  using Floats = simd::VectorOf<float, kBytes / 4>::Type;
  static inline int64_t dots = 0;

  static Halves load_first(const uint16_t* from, int64_t count) {
    Halves values{};
    __builtin_memcpy(&values, from, count * sizeof *from);
    return values;
  }
  static float flushed(float value) {
    return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.F, value) : value;
  }
  [[gnu::noinline]] static Floats dot(Floats sums, Words left, Words right) {
    dots++;
    for (int lane = 0; lane < kBytes / 4; lane++) {
      for (const unsigned shift : {16U, 0U}) {
        const auto term = [&](Words pairs) { return flushed(std::bit_cast<float>(pairs[lane] >> shift << 16U)); };
        sums[lane] = flushed(std::fma(term(left), term(right), flushed(sums[lane])));
      }
    }
    return sums;
  }
};

const InstructionSet& emulated_set() {
  static constexpr PairKernels kPairs = simd::pair_kernels<Emulation>();
  static const InstructionSet kSet{"emulated", kBaseline.fp32, kBaseline.fp64, kBaseline.activate, &kPairs};
  return kSet;
}

/// A matrix with a NaN after each of its lines.
struct Matrix {
  int64_t row_stride, col_stride;
  std::vector<BFloat16> values;

  Matrix(int64_t rows, int64_t cols, bool by_column)
      : row_stride(by_column ? 1 : cols + 1),
        col_stride(by_column ? rows + 1 : 1),
        values(by_column ? cols * col_stride : rows * row_stride, BFloat16(std::numeric_limits<float>::quiet_NaN())) {}
  BFloat16& operator()(int64_t row, int64_t col) { return values[row * row_stride + col * col_stride]; }
  View view() { return {values.data(), DType::kBF16, row_stride, col_stride}; }
};

/// Small integers times these powers of two, so that every sum is exact. Only the first row of x has its power.
struct Exponents {
  int x = 0, w = 0;
};

/// A random forward product, or the same as the backward product of the transposed weights.
class Trial {
 public:
  Trial(unsigned seed, Exponents exponents) : random_(seed), w_(k_, n_, draw(0, 1) == 1), x_(m_, k_, draw(0, 1) == 1) {
    const auto value = [&](int exponent) { return BFloat16(std::ldexp(draw(-7, 7), exponent)); };
    for (int32_t row = 0; row * block_.rows < k_; row++) {
      const bool is_empty = row > 0 && draw(0, 3) == 0;
      for (int32_t col = 0; col * block_.cols < n_; col++) {
        if (is_empty || (row + col > 0 && draw(0, 2) == 0)) continue;
        blocks_.push_back(is_forward_ ? BlockPosition{row, col} : BlockPosition{col, row});
        for (int64_t k = row * block_.rows; k < std::min(k_, (row + 1) * block_.rows); k++) {
          for (int64_t n = col * block_.cols; n < std::min(n_, (col + 1) * block_.cols); n++)
            w_(k, n) = value(exponents.w);
        }
      }
    }
    for (int64_t m = 0; m < m_; m++) {
      for (int64_t k = 0; k < k_; k++) x_(m, k) = value(m == 0 ? exponents.x : 0);
    }
  }

  int64_t mistakes(const InstructionSet& set) {
    const auto rows = static_cast<int32_t>(block_.rows), cols = static_cast<int32_t>(block_.cols);
    const Geometry geometry = is_forward_ ? Geometry{k_, n_, rows, cols} : Geometry{n_, k_, cols, rows};
    const Pattern pattern = Pattern::from_blocks(geometry, blocks_);
    std::vector<float> y(m_ * n_, std::numeric_limits<float>::quiet_NaN());
    Product product{.kind = is_forward_ ? ProductKind::kForward : ProductKind::kBackwardInput,
                    .storage = Storage::kDense,
                    .rows = m_,
                    .a = x_.view(),
                    .b = w_.view(),
                    .out = {y.data(), DType::kF32, n_, 1},
                    .dtype = DType::kBF16};
    if (!is_forward_) std::swap(product.b.row_stride, product.b.col_stride);
    run_panels(OrientedPattern(pattern, product.kind), product, set, 1);
    int64_t count = 0;
    for (int64_t m = 0; m < m_; m++) {
      for (int64_t n = 0; n < n_; n++) count += y[m * n_ + n] == expected(m, n) ? 0 : 1;
    }
    return count;
  }

 private:
  int draw(int least, int most) { return std::uniform_int_distribution(least, most)(random_); }
  double expected(int64_t m, int64_t n) {
    double sum = 0;
    for (int64_t k = 0; k < k_; k++) {
      const double weight = static_cast<float>(w_(k, n));
      if (!std::isnan(weight)) sum += static_cast<float>(x_(m, k)) * weight;
    }
    return sum;
  }

  std::mt19937 random_;
  bool is_forward_ = draw(0, 1) == 1;
  int64_t m_ = draw(1, 60), k_ = draw(2, 600), n_ = draw(1, 150);
  Extent block_{2L * draw(1, draw(0, 3) == 0 ? 200 : 20), draw(1, draw(0, 3) == 0 ? 140 : 40)};
  Matrix w_, x_;
  std::vector<BlockPosition> blocks_;
};

void check_every_set(unsigned seed, Exponents exponents) {
  Trial trial(seed, exponents);
  CAPTURE(seed, exponents.x, exponents.w);
  CHECK(trial.mistakes(emulated_set()) == 0);
  for (const InstructionSet* set : usable_instruction_sets()) {
    if (set->pairs != nullptr) CHECK(trial.mistakes(*set) == 0);
  }
}

}  // namespace

TEST_CASE("bf16 pairs serve every order, ragged edge and odd depth", "[instruction_sets]") {
  for (unsigned seed = 0; seed < 40; seed++) {
    Emulation::dots = 0;
    check_every_set(seed, {});
    CHECK(Emulation::dots > 0);
  }
}

TEST_CASE("bf16 pairs keep the subnormal factors and sums that the dot product flushes", "[instruction_sets]") {
  for (const Exponents exponents : {Exponents{-133, 100}, {100, -133}, {-70, -70}, {-63, -64}, {-56, -56}}) {
    for (unsigned seed = 0; seed < 4; seed++) check_every_set(seed, exponents);
  }
}
