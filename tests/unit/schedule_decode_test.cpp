// The shares that warps get of a product of a few rows.
#include <algorithm>
#include <span>

#include "catch.h"
#include "core/portable.h"
#include "cuda/kernels/spmm/schedule/decode.h"
#include "schedule_patterns.h"
#include "simulated_gpus.h"

namespace schedule_test {
namespace {

using namespace bsgemm::schedule;

constexpr ResidentGrid kGrid{kH100.multiprocessors, 16};

/// The subblocks that the shares read, found as the kernel finds them. None may come twice.
Squares subblocks_read(const DecodeWork& work_list, const LineView& view, int side, bool forward) {
  const int32_t per_block = view.block_depth / side;
  Squares read;
  size_t count = 0;
  for (const WarpWork& work : work_list.warps) {
    for (int32_t subblock = work.first_subblock; subblock < work.end_subblock; subblock++, count++) {
      const bsgemm::LineEntry entry = view.lines->entries.at(work.first_entry + subblock / per_block);
      const int32_t depth = entry.cross * view.block_depth + subblock % per_block * side;
      read[forward ? std::pair{depth, work.feature} : std::pair{work.feature, depth}] = entry.block;
    }
  }
  CHECK(read.size() == count);
  return read;
}

/// The first feature of each column that is written, by a CTA's warps or from the workspace.
std::vector<int32_t> columns_written(const DecodeWork& work_list, int32_t warps) {
  std::vector<int32_t> written;
  std::vector<int32_t> partial_features;
  REQUIRE(work_list.warps.size() % warps == 0);
  for (size_t first = 0; first < work_list.warps.size(); first += work_list.warps[first].warps) {
    const WarpWork& leader = work_list.warps[first];
    REQUIRE((leader.warps > 0 && std::cmp_equal(leader.first_warp, first % warps) &&
             leader.first_warp + leader.warps <= warps));
    const auto follows = [&](const WarpWork& work) {
      return work.feature == leader.feature && work.partial == leader.partial && work.first_warp == leader.first_warp &&
             work.warps == leader.warps;
    };
    REQUIRE(std::ranges::all_of(std::span(work_list.warps).subspan(first, leader.warps), follows));
    if (leader.partial != kNoPartial) REQUIRE(leader.partial == std::ssize(partial_features));
    (leader.partial == kNoPartial ? written : partial_features).push_back(leader.feature);
  }
  std::vector<int32_t> added;
  for (const SplitColumn& column : work_list.splits) {
    REQUIRE(column.first_partial == std::ssize(added));
    added.insert(added.end(), column.partials, column.feature);
    written.push_back(column.feature);
  }
  CHECK(added == partial_features);
  CHECK(work_list.partials == std::ssize(added));
  std::ranges::sort(written);
  return written;
}

/// Returns whether any column was split.
bool check_coverage(const bsgemm::Pattern& pattern, bool forward, int side, const ResidentGrid& grid) {
  const LineView view = forward ? forward_lines(pattern) : backward_lines(pattern);
  const DecodeWork work_list = divide_among_warps(view, side, grid);
  Squares inside = squares_of(pattern, side);
  std::erase_if(inside, [&](const auto& square) {
    return square.first.first >= pattern.geometry().rows || square.first.second >= pattern.geometry().cols;
  });
  CHECK(subblocks_read(work_list, view, side, forward) == inside);
  std::vector<int32_t> columns;
  for (int32_t feature = 0; feature < view.features; feature += side) columns.push_back(feature);
  CHECK(columns_written(work_list, grid.warps) == columns);
  CHECK(std::ranges::all_of(work_list.warps, [&](const WarpWork& work) {
    return work.feature_in_block == work.feature % view.block_features;
  }));
  return !work_list.splits.empty();
}

template <typename IsPresent>
bsgemm::Pattern pattern_of(int64_t rows, int64_t cols, int32_t side, const IsPresent& is_present) {
  const bsgemm::Geometry geometry{rows, cols, side, side};
  std::vector<uint8_t> mask;
  for (int32_t row = 0; row < geometry.grid_rows(); row++) {
    for (int32_t col = 0; col < geometry.grid_cols(); col++) mask.push_back(is_present(row, col) ? 1 : 0);
  }
  return bsgemm::Pattern::from_mask(geometry, mask.data());
}

/// The longest share, over what each warp would get if all of the crew's had the same.
double imbalance(const DecodeWork& work_list) {
  int32_t longest = 0;
  double total = 0;
  for (const WarpWork& work : work_list.warps) {
    longest = std::max(longest, work.end_subblock - work.first_subblock);
    total += work.end_subblock - work.first_subblock;
  }
  CHECK(std::ssize(work_list.warps) <= kGrid.ctas * kGrid.warps);
  return longest * kGrid.ctas * kGrid.warps / total;
}

TEST_CASE("work_list read every subblock once and write every column once", "[schedule]") {
  int split = 0;
  for (unsigned seed = 0; seed < 200; seed++) {
    CAPTURE(seed);
    const bsgemm::Pattern ragged = random_pattern(seed);
    bsgemm::Geometry geometry = ragged.geometry();
    const int side = geometry.block_rows % 32 == 0 && geometry.block_cols % 32 == 0 ? 32 : 16;
    const bool forward = seed % 2 == 0;
    int64_t& depth = forward ? geometry.rows : geometry.cols;
    depth = bsgemm::round_up(depth, side);
    const bsgemm::Pattern pattern = bsgemm::Pattern::from_blocks(geometry, ragged.positions());
    for (const ResidentGrid grid :
         {kGrid, ResidentGrid{simulated::gpu_for(seed).multiprocessors, 8}, ResidentGrid{3, 8}, ResidentGrid{200, 2}}) {
      if (check_coverage(pattern, forward, side, grid)) split++;
    }
  }
  CHECK(split > 10);
}

TEST_CASE("a uniform mask is shared evenly with no workspace", "[schedule]") {
  std::mt19937 random(1);
  for (const int64_t cols : {4096, 8192, 14336}) {
    for (const int32_t block : {16, 32, 128}) {
      CAPTURE(cols, block);
      const auto pattern = pattern_of(8192, cols, block, [&](int32_t, int32_t) { return random() % 2 == 0; });
      const DecodeWork work_list = divide_among_warps(forward_lines(pattern), std::min(block, 32), kGrid);
      CHECK(work_list.splits.empty());
      CHECK(imbalance(work_list) < 1.6);
    }
  }
}

TEST_CASE("long columns are split among CTAs", "[schedule]") {
  for (const int32_t side : {16, 32}) {
    const auto narrow = pattern_of(28672, 768, side, [](int32_t, int32_t) { return true; });
    const auto skewed =
        pattern_of(32768, 8192, side, [](int32_t row, int32_t col) { return col % 100 == 0 || (row + col) % 10 == 0; });
    for (const bsgemm::Pattern* pattern : {&narrow, &skewed}) {
      CHECK(check_coverage(*pattern, true, side, kGrid));
      CHECK(imbalance(divide_among_warps(forward_lines(*pattern), side, kGrid)) < 1.75);
    }
  }
}

}  // namespace
}  // namespace schedule_test
