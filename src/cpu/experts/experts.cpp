#include "cpu/experts/experts.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "core/experts_steps.h"
#include "cpu/experts/grouped.h"
#include "cpu/parts/epilogue.h"
#include "cpu/runtime/thread_pool.h"

namespace bsgemm::cpu {
namespace {

constexpr double kOperationsPerElement = 8;    // A load and conversion, in multiply-adds.
constexpr double kOperationsPerGradient = 64;  // The same for an activation's derivative.
constexpr size_t kAlignment = 256;

/// A counting sort.
void sort_choices(const Routing& routing) {
  const int64_t slots = routing.tokens * routing.top;
  std::fill_n(routing.ends, routing.experts, 0);
  for (int64_t slot = 0; slot < slots; slot++) {
    const int64_t expert = routing.choice.index(routing.experts, slot / routing.top, slot % routing.top);
    routing.row_of_slot[slot] = static_cast<int32_t>(expert);  // Until its row is known.
    if (expert >= 0) routing.ends[expert]++;
  }
  int32_t start = 0;
  for (int64_t expert = 0; expert < routing.experts; expert++) start += std::exchange(routing.ends[expert], start);
  for (int64_t slot = 0; slot < slots; slot++) {
    int32_t& row = routing.row_of_slot[slot];
    if (row < 0) continue;
    row = routing.ends[row]++;
    routing.token_of_row[row] = static_cast<int32_t>(slot / routing.top);
  }
}

template <typename Real>
Real weight_of(const View& weights, int64_t token, int64_t k) {
  Real weight = 1;
  if (weights.data != nullptr) copy(Tile::of(weights).at(token, k), Tile::of(&weight, 0), {1, 1});
  return weight;
}

template <typename Real>
void combine_token(const Combination& problem, int64_t token, const InstructionSet& set) {
  for_each_fragment({1, problem.width}, [&](int64_t /*row*/, int64_t col, Extent part) {
    Fragment<Real> sums(Tile::zeros(), part, set);
    for (int64_t k = 0; k < problem.top; k++) {
      const int32_t row = problem.row_of_slot[token * problem.top + k];
      if (row < 0) continue;
      Fragment<Real> terms(Tile::of(problem.rows).at(row, col), part, set);
      kernels_of<Real>(set).add_scaled(sums.data(), terms.data(), weight_of<Real>(problem.weights, token, k),
                                       part.cols);
    }
    sums.store(Tile::of(problem.out).at(token, col));
  });
}

void combine(const Combination& problem, const InstructionSet& set, int threads) {
  const double elements = static_cast<double>(problem.tokens * (problem.top + 1)) * static_cast<double>(problem.width);
  parallel_for(problem.tokens, threads_for(threads, kOperationsPerElement * elements), [&](int64_t token, int) {
    with_real(problem.rows.dtype, [&]<typename Real>(Real) { combine_token<Real>(problem, token, set); });
  });
}

/// Returns the gradient of the row's weight.
template <typename Real>
double differentiate_row(const HiddenGradient& problem, int64_t row, Real weight, const InstructionSet& set) {
  const Experts& layer = problem.layer;
  const Real slope = layer.slope.read<Real>();
  double dweight = 0;
  for_each_fragment({1, layer.inner}, [&](int64_t /*row*/, int64_t col, Extent part) {
    const Tile z = Tile::of(layer.preactivation).at(row, col), dz = Tile::of(problem.dz).at(row, col);
    const Tile hidden = Tile::of(problem.hidden).at(row, col);
    Fragment<Real> gates(z, part, set), activated(z, part, set), gradients(hidden, part, set);
    Fragment<Real> values(layer.gated ? z.at(0, layer.inner) : Tile::zeros(), part, set);
    activate_all(activated.data(), layer.activation, slope, part.cols, set);
    for (int64_t i = 0; i < part.cols; i++) {
      const Real value = layer.gated ? values[i] : 1, h = activated[i] * value, dh = weight * gradients[i];
      dweight += static_cast<double>(gradients[i] * h);
      gates[i] = dh * value * activation_derivative(layer.activation, gates[i], slope);
      values[i] = dh * activated[i];
      gradients[i] = weight * h;
    }
    gates.store(dz);
    if (layer.gated) values.store(dz.at(0, layer.inner));
    gradients.store(hidden);
  });
  return dweight;
}

void differentiate_hidden(const HiddenGradient& problem, const InstructionSet& set, int threads) {
  const Experts& layer = problem.layer;
  threads = threads_for(threads, kOperationsPerGradient * static_cast<double>(layer.rows() * (layer.inner + 1)));
  parallel_for(layer.rows(), threads, [&](int64_t slot, int /*worker*/) {
    const int64_t token = slot / layer.top, k = slot % layer.top, row = problem.row_of_slot[slot];
    double dweight = 0;
    with_real(layer.x.dtype, [&]<typename Real>(Real) {
      if (row >= 0) dweight = differentiate_row(problem, row, weight_of<Real>(layer.weights, token, k), set);
    });
    if (problem.dweights.data != nullptr) copy(Tile::of(&dweight, 0), Tile::of(problem.dweights).at(token, k), {1, 1});
  });
}

/// The steps of a pass, with the memory for their intermediates.
template <typename Pass>
struct Steps {
  explicit Steps(const Pass& pass)
      : memory(std::make_unique_for_overwrite<std::byte[]>(steps_of(pass).bytes + kAlignment)),
        steps(steps_of(pass, memory.get() + -reinterpret_cast<uintptr_t>(memory.get()) % kAlignment)) {}

  std::unique_ptr<std::byte[]> memory;
  decltype(steps_of(std::declval<Pass>())) steps;
};

/// A product that may be absent. All are prepared before the first runs, so that a failed allocation writes nothing.
class Step {
 public:
  Step(const std::optional<GroupedProduct>& product, const InstructionSet& set, int threads)
      : prepared_(product ? Grouped::prepare(*product, set, threads) : nullptr) {}
  void run() const {
    if (prepared_ != nullptr) prepared_->run();
  }

 private:
  std::unique_ptr<Grouped> prepared_;
};

}  // namespace

void run_experts(const Experts& layer, const InstructionSet& set, int threads) {
  const auto [memory, steps] = Steps(layer);
  const Step up(steps.up, set, threads), down(steps.down, set, threads);
  sort_choices(steps.routing);
  up.run();
  down.run();
  if (steps.y) combine(*steps.y, set, threads);
}

void run_experts_backward(const ExpertsBackward& backward, const InstructionSet& set, int threads) {
  const auto [memory, steps] = Steps(backward);
  const Step dhidden(steps.dhidden, set, threads), ddown(steps.ddown, set, threads), dup(steps.dup, set, threads),
      drows(steps.drows, set, threads);
  sort_choices(steps.routing);
  dhidden.run();
  differentiate_hidden(steps.dz, set, threads);
  ddown.run();
  dup.run();
  drows.run();
  if (steps.dx) combine(*steps.dx, set, threads);
}

}  // namespace bsgemm::cpu
