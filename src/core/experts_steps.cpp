#include "core/experts_steps.h"

#include "core/error.h"
#include "core/tensor.h"
#include "core/transposed.h"

namespace bsgemm {
namespace {

constexpr int64_t kAlignment = 256;
constexpr int64_t kRowAlignment = 128;

/// Hands out the intermediates' memory.
class Intermediates {
 public:
  Intermediates(const Experts& layer, std::byte* memory)
      : layer_(layer), first_(memory != nullptr ? reinterpret_cast<uintptr_t>(memory) : kAlignment) {}

  Routing routing() {
    const auto list = [&](int64_t count) { return static_cast<int32_t*>(take(count, sizeof(int32_t))); };
    return {layer_.tokens,        layer_.top,          layer_.experts,     layer_.choice,
            list(layer_.experts), list(layer_.rows()), list(layer_.rows())};
  }

  /// With a row for every choice.
  View matrix(int64_t cols) {
    const int size = size_of(layer_.x.dtype);
    const int64_t row_bytes = round_up(cols * size, kRowAlignment);
    return {take(layer_.rows(), row_bytes), layer_.x.dtype, row_bytes / size, 1};
  }

  [[nodiscard]] size_t bytes() const { return static_cast<size_t>(taken_); }

 private:
  void* take(int64_t rows, int64_t row_bytes) {
    if (row_bytes != 0 && rows > (kMaxSpanBytes - taken_) / row_bytes) {
      fail(BSGEMM_OUT_OF_MEMORY, "the experts' intermediates need more than 2^61 bytes");
    }
    const uintptr_t address = first_ + taken_;
    taken_ += round_up(rows * row_bytes, kAlignment);
    return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr): it may be made up.
  }

  const Experts& layer_;
  uintptr_t first_;
  int64_t taken_ = 0;
};

/// K and N of each group's matrix.
struct Sides {
  int64_t inner, cols;
};

/// Makes the products over the sorted rows.
class Products {
 public:
  Products(const Experts& layer, const Routing& routing) : layer_(layer), routing_(routing) {}

  /// `a` has a row for each choice.
  [[nodiscard]] GroupedProduct of_rows(ProductKind kind, const View& a, const View& b, const View& out, Sides w) const {
    return {.product = {.kind = kind,
                        .storage = Storage::kDense,
                        .rows = layer_.rows(),
                        .batch = {.ndim = 1, .shape = {layer_.experts}},
                        .a = a,
                        .b = b,
                        .out = out,
                        .dtype = layer_.x.dtype},
            .inner = w.inner,
            .cols = w.cols,
            .ends = {routing_.ends},
            .source_rows = layer_.rows(),
            .fills_rest = false};
  }

  /// `a` has a row for each token.
  [[nodiscard]] GroupedProduct of_tokens(ProductKind kind, const View& a, const View& b, const View& out,
                                         Sides w) const {
    GroupedProduct grouped = of_rows(kind, a, b, out, w);
    if (layer_.rows() > 0) grouped.gather = {routing_.token_of_row};
    grouped.source_rows = layer_.tokens;
    return grouped;
  }

 private:
  const Experts& layer_;
  const Routing& routing_;
};

}  // namespace

ExpertsSteps steps_of(const Experts& layer, std::byte* memory) {
  Intermediates intermediates(layer, memory);
  ExpertsSteps steps{.routing = intermediates.routing()};
  const Products products(layer, steps.routing);
  const View hidden = intermediates.matrix(layer.inner);
  const View results = intermediates.matrix(layer.width);
  steps.bytes = intermediates.bytes();

  if (layer.rows() > 0 && layer.inner > 0) {
    steps.up = products.of_tokens(ProductKind::kForward, layer.x, layer.up, hidden, {layer.width, layer.up_cols()});
    steps.up->product.epilogue = {
        .slope = layer.slope, .activation = layer.activation, .preactivation = layer.preactivation};
    steps.up->product.w_scale = layer.up_scale;
    steps.up->gated = layer.gated;
    steps.up->fills_rest = layer.preactivation.data != nullptr;
  }
  if (layer.rows() > 0 && layer.width > 0) {
    steps.down = products.of_rows(ProductKind::kForward, hidden, layer.down, results, {layer.inner, layer.width});
    steps.down->product.w_scale = layer.down_scale;
  }
  if (layer.y.data != nullptr) {
    steps.y = {layer.tokens, layer.top, layer.width, steps.routing.row_of_slot, results, layer.y, layer.weights};
  }
  return steps;
}

ExpertsBackwardSteps steps_of(const ExpertsBackward& backward, std::byte* memory) {
  const Experts& layer = backward.forward;
  const int64_t width = layer.width, inner = layer.inner, up_cols = layer.up_cols();
  Intermediates intermediates(layer, memory);
  ExpertsBackwardSteps steps{.routing = intermediates.routing()};
  const Products products(layer, steps.routing);
  const View hidden = intermediates.matrix(inner);
  const View dz = intermediates.matrix(up_cols);

  if (layer.rows() > 0 && inner > 0) {
    steps.dhidden = products.of_tokens(ProductKind::kBackwardInput, backward.dy, layer.down, hidden, {inner, width});
  }
  steps.dz = {layer, steps.routing.row_of_slot, hidden, dz, backward.dweights};
  if (backward.ddown.data != nullptr) {  // Transposed, since it is the first operand that can be gathered.
    steps.ddown = products.of_tokens(ProductKind::kBackwardWeights, backward.dy, hidden, transposed(backward.ddown),
                                     {width, inner});
  }
  if (backward.dup.data != nullptr) {
    steps.dup = products.of_tokens(ProductKind::kBackwardWeights, layer.x, dz, backward.dup, {width, up_cols});
  }
  if (backward.dx.data != nullptr) {
    const View drows = intermediates.matrix(width);
    if (layer.rows() > 0)
      steps.drows = products.of_rows(ProductKind::kBackwardInput, dz, layer.up, drows, {width, up_cols});
    steps.dx = {layer.tokens, layer.top, width, steps.routing.row_of_slot, drows, backward.dx};
  }
  steps.bytes = intermediates.bytes();
  return steps;
}

}  // namespace bsgemm
