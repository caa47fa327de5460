// Writes the panel kernel's tables for an arrangement of columns.
#pragma once

#include <cstdint>
#include <vector>

#include "schedule/panels.h"

namespace bsgemm::schedule {

struct PanelTables {
  std::vector<PanelHead> heads;
  std::vector<PanelStep> steps;
  std::vector<uint32_t> words;  ///< The steps', and then kMostStepWords of padding.
};

/// Whether the tables' fields are wide enough for this pattern, whose cell_side() is not 0.
bool fits_panel_tables(const Pattern& pattern);

PanelTables write_panel_tables(const Geometry& geometry, Axis axis, const CellGrid& grid, const Strips& strips,
                               const Teams& teams);

}  // namespace bsgemm::schedule
