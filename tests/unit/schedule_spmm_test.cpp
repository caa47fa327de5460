// Reads the SpMM kernel's tables as the kernel does, and checks that they cover everything exactly once.
#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "catch.h"
#include "cuda/kernels/spmm/schedule/steps.h"
#include "cuda/kernels/spmm/schedule/variants.h"
#include "schedule_patterns.h"
#include "simulated_gpus.h"

namespace {

using namespace bsgemm;
using namespace bsgemm::schedule;
using schedule_test::Squares;

/// Cheaper than an assertion of the framework's, for checks that run millions of times.
void expect(bool condition, const char* what) {
  if (!condition) throw std::logic_error(what);
}

class SpmmReader {
 public:
  SpmmReader(const Pattern& pattern, Axis axis, const SubblockFormat& format, const SpmmShape& shape,
             const GpuSpec& gpu)
      : geometry_(pattern.geometry()), axis_(axis), shape_(shape), format_(format), side_(format.side) {
    const SubblockGrid grid = cut_into_subblocks(pattern, axis, Padding::kDropped, side_, format.depth);
    const Strips strips = form_strips(grid, format);
    box_width_ = strips.box_width;
    tables_ = write_spmm_tables(geometry_, axis, grid, strips, form_col_tiles(strips, {&shape, 1}, gpu).front());
  }

  /// Every slice of the output that some warp writes.
  [[nodiscard]] std::vector<int32_t> features() const {
    std::vector<int32_t> features;
    for (const TileHead& head : tables_.heads) {
      for (int slice = 0; slice < kCtaSlices; slice++) {
        if (head.features[slice] < 0) continue;
        features.push_back(head.features[slice]);
        const int in_box = slice * kSliceWidth % box_width_;
        expect(slice < shape_.strips * kSlicesPerStrip, "an idle warp has an output");
        expect(head.features[slice] == head.features[slice - in_box / kSliceWidth] + in_box, "a box is not contiguous");
      }
    }
    std::ranges::sort(features);
    return features;
  }

  /// Every subblock that is multiplied, at the place where it is used.
  [[nodiscard]] Squares subblocks() const {
    Squares subblocks;
    for (size_t cta_tile = 0; cta_tile < tables_.heads.size(); cta_tile++) {
      const TileHead& head = tables_.heads[cta_tile];
      const TileHead& peer = tables_.heads[cta_tile ^ (shape_.ranks - 1)];
      expect(head.steps == peer.steps, "a pair is out of step");
      for (int i = 0; i < head.steps; i++) {
        const KStep& step = tables_.steps.at(head.first_step + i);
        check_loads(step, tables_.steps.at(peer.first_step + i));
        for (int slice = 0; slice < shape_.strips * kSlicesPerStrip; slice += side_ / kSliceWidth) {
          read_column(step, slice, head.features[slice], subblocks);
        }
      }
      check_result_step(tables_.steps.at(head.first_step + head.steps));
    }
    return subblocks;
  }

 private:
  [[nodiscard]] const uint32_t* words_of(const KStep& step) const {
    expect(size_t{2} * step.first_pair + kMostStepWords <= tables_.words.size(),
           "a producer warp reads past the table");
    return &tables_.words[size_t{2} * step.first_pair];
  }

