#include "cpu/spmm/oriented_pattern.h"

#include <algorithm>

namespace bsgemm::cpu {
namespace {

Geometry transpose(const Geometry& geometry) {
  return {geometry.cols, geometry.rows, geometry.block_cols, geometry.block_rows};
}

}  // namespace

OrientedPattern::OrientedPattern(const Pattern& pattern, ProductKind kind)
    : pattern_(pattern),
      transposed_(kind == ProductKind::kBackwardInput),
      geometry_(transposed_ ? transpose(pattern.geometry()) : pattern.geometry()),
      packed_offsets_(geometry_.grid_rows() + 1) {
  const Lines& block_rows = transposed_ ? pattern.by_col() : pattern.by_row();
  for (int32_t row = 0; row < block_rows.count(); row++) {
    const auto depth = static_cast<int32_t>(block_rows[row].empty() ? 0 : inside(geometry_, {row, 0}).rows);
    packed_offsets_[row + 1] = packed_offsets_[row] + depth;
    if (depth == 0) continue;
    if (row == 0 || block_rows[row - 1].empty()) {
      stretches_.push_back({row * geometry_.block_rows, packed_offsets_[row], 0});
    }
    stretches_.back().count += depth;
  }
}

BlockTiles OrientedPattern::weights(const Product& product, int64_t entry) const {
  const BlockTiles blocks = BlockTiles::of(product.b, product.storage, pattern_.geometry(), product.batch, entry);
  return transposed_ ? blocks.transposed() : blocks;
}

int32_t OrientedPattern::first_line(int64_t group, int64_t groups) const {
  const std::vector<int32_t>& offsets = lines().offsets;
  const auto work_before = [&](const int32_t& offset) { return offset + (&offset - offsets.data()); };
  const int64_t share = work_before(offsets.back()) * group / groups;
  return static_cast<int32_t>(std::ranges::lower_bound(offsets, share, {}, work_before) - offsets.begin());
}

void OrientedPattern::pack_inputs(const Product& product, int64_t entry, int64_t first_row, const Tile& to,
                                  int64_t rows, const InstructionSet& set) const {
  const Tile from = Tile::of(product.a, product.batch, entry).at(first_row, 0);
  const Tile scales = transposed_ ? Tile::of(product.w_scale, product.batch, entry) : Tile{};
  for (const Stretch& stretch : stretches_) {
    copy(from.at(0, stretch.first), to.at(0, stretch.packed), {rows, stretch.count}, set);
    if (scales) scale_columns<float>(to.at(0, stretch.packed), {rows, stretch.count}, scales.at(0, stretch.first));
  }
}

}  // namespace bsgemm::cpu
