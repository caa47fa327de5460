// Sums are kept in double, which costs little beside the loads and makes a long sequential sum accurate.
#include "cpu/layer/gradients.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/parts/blocks.h"
#include "cpu/parts/epilogue.h"
#include "cpu/runtime/thread_pool.h"

namespace bsgemm::cpu {
namespace {

constexpr double kOperationsPerElement = 8;  // A load and conversion, in multiply-adds.
constexpr int64_t kElementsPerItem = 16384;
constexpr int64_t kSumsPerItem = 64;

double operations_for(const Batch& batch, double elements_per_entry) {
  return kOperationsPerElement * elements_per_entry * static_cast<double>(batch.entries(0, batch.ndim));
}

template <typename Real>
void differentiate(const Epilogue& epilogue, const Tile& dy, const Tile& preactivation, const Tile& dz, Extent extent) {
  const Real alpha = epilogue.alpha.read<Real>();
  const Real slope = epilogue.slope.read<Real>();
  for_each_fragment(extent, [&](int64_t row, int64_t col, Extent part) {
    Fragment<Real> values(dy.at(row, col), part);
    Fragment<Real> z(preactivation.at(row, col), part);
    for (int64_t i = 0; i < z.size(); i++)
      values[i] = alpha * values[i] * activation_derivative(epilogue.activation, z[i], slope);
    values.store(dz.at(row, col));
  });
}

/// Writes a vector of `count` sums through the epilogue. `sum(first, count, sums)` adds a run of them to zeros.
template <typename Sum>
void write_sums(const View& out, const Epilogue& epilogue, int64_t count, int threads, const Sum& sum) {
  parallel_for(ceil_div(count, kSumsPerItem), threads, [&](int64_t item, int /*worker*/) {
    const int64_t first = item * kSumsPerItem;
    const int64_t run = std::min(kSumsPerItem, count - first);
    std::array<double, kSumsPerItem> sums{};
    sum(first, run, sums.data());
    with_real(out.dtype, [&]<typename Real>(Real) {
      const Finisher<Real> finish(epilogue);
      finish(Tile::of(sums.data(), 0), Destination::of(out, epilogue).at(0, first), {1, run});
    });
  });
}

double dot(const Tile& a, const Tile& b, Extent extent) {
  double sum = 0;
  for_each_fragment(extent, [&](int64_t row, int64_t col, Extent part) {
    Fragment<double> left(a.at(row, col), part);
    Fragment<double> right(b.at(row, col), part);
    for (int64_t i = 0; i < left.size(); i++) sum += left[i] * right[i];
  });
  return sum;
}

}  // namespace

void differentiate_activation(const ActivationGradient& problem, int threads) {
  const int64_t cols = std::min(problem.cols, kElementsPerItem);
  const int64_t rows = kElementsPerItem / cols;
  const int64_t across = ceil_div(problem.cols, cols);
  const int64_t down = ceil_div(problem.rows, rows);
  threads = threads_for(threads, operations_for(problem.batch, static_cast<double>(problem.rows * problem.cols)));
  parallel_for(problem.batch.kept_entries() * down * across, threads, [&](int64_t item, int /*worker*/) {
    const int64_t row = item / across % down * rows;
    const int64_t col = item % across * cols;
    const auto part_of = [&](const View& view) {
      return Tile::of(view, problem.batch, item / across / down).at(row, col);
    };
    with_real(problem.dz.dtype, [&]<typename Real>(Real) {
      differentiate<Real>(problem.epilogue, part_of(problem.dy), part_of(problem.preactivation), part_of(problem.dz),
                          {std::min(rows, problem.rows - row), std::min(cols, problem.cols - col)});
    });
  });
}

void sum_columns(const BiasGradient& problem, int threads) {
  threads = threads_for(threads, operations_for(problem.batch, static_cast<double>(problem.rows * problem.cols)));
  write_sums(problem.out, problem.epilogue, problem.cols, threads, [&](int64_t first, int64_t count, double* sums) {
    for (int64_t entry = 0; entry < problem.batch.summed_entries(); entry++) {
      const Tile dz = Tile::of(problem.dz, problem.batch, entry).at(0, first);
      for_each_fragment({problem.rows, count}, [&](int64_t row, int64_t col, Extent part) {
        Fragment<double> terms(dz.at(row, col), part);
        for (int64_t start = 0; start < terms.size(); start += part.cols) {
          for (int64_t i = 0; i < part.cols; i++) sums[col + i] += terms[start + i];
        }
      });
    }
  });
}

void sum_blocks(const Pattern& pattern, const BlockSums& problem, int threads) {
  const Geometry& geometry = pattern.geometry();
  threads = threads_for(threads, operations_for(problem.batch, stored_elements(pattern)));
  write_sums(problem.out, problem.epilogue, pattern.blocks(), threads, [&](int64_t first, int64_t count, double* sums) {
    for (int64_t entry = 0; entry < problem.batch.summed_entries(); entry++) {
      const BlockTiles a = BlockTiles::of(problem.a, problem.storage, geometry, problem.batch, entry);
      const BlockTiles b = BlockTiles::of(problem.b, problem.storage, geometry, problem.batch, entry);
      for (int64_t i = 0; i < count; i++) {
        const auto block = static_cast<int32_t>(first + i);
        const BlockPosition position = pattern.positions()[block];
        sums[i] += dot(a(block, position), b(block, position), inside(geometry, position));
      }
    }
    if (problem.norms) std::transform(sums, sums + count, sums, [](double sum) { return std::sqrt(sum); });
  });
}

}  // namespace bsgemm::cpu