  void check_loads(const KStep& step, const KStep& peer) const {
    expect(step.chunks() * shape_.row_groups * kChunkBytes + step.subblocks() * format_.room() <= step.bytes(),
           "a step overflows its room");
    expect(step.bytes() % 1024 == 0 && step.bytes() == peer.bytes(), "a step's room is out of line");
    expect(std::cmp_less_equal(step.subblocks(), format_.most_step_subblocks()),
           "a step has more subblocks than lanes can load");
    expect(shape_.row_groups == 1 || step.chunks() <= 1, "tall chunks overlap");
    for (uint32_t place_in_step = 0; place_in_step < kListsAt; place_in_step++) {
      const ChunkLoad load{words_of(step)[place_in_step]};
      expect((load.mode() != LoadMode::kUnused) == (place_in_step < step.chunks()), "the expected bytes are wrong");
      if (load.mode() != LoadMode::kMulticast && load.mode() != LoadMode::kFromPeer) continue;
      const auto other = load.mode() == LoadMode::kMulticast ? LoadMode::kFromPeer : LoadMode::kMulticast;
      expect(words_of(peer)[peer.chunks() - step.chunks() + place_in_step] == ChunkLoad::make(load.chunk(), other).bits,
             "a pair disagrees on a multicast");
    }
  }

  void check_result_step(const KStep& step) const {
    check_loads(step, step);
    expect(step.chunks() == 0 && step.subblocks() == 0, "the results' step loads something");
    expect(std::cmp_equal(step.bytes(), shape_.row_groups * shape_.strips * kResultBytes), "the results do not fit");
    expect(mma_op_of(step, 0, 0) == 0, "the results' room is not found where its step starts");
  }

  /// MMA op `i` of the column that starts at a slice.
  [[nodiscard]] uint32_t mma_op_of(const KStep& step, int slice, int i) const {
    if (i == kListMmaOps * format_.lists_per_column()) return 0;
    const int list = slice * kSliceWidth / side_ * format_.lists_per_column();
    return words_of(step)[kListsAt + list * kListWords + i / 2] >> i % 2 * 16 & 0xFFFF;
  }

  void read_column(const KStep& step, int slice, int32_t feature, Squares& subblocks) const {
    constexpr uint32_t kOfStrip = mma_op::kSlice | mma_op::kChunk | mma_op::kMade | mma_op::kFollowed;
    for (int i = 0;; i++) {
      const uint32_t own = mma_op_of(step, slice, i);
      expect(((own ^ mma_op_of(step, slice - slice % kSlicesPerStrip, i)) & kOfStrip) == 0, "a warpgroup diverges");
      if ((own & mma_op::kMade) == 0) return;
      expect(((own & mma_op::kFollowed) != 0) == ((mma_op_of(step, slice, i + 1) & mma_op::kMade) != 0),
             "a list ends early");
      const uint32_t place_in_step = (own & mma_op::kChunk) / kSlicesPerChunk;
      const uint32_t subblock = (own & mma_op::kSubblock) * 16 / format_.room();
      expect(place_in_step < step.chunks(), "a chunk is not loaded");
      if ((own & mma_op::kPresent) == 0) continue;
      expect(feature >= 0 && subblock < step.subblocks(), "a subblock is not loaded");
      const auto depth = static_cast<int32_t>(ChunkLoad{words_of(step)[place_in_step]}.chunk() * kChunkWidth +
                                              (own & mma_op::kSlice) * kSliceWidth) *
                         2 / format_.input_bytes;
      const auto place = axis_ == Axis::kColumns ? std::pair(depth, feature) : std::pair(feature, depth);
      const uint32_t* words = &words_of(step)[format_.subblocks_at(shape_.strips) + subblock * format_.words()];
      auto block = static_cast<int32_t>(words[0]);
      if (side_ == 16) {
        const int size = geometry_.block_rows * geometry_.block_cols;
        const int row = place.first % geometry_.block_rows, col = place.second % geometry_.block_cols;
        const int inside =
            format_.weight_bytes == 2 ? row * geometry_.block_cols + col : col * geometry_.block_rows + row;
        const int offset = block * 16 / format_.weight_bytes;
        expect(offset % size == inside, "the wrong part of a block is loaded");
        block = offset / size;
      } else {
        expect(std::cmp_equal(words[1], depth / format_.depth | feature / side_ << 16),
               "the wrong part of W is loaded");
      }
      expect(subblocks.emplace(place, block).second, "a subblock is multiplied twice");
      if (format_.depth > side_ && depth + side_ < geometry_.rows)
        subblocks.emplace(std::pair(depth + side_, feature), block);
    }
  }

