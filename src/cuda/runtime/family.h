// What a family of kernels offers to the back end, what it gets from it, and how one family is chosen among several.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "core/backend.h"
#include "core/hint.h"
#include "cuda/schedule/gpu.h"

namespace bsgemm::cuda {

struct Gpu : schedule::GpuSpec {
  int ordinal = 0;
  bool runs_sm90a = false;
};

struct Launch {
  cudaStream_t stream = nullptr;
  const std::byte* tables = nullptr;
  std::byte* workspace = nullptr;  ///< 256-byte aligned, with any contents.

  template <typename T>
  [[nodiscard]] const T* table(size_t offset) const {
    return reinterpret_cast<const T*>(tables + offset);
  }
};

/// For laying out a call that is only described. It is aligned as a workspace is, and is never dereferenced.
inline std::byte* stand_in_workspace() {
  alignas(256) static constinit std::byte stand_in{};
  return &stand_in;
}

/// A family's choice for one product.
struct Choice {
  CallInfo info;
  int32_t candidate = 0;  ///< The family's own number for what it chose.
  int32_t staging = 0;    ///< The staging layer's own; the family under it leaves this 0.
};

/// Kernels that solve one kind of problem. Both calls are thread-safe and take about a microsecond.
template <typename Problem>
class Family {
 public:
  virtual ~Family() = default;
  /// Nothing if the family cannot run this problem. It makes no CUDA call.
  [[nodiscard]] virtual std::optional<Choice> choose(const Problem& problem) const = 0;
  /// Queues the work on the current device.
  virtual void launch(const Problem& problem, const Choice& choice, const Launch& launch) const = 0;
};

/// Families in the order of preference.
template <typename Problem>
class Families {
 public:
  struct Chosen {
    const Family<Problem>* family;
    Choice choice;
  };

  /// Ignores a null family.
  void add(std::string_view name, std::unique_ptr<Family<Problem>> family) {
    if (family) families_.at(count_++) = {name, std::move(family)};
  }

  /// The first family that accepts the problem, starting with those that the hint names for this product.
  [[nodiscard]] std::optional<Chosen> find(const Problem& problem, std::string_view hint,
                                           std::optional<ProductKind> product = {}) const {
    std::array<std::pair<size_t, size_t>, kMostFamilies> ranked;
    for (size_t i = 0; i < count_; i++) ranked[i] = {hinted_rank(hint, families_[i].first, product), i};
    for (auto *next = ranked.begin(), *end = next + count_; next != end; next++) {
      std::iter_swap(next, std::min_element(next, end));
      const Family<Problem>* family = families_[next->second].second.get();
      if (const std::optional<Choice> choice = family->choose(problem)) return Chosen{family, *choice};
    }
    return std::nullopt;
  }

  /// The same where the last family accepts every problem.
  [[nodiscard]] Chosen choose(const Problem& problem, std::string_view hint,
                              std::optional<ProductKind> product = {}) const {
    if (const std::optional<Chosen> chosen = find(problem, hint, product)) return *chosen;
    fail(BSGEMM_INTERNAL_ERROR, "no CUDA kernel accepts this call");
  }

 private:
  static constexpr size_t kMostFamilies = 12;
  std::array<std::pair<std::string_view, std::unique_ptr<Family<Problem>>>, kMostFamilies> families_;
  size_t count_ = 0;
};

/// It is prepared for one layer.
using SparseFamily = Family<Product>;

/// Loads the kernels of a family that has no plan at its first launch. Threads that race both do so.
class FirstLaunch {
 public:
  template <typename Prepare>
  void prepare(Prepare prepare_kernels) const {
    if (done_.load()) return;
    prepare_kernels();
    done_.store(true);
  }

 private:
  mutable std::atomic<bool> done_ = false;
};

/// What may follow a family's name in a hint.
using VariantNames = std::vector<std::string_view>;

template <typename Variants>
VariantNames names_of(const Variants& variants) {
  VariantNames names;
  for (const auto& variant : variants) names.push_back(variant.name);
  return names;
}

}  // namespace bsgemm::cuda
