#include <bit>
#include <cstdint>
#include <utility>

#include "cuda/kernels/spmm/schedule/tiling.h"

namespace bsgemm::schedule {
namespace {

struct Arrangement {
  Groups columns;
  int box_width;
};

/// The part of a tile's time that depends on the arrangement, over all strips.
double clocks_of(const Arrangement& arrangement, const Footprints& depths, const SubblockFormat& format) {
  constexpr double kExtraBoxClocks = 100;  // Storing a strip in one more box, with shorter lines.
  const int extra_boxes = kStripWidth / arrangement.box_width - 1;
  const Footprints depths_used = unite_groups(depths, arrangement.columns);
  double clocks = 0;
  for (int32_t strip = 0; strip < depths_used.items(); strip++) {
    clocks += depths_used.size(strip) * mma_op_clocks(format) + extra_boxes * kExtraBoxClocks;
  }
  return clocks;
}

Arrangement arrange_columns(const SubblockGrid& grid, const SubblockFormat& format, bool may_mix) {
  const int32_t lines = grid.lines.count();
  Arrangement best{group_in_order(lines, kStripWidth / grid.side), kStripWidth};
  if (grid.side == kStripWidth || !may_mix) return best;
  Footprints depths(lines, grid.crosses);
  for (int32_t line = 0; line < lines; line++) {
    for (const LineEntry& subblock : grid.lines[line]) depths.add(line, subblock.cross);
  }
  for (int width = kStripWidth / 2; width >= grid.side; width /= 2) {
    const Groups boxes = group_in_order(lines, width / grid.side);
    const Groups strips = group_by_overlap(unite_groups(depths, boxes), kStripWidth / width);
    Arrangement similar{{best.columns.size, {}}, width};
    for (const int32_t box : strips.members) {
      for (int i = 0; i < boxes.size; i++) similar.columns.members.push_back(box < 0 ? -1 : boxes[box][i]);
    }
    if (clocks_of(similar, depths, format) < clocks_of(best, depths, format)) best = std::move(similar);
  }
  return best;
}

}  // namespace

Strips form_strips(const SubblockGrid& grid, const SubblockFormat& format, bool may_mix) {
  const int subblocks_per_chunk = format.subblocks_per_chunk();
  auto [columns, box_width] = arrange_columns(grid, format, may_mix);
  const int32_t count = columns.count();
  Strips strips{format,
                std::move(columns),
                box_width,
                Footprints(count, ceil_div(grid.crosses, subblocks_per_chunk)),
                std::vector<int>(count),
                std::vector<int>(count)};
  const int shift = std::countr_zero(static_cast<unsigned>(subblocks_per_chunk));
  std::vector<int32_t> last_strip(grid.crosses, -1);
  for (int32_t strip = 0; strip < count; strip++) {
    int mma_ops = 0;
    for (const int32_t line : strips.columns[strip]) {
      if (line < 0) continue;
      strips.subblocks[strip] += static_cast<int>(grid.lines[line].size());
      for (const LineEntry& subblock : grid.lines[line]) {
        mma_ops += static_cast<int>(std::exchange(last_strip[subblock.cross], strip) != strip);
        strips.chunks.add(strip, subblock.cross >> shift);
      }
    }
    strips.mma_ops[strip] = mma_ops;
  }
  return strips;
}

}  // namespace bsgemm::schedule