  Geometry geometry_;
  Axis axis_;
  SpmmShape shape_;
  SubblockFormat format_;
  int side_, box_width_;
  SpmmTables tables_;
};

TEST_CASE("CTA tiles cover every output feature and every subblock once", "[schedule]") {
  for (unsigned seed = 0; seed < 150; seed++) {
    const Pattern pattern = schedule_test::random_pattern(seed);
    const Geometry& geometry = pattern.geometry();
    const int side = subblock_side(geometry);
    Squares subblocks = schedule_test::squares_of(pattern, side);
    std::erase_if(subblocks, [&](auto subblock) {
      return subblock.first.first >= geometry.rows || subblock.first.second >= geometry.cols;
    });
    for (const Axis axis : {Axis::kColumns, Axis::kRows}) {
      std::vector<int32_t> features;
      const int64_t width = round_up(axis == Axis::kColumns ? geometry.cols : geometry.rows, side);
      for (int32_t feature = 0; feature < width; feature += kSliceWidth) features.push_back(feature);
      for (const SpmmShape shape : {SpmmShape{1, 4},
                                    {1, 4, 2},
                                    {1, 4, 1, 2},
                                    {2, 2},
                                    {1, 3},
                                    {1, 3, 2},
                                    {1, 2},
                                    {1, 1},
                                    {1, 2, 2},
                                    {2, 2, 2}}) {
        CAPTURE(seed, axis, shape.rows(), shape.cols());
        std::vector<SubblockFormat> formats{{side}};
        if (axis == Axis::kColumns && seed % 3 == 0) formats.push_back({.side = side, .weight_bytes = 1});
        if (axis == Axis::kColumns && side > 16) formats.push_back(fp8_format(geometry));
        for (const SubblockFormat& format : formats) {
          CAPTURE(format.weight_bytes, format.input_bytes);
          const SpmmReader reader(pattern, axis, format, shape, simulated::gpu_for(seed));
          CHECK(reader.features() == features);
          CHECK((reader.subblocks() == subblocks));
        }
      }
    }
  }
}

/// The clocks of the busiest worker. Throws unless every tile is taken exactly once.
double follow(const TileScheduler& order, const SpmmCost& cost, int32_t row_tiles) {
  std::vector<int> taken(static_cast<size_t>(cost.col_tiles()) * row_tiles);
  double busiest = 0;
  for (uint32_t worker = 0; worker < order.workers(); worker++) {
    double clocks = 0;
    for (uint32_t round = 0; order.tile(worker, round).col_tile >= 0; round++) {
      const WorkTile tile = order.tile(worker, round);
      expect(tile.col_tile < cost.col_tiles() && tile.row_tile < row_tiles, "a tile is out of range");
      taken[static_cast<size_t>(tile.col_tile) * row_tiles + tile.row_tile]++;
      clocks += cost.col_tile_clocks[tile.col_tile];
    }
    busiest = std::max(busiest, clocks);
  }
  expect(std::ranges::all_of(taken, [](int count) { return count == 1; }), "a tile is not taken exactly once");
  return busiest;
}

TEST_CASE("persistent workers take every output tile once", "[schedule]") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 1000; trial++) {
    const auto up_to = [&](unsigned most) { return static_cast<int32_t>(1 + random() % most); };
    SpmmCost cost{.shape = {1, 4, up_to(2)}, .col_tile_clocks = std::vector<double>(up_to(trial % 2 == 0 ? 20 : 200))};
    for (double& clocks : cost.col_tile_clocks) clocks = 1000.0 * up_to(up_to(30));
    std::ranges::sort(cost.col_tile_clocks, std::greater{});
    const int32_t row_tiles = up_to(100);
    if (cost.shape.ranks == 1) cost.shape.row_ranks = up_to(2);
    cost.weight_bytes = up_to(40) << 20;
    GpuSpec gpu = simulated::gpu_for(trial);
    gpu.multiprocessors = 1 + up_to(180);
    const TileScheduler order = schedule_tiles(cost, row_tiles, {up_to(20000), up_to(100000)}, gpu);
    CAPTURE(trial);
    CHECK_NOTHROW(follow(order, cost, row_tiles));
  }
}

