// The steps that the layer of experts is made of, and where they keep their intermediates. A back end runs them in the
// order of their fields, and may fuse neighbours.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/experts.h"

namespace bsgemm {

/// Sorts the choices by expert, stably. Each that names an expert becomes a row; a slot is token * top + k.
struct Routing {
  int64_t tokens = 0, top = 0, experts = 0;
  Integers choice;
  int32_t* ends = nullptr;          ///< [experts].
  int32_t* token_of_row = nullptr;  ///< [tokens * top]; unset past the last group.
  int32_t* row_of_slot = nullptr;   ///< [tokens * top]; -1 for a choice that is skipped.
};

/// out[token] = the sum over k, in that order, of weights[token, k] * rows[row_of_slot[slot]], without the skipped.
struct Combination {
  int64_t tokens = 0, top = 0, width = 0;
  const int32_t* row_of_slot = nullptr;
  View rows, out;
  View weights;  ///< Null for ones.
};

/// For each slot and its row, with h = the activation of z, gated or not, and g = `hidden` as it comes in:
/// dweights = g . h, dz = weight * g * dh/dz, and `hidden` = weight * h. A skipped slot has a dweights of 0, and no
/// row.
struct HiddenGradient {
  Experts layer;  ///< For the extents, the weights, z and the activation.
  const int32_t* row_of_slot = nullptr;
  View hidden;    ///< [rows, f].
  View dz;        ///< [rows, up_cols].
  View dweights;  ///< May be null.
};

// An intermediate has x's type, and rows that are contiguous and start at multiples of 128 bytes. A step is absent if
// its output has no elements, or is not needed.

struct ExpertsSteps {
  Routing routing;
  std::optional<GroupedProduct> up, down;
  std::optional<Combination> y;
  size_t bytes = 0;  ///< Of the intermediates, a multiple of 256.
};

struct ExpertsBackwardSteps {
  Routing routing;
  std::optional<GroupedProduct> dhidden;  ///< dy down^T, not yet weighted.
  HiddenGradient dz;
  std::optional<GroupedProduct> ddown, dup, drows;
  std::optional<Combination> dx;
  size_t bytes = 0;
};

/// `memory` is aligned to 256 bytes, and is not touched. To learn `bytes` or to describe the steps, leave it out: their
/// intermediates are then at made-up addresses of the same alignment.
ExpertsSteps steps_of(const Experts& layer, std::byte* memory = nullptr);
ExpertsBackwardSteps steps_of(const ExpertsBackward& backward, std::byte* memory = nullptr);

}  // namespace bsgemm
