// Cuts the panel kernel's long sums into segments, for products with too few tiles to fill the GPU.
//
// A segment is a panel of its own, with some of the steps of the one that it was cut from. Its results are fp32
// *slots*, each as wide as a slice, and a second kernel adds up the slots of each slice of the output.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "schedule/panels.h"

namespace bsgemm::schedule {

struct PanelSegments {
  std::vector<PanelHead> heads;      ///< Their features are columns of the row of slots.
  std::vector<int32_t> first_slots;  ///< For each slice of the output, and one past the last.
  int32_t most_parts = 1;
  PanelCost cost;
};

/// What segments cost beyond their PanelCost.
double segment_adding_clocks(double partial_bytes);

/// At most `wanted` teams of segments, as even as they can be. Nothing if no panel is worth cutting.
std::optional<PanelSegments> cut_into_segments(std::span<const PanelHead> heads, const PanelCost& cost,
                                               int64_t features, int32_t wanted);

}  // namespace bsgemm::schedule