TEST_CASE("a heavy column tile's workers are spared the light tiles", "[schedule]") {
  SpmmCost cost{.col_tile_clocks = std::vector<double>(16, 1000)};
  cost.col_tile_clocks[0] = 5000;
  CHECK(follow(schedule_tiles(cost, 32, {4096, 4096}, kH100), cost, 32) == 5000);
}

TEST_CASE("a heavy column tile's tiles are kept apart in the first rounds too", "[schedule]") {
  SpmmCost cost{.shape = {1, 4, 1, 2}, .col_tile_clocks = std::vector<double>(33, 1000)};
  cost.col_tile_clocks[0] = 20000;
  CHECK(follow(schedule_tiles(cost, 16, {4096, 4096}, kH100), cost, 16) == 20000);
}

TEST_CASE("uneven tiles end together even when there are too many to list", "[schedule]") {
  std::mt19937 random(4);
  SpmmCost cost{.shape = {2, 2, 1, 2}, .col_tile_clocks = std::vector<double>(112)};
  for (double& clocks : cost.col_tile_clocks) clocks = 1000.0 * (2 + std::binomial_distribution(32, 0.1)(random));
  std::ranges::sort(cost.col_tile_clocks, std::greater{});
  const double even = std::accumulate(cost.col_tile_clocks.begin(), cost.col_tile_clocks.end(), 0.0) * 16 / 66;
  CHECK(follow(schedule_tiles(cost, 16, {4096, 4096}, kH100), cost, 16) < 1.02 * even);
}

TEST_CASE("column tiles that share sectors of the output take the same rows together", "[schedule]") {
  const SpmmCost cost{.shape = {1, 4, 2}, .col_tile_clocks = std::vector<double>(99, 1000), .weight_bytes = 20e6};
  const auto last_row_tile_at_first = [&](int64_t features) {
    const TileScheduler order = schedule_tiles(cost, 32, {768, features}, kH100);
    int32_t last = 0;
    for (uint32_t worker = 0; worker < order.workers(); worker++) last = std::max(last, order.tile(worker, 0).row_tile);
    return last;
  };
  CHECK(last_row_tile_at_first(50257) == 0);
  CHECK(last_row_tile_at_first(50304) == 31);
}

TEST_CASE("a tile's cost grows with its sum, past the depth at which footprints fold", "[schedule]") {
  const auto clocks_per_block = [](int32_t block_rows, const SpmmShape& shape) {
    const std::vector<uint8_t> full(static_cast<size_t>(block_rows) * 4, 1);
    const Pattern pattern = Pattern::from_mask({int64_t{block_rows} * 64, 256, 64, 64}, full.data());
    const Strips strips = form_strips(cut_into_subblocks(pattern, Axis::kColumns, Padding::kDropped), {64});
    return form_col_tiles(strips, {&shape, 1}, kH100).front().cost.col_tile_clocks.front() / block_rows;
  };
  for (const SpmmShape shape : {SpmmShape{1, 4}, {1, 4, 1, 2}, {1, 3}, {2, 2}}) {
    for (const int32_t block_rows : {10240, 11776, 16384}) {
      CAPTURE(shape.rows(), shape.cols(), block_rows);
      const double ratio = clocks_per_block(block_rows, shape) / clocks_per_block(1024, shape);
      CHECK(ratio > 0.7);
      CHECK(ratio < 1.1);
    }
  }
}

