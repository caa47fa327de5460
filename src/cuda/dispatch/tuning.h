// Finds the fastest kernels for a layer by timing the candidates on scratch data.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "core/backend.h"

namespace bsgemm::cuda {

/// A layer as it is with one hint.
struct Candidate {
  std::function<CallInfo(const Product&)> describe;
  std::function<void(const Product&, const Execution&)> run;
};

/// A hint that names the fastest of `hints` for each product, on `layer.batch_hint` contiguous rows. The device is in
/// scope. It waits for its own work, on a stream of its own.
std::string find_fastest(const Layer& layer, std::span<const std::string> hints,
                         const std::function<Candidate(const std::string& hint)>& prepare);

}  // namespace bsgemm::cuda
