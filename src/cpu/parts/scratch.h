// Workers and their memory.
#pragma once

#include <vector>

#include "cpu/parts/tile.h"
#include "cpu/runtime/arena.h"
#include "cpu/runtime/thread_pool.h"
#include "cpu/simd/kernels.h"

namespace bsgemm::cpu {

template <typename Real>
inline constexpr int64_t kLineElements = kCacheLine / sizeof(Real);

/// An odd number of cache lines, which keeps a column from landing in a few cache sets.
template <typename Real>
int64_t spread_stride(int64_t cols) {
  return (ceil_div(cols, kLineElements<Real>) | 1) * kLineElements<Real>;
}

/// An uninitialised row-major matrix that starts and ends on a cache line.
template <typename Real>
class Scratch {
 public:
  Scratch(Arena& arena, int64_t rows, int64_t stride)
      : stride_(stride), values_(reinterpret_cast<Real*>(arena.take(rows * stride * int64_t{sizeof(Real)}))) {}

  /// To at most the stride that it was made with. The contents are lost.
  void narrow(int64_t stride) { stride_ = stride; }
  [[nodiscard]] int64_t stride() const { return stride_; }
  [[nodiscard]] Real* row(int64_t index) const { return values_ + index * stride_; }
  [[nodiscard]] Tile tile() const { return Tile::of(values_, stride_); }

 private:
  int64_t stride_;
  Real* values_;
};

/// One worker for each thread. All of a call's scratch memory is allocated here, before anything is written.
template <typename Worker>
class Workers {
 public:
  /// A worker is made from an arena and `arguments`. Its constructor must not touch what it takes.
  template <typename... Arguments>
  explicit Workers(int threads, const Arguments&... arguments) {
    Arena counter;
    [[maybe_unused]] const Worker model(counter, arguments...);
    arena_ = Arena(threads * counter.taken());
    workers_.reserve(threads);
    for (int worker = 0; worker < threads; worker++) workers_.emplace_back(arena_, arguments...);
  }

  /// Calls `body(worker, item)` once for every item.
  template <typename Body>
  void share(int64_t items, const Body& body) {
    parallel_for(items, static_cast<int>(workers_.size()),
                 [&](int64_t item, int worker) { body(workers_[worker], item); });
  }

 private:
  Arena arena_;
  std::vector<Worker> workers_;
};

/// 1 if the product has no gate.
template <typename Real>
Real gate_of(const Product& product, int32_t block) {
  return product.gate.data != nullptr ? static_cast<const Real*>(product.gate.data)[block * product.gate.col_stride]
                                      : Real{1};
}

}  // namespace bsgemm::cpu
