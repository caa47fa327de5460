#include "cuda/kernels/spmm/schedule/decode.h"

#include <algorithm>
#include <cstddef>
#include <span>

#include "core/portable.h"

namespace bsgemm::schedule {
namespace {

/// A warp that streams fewer elements than this gains nothing from another's help.
constexpr int32_t kLeastWarpElements = 1024;
/// A warp streams about this many subblocks in the time that a workspace and a second kernel cost.
constexpr int32_t kSplitCostSubblocks = 8;

struct Column {
  int32_t first_entry, subblocks, feature;
};

/// The subblocks of a column that one CTA sums.
struct Part {
  int32_t column, first_subblock, subblocks, warps;
};

/// The parts in order of columns, and where each CTA's end.
struct Packing {
  std::vector<Part> parts;
  std::vector<size_t> ends;
};

std::vector<Column> cut_into_columns(const LineView& view, int32_t side) {
  std::vector<Column> columns;
  for (int32_t line = 0; line < view.lines->count(); line++) {
    const std::span<const LineEntry> entries = (*view.lines)[line];
    int64_t depth = std::ssize(entries) * view.block_depth;
    if (!entries.empty())
      depth -= std::max<int64_t>(0, (entries.back().cross + int64_t{1}) * view.block_depth - view.depth);
    const int64_t first = int64_t{line} * view.block_features;
    for (int64_t feature = first; feature < std::min(first + view.block_features, view.features); feature += side) {
      columns.push_back({view.lines->offsets[line], static_cast<int32_t>(depth / side), static_cast<int32_t>(feature)});
    }
  }
  return columns;
}

/// Gives each column a warp for every `quota` subblocks. Neighbours stay together, since they share lines of cache.
Packing pack(const std::vector<Column>& columns, int32_t quota, int32_t warps, bool may_split) {
  Packing packing;
  packing.parts.reserve(columns.size());
  int32_t taken = 0;
  for (int32_t column = 0; column < std::ssize(columns); column++) {
    const int32_t subblocks = columns[column].subblocks;
    const int32_t wanted = std::max(1, ceil_div(subblocks, quota));
    const int32_t parts = may_split && wanted > warps ? ceil_div(wanted, warps) : 1;
    const int32_t part_warps = std::min(wanted, warps);
    for (int32_t left = parts, first = 0; left > 0; left--) {
      if (taken + part_warps > warps) {
        packing.ends.push_back(packing.parts.size());
        taken = 0;
      }
      packing.parts.push_back({column, first, (subblocks - first) / left, part_warps});
      first += packing.parts.back().subblocks;
      taken += part_warps;
    }
  }
  if (taken > 0) packing.ends.push_back(packing.parts.size());
  return packing;
}

/// Hands each of a CTA's spare warps to the part whose warps have most to do.
void use_spare_warps(std::span<Part> parts, int32_t warps) {
  for (const Part& part : parts) warps -= part.warps;
  const auto is_lighter = [](const Part& a, const Part& b) {
    return int64_t{a.subblocks} * b.warps < int64_t{b.subblocks} * a.warps;
  };
  for (; warps > 0; warps--) std::ranges::max_element(parts, is_lighter)->warps++;
}

/// The packing with about the least quota that needs no more CTAs than run at once.
Packing pack_tightly(const std::vector<Column>& columns, int32_t quota, const ResidentGrid& grid, bool may_split) {
  Packing packing = pack(columns, quota, grid.warps, may_split);
  while (std::ssize(packing.ends) > grid.ctas) {
    quota += 1 + quota / 16;
    packing = pack(columns, quota, grid.warps, may_split);
  }
  size_t first = 0;
  for (const size_t end : packing.ends) {
    use_spare_warps(std::span(packing.parts).subspan(first, end - first), grid.warps);
    first = end;
  }
  return packing;
}

int32_t most_per_warp(const Packing& packing) {
  int32_t longest = 0;
  for (const Part& part : packing.parts) longest = std::max(longest, ceil_div(part.subblocks, part.warps));
  return longest;
}

Packing best_packing(const std::vector<Column>& columns, int32_t side, ResidentGrid grid) {
  // Where there are more columns than warps, the CTAs run in whole waves.
  grid.ctas *= static_cast<int32_t>(ceil_div(std::ssize(columns), grid.ctas * grid.warps));
  int64_t subblocks = 0;
  for (const Column& column : columns) subblocks += column.subblocks;
  const auto even = static_cast<int32_t>(ceil_div(subblocks, grid.ctas * grid.warps));
  const int32_t quota = std::max({1, kLeastWarpElements / (side * side), even});

  Packing whole = pack_tightly(columns, quota, grid, false);
  const auto repays_split = [&, longest = most_per_warp(whole)](int32_t work) {
    return longest > work + work / 4 + kSplitCostSubblocks;
  };
  if (!repays_split(quota)) return whole;
  Packing split = pack_tightly(columns, quota, grid, true);
  if (repays_split(most_per_warp(split))) return split;
  return whole;
}

}  // namespace

LineView forward_lines(const Pattern& pattern) {
  const Geometry& geometry = pattern.geometry();
  return {&pattern.by_col(), geometry.rows, geometry.cols, geometry.block_rows, geometry.block_cols};
}

LineView backward_lines(const Pattern& pattern) {
  const Geometry& geometry = pattern.geometry();
  return {&pattern.by_row(), geometry.cols, geometry.rows, geometry.block_cols, geometry.block_rows};
}

DecodeWork divide_among_warps(const LineView& view, int32_t side, const ResidentGrid& grid) {
  const std::vector<Column> columns = cut_into_columns(view, side);
  if (columns.empty()) return {};
  const Packing packing = best_packing(columns, side, grid);
  DecodeWork result;
  result.warps.reserve(packing.ends.size() * grid.warps);
  for (const Part& part : packing.parts) {
    const Column& column = columns[part.column];
    WarpWork work{.first_entry = column.first_entry,
                  .end_subblock = part.first_subblock,
                  .feature = column.feature,
                  .feature_in_block = column.feature % view.block_features,
                  .first_warp = static_cast<int32_t>(std::ssize(result.warps) % grid.warps),
                  .warps = part.warps,
                  .partial = kNoPartial};
    if (part.subblocks < column.subblocks) {
      if (part.first_subblock == 0) result.splits.push_back({column.feature, result.partials, 0});
      result.splits.back().partials++;
      work.partial = result.partials++;
    }
    for (int32_t left = part.warps; left > 0; left--) {
      work.first_subblock = work.end_subblock;
      work.end_subblock += (part.first_subblock + part.subblocks - work.first_subblock) / left;
      result.warps.push_back(work);
    }
  }
  return result;
}

}  // namespace bsgemm::schedule
