#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <vector>

#include "cuda/layer/staging/covered_blocks.h"
#include "cuda/layer/staging/staging.h"

namespace bsgemm::cuda {
namespace {

struct SubblockSize {
  int32_t side;
  int64_t cost;  ///< Of one element: larger blocks use the tensor cores better.
};

constexpr std::array<SubblockSize, 3> kSubblockSizes = {{{16, 7}, {32, 5}, {64, 4}}};

/// Tensor cores outrun the generic kernel on small blocks by about this factor.
constexpr int64_t kMostSubblockElementsPerBlockElement = 32;
/// Bounds the time and memory that a cover adds to making a plan.
constexpr int64_t kMostSubblocks = int64_t{1} << 24;

/// The subblocks that the pattern's blocks touch, row by row. Empty if there are more than `most`.
std::vector<BlockPosition> touched_subblocks(const Pattern& pattern, const Geometry& subblocks, int64_t most) {
  const Geometry& blocks = pattern.geometry();
  const int64_t side = subblocks.block_rows;
  std::vector<BlockPosition> touched;
  std::vector<int32_t> latest_row(static_cast<size_t>(subblocks.grid_cols()), -1);
  const int shift = std::countr_zero(static_cast<uint64_t>(side));
  const auto touch = [&](int32_t row, int64_t block_col) {
    const int64_t end = std::min((block_col + 1) * blocks.block_cols, blocks.cols);
    for (int64_t col = block_col * blocks.block_cols >> shift; col * side < end; col++) {
      if (std::exchange(latest_row[static_cast<size_t>(col)], row) != row) {
        touched.push_back({row, static_cast<int32_t>(col)});
      }
    }
  };
  for (int32_t row = 0; row < subblocks.grid_rows(); row++) {
    const int64_t end = std::min((row + 1) * side, blocks.rows);
    for (int64_t line = row * side / blocks.block_rows; line * blocks.block_rows < end; line++) {
      for (const LineEntry& entry : pattern.by_row()[static_cast<int32_t>(line)]) touch(row, entry.cross);
    }
    if (std::ssize(touched) > most) return {};
  }
  return touched;
}

}  // namespace

std::shared_ptr<const Cover> make_cover(Preparation& preparation) {
  const Layer& layer = preparation.layer;
  const Geometry& blocks = layer.pattern.geometry();
  const int64_t elements = int64_t{layer.pattern.blocks()} * blocks.block_rows * blocks.block_cols;
  Geometry best;
  std::vector<BlockPosition> best_subblocks;
  int64_t least_cost = std::numeric_limits<int64_t>::max();
  for (const SubblockSize& size : kSubblockSizes) {
    if (ceil_div(std::max(blocks.rows, blocks.cols), size.side) > kMostSubblocks) continue;
    const Geometry geometry{blocks.rows, blocks.cols, size.side, size.side};
    const int64_t area = int64_t{size.side} * size.side;
    const int64_t most = std::min(
        {kMostSubblocks, elements * kMostSubblockElementsPerBlockElement / area, least_cost / (area * size.cost)});
    std::vector<BlockPosition> subblocks = touched_subblocks(layer.pattern, geometry, most);
    if (subblocks.empty()) continue;
    least_cost = std::ssize(subblocks) * area * size.cost;
    best = geometry;
    best_subblocks = std::move(subblocks);
  }
  if (best_subblocks.empty()) return nullptr;
  const auto cover = std::make_shared<Cover>(Layer{.pattern = Pattern::from_blocks(best, std::move(best_subblocks)),
                                                   .dtype = layer.dtype,
                                                   .batch_hint = layer.batch_hint,
                                                   .kernel_hint = layer.kernel_hint},
                                             preparation.tables);
  if (has_whole_squares(blocks)) {
    preparation.later.emplace_back([cover, &layer, &tables = preparation.tables] {
      cover->covered_blocks = tables.add(tabulate_covered_blocks(layer.pattern, cover->layer.pattern));
    });
  }
  return cover;
}

}  // namespace bsgemm::cuda
