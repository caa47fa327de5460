// What the families of one plan share while they are prepared.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "cuda/runtime/device_pattern.h"
#include "cuda/runtime/family.h"

namespace bsgemm::cuda {

struct Cover;

struct Preparation {
  const Layer& layer;
  const Gpu& gpu;
  TableBuilder& tables;
  const PatternTables& pattern;
  /// Work on tables that makes no CUDA call, and is done for all families at once, before any is used.
  std::vector<std::function<void()>>& later;
  /// Made by the first staged family that needs it; null if the layer is better off without one.
  std::optional<std::shared_ptr<const Cover>> cover;
};

/// Prepares a family for a layer, which outlives it, with the layer's device current. Null if it can never serve it.
using SparseFactory = std::unique_ptr<SparseFamily> (*)(Preparation& preparation);

}  // namespace bsgemm::cuda