// The API's tests of the results' step rely on this.
TEST_CASE("the results take a step of their own only after a long sum", "[schedule]") {
  const auto room_for = [](int32_t depth, int32_t side) {
    std::mt19937 random(3);
    std::vector<uint8_t> mask(static_cast<size_t>(depth / side) * (1024 / side));
    for (uint8_t& subblock : mask) subblock = static_cast<uint8_t>(random() % 4 == 0);
    const Pattern pattern = Pattern::from_mask({depth, 1024, side, side}, mask.data());
    const SpmmShape shape{1, 4, 2};
    const Strips strips = form_strips(cut_into_subblocks(pattern, Axis::kColumns, Padding::kDropped), {side});
    return form_col_tiles(strips, {&shape, 1}, kH100).front().cost.result_room;
  };
  for (const int32_t side : {16, 32, 64}) {
    CAPTURE(side);
    CHECK(room_for(256, side) == ResultRoom::kAfterRing);
    CHECK(room_for(4096, side) == ResultRoom::kOwnStep);
  }
}

TEST_CASE("the last workers are spared the last round", "[schedule]") {
  const SpmmCost cost{.col_tile_clocks = std::vector<double>(1, 1000)};
  for (uint32_t rounds = 1; rounds < 5; rounds++) {
    const TileScheduler order = schedule_tiles(cost, static_cast<int32_t>(rounds * 132 + 100), {4096, 4096}, kH100);
    CHECK(order.tile(0, rounds).col_tile == 0);
    CHECK(order.tile(131, rounds).col_tile < 0);
  }
}

TEST_CASE("columns with the same pattern share a strip", "[schedule]") {
  // Column c has the rows r with r % 8 == c % 8, so adjacent columns have nothing in common.
  std::vector<BlockPosition> positions;
  for (int32_t col = 0; col < 32; col++) {
    for (int32_t row = col % 8; row < 64; row += 8) positions.push_back({row, col});
  }
  const Pattern pattern = Pattern::from_blocks({1024, 512, 16, 16}, positions);
  const Strips strips = form_strips(cut_into_subblocks(pattern, Axis::kColumns, Padding::kDropped), {16});
  CHECK(strips.mma_ops == std::vector<int>(8, 8));
}

TEST_CASE("swaps mend a greedy grouping, and leave equal items in order", "[schedule]") {
  const auto members_of = [](const std::vector<std::vector<int32_t>>& items) {
    Footprints footprints(static_cast<int32_t>(items.size()), 64);
    for (int32_t item = 0; item < footprints.items(); item++) {
      for (const int32_t position : items[item]) footprints.add(item, position);
    }
    return group_by_overlap(footprints, 2).members;
  };
  // The largest shares 3 with the second, but 2 with the third, as the second does with the last.
  const std::vector<int32_t> mended = members_of({{0, 1, 2, 3, 4, 5}, {0, 1, 2, 6, 7}, {3, 4}, {6, 7}});
  const auto place = std::ranges::find(mended, 0) - mended.begin();
  CHECK(mended[place ^ 1] == 2);
  CHECK(members_of({{1}, {1}, {1}, {1}, {1}}) == std::vector<int32_t>{0, 1, 2, 3, 4, -1});
}

TEST_CASE("a divisor agrees with division", "[schedule]") {
  constexpr uint32_t kLargest = 0x7FFFFFFF;
  std::mt19937 random(2);
  int wrong = 0;
  for (int trial = 0; trial < 100000; trial++) {
    const auto value = std::max<uint32_t>((random() & kLargest) >> trial % 31, 1);
    const FastDivmod divisor(value);
    const uint32_t last_multiple = kLargest / value * value;
    for (const uint32_t dividend : {0U, value - 1, value, last_multiple - 1, last_multiple, kLargest}) {
      wrong += static_cast<int>(divisor.divide(dividend) != dividend / value ||
                                divisor.remainder(dividend) != dividend % value);
    }
  }
  CHECK(wrong == 0);
}

}  // namespace
