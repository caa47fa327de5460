// Reads the SDDMM kernels' tables as the kernels do, and checks that they cover every block exactly once.
#include <algorithm>
#include <random>

#include "catch.h"
#include "cuda/kernels/sddmm/schedule/tile_groups.h"
#include "cuda/kernels/sddmm/schedule/tile_order.h"
#include "schedule_patterns.h"
#include "simulated_gpus.h"

namespace {

using namespace bsgemm;
using namespace bsgemm::schedule;

struct Reading {
  schedule_test::Squares subblocks;
  int repeated = 0, misplaced = 0, overfull = 0, unshared = 0;
};

/// Whether the peer sends what this group awaits from it, and awaits what it sends. A lone group is its own peer.
bool agree(SddmmChunk own, SddmmChunk peer) {
  if (own.mode() != LoadMode::kFromPeer && own.mode() != LoadMode::kMulticast) return true;
  const LoadMode opposite = own.mode() == LoadMode::kMulticast ? LoadMode::kFromPeer : LoadMode::kMulticast;
  return peer.bits == SddmmChunk::make(own.feature(), own.of_dy(), opposite).bits;
}

Reading read_tables(const SddmmTables& tables, const SddmmCost& cost, int subblock_side) {
  const SddmmShape& shape = cost.shape;
  const int per_side = shape.tile / subblock_side;
  Reading reading;
  for (size_t group = 0; group < tables.heads.size(); group++) {
    const GroupHead& head = tables.heads[group];
    const auto chunk_at = [&](size_t of_group, int place) {
      return tables.chunks.at(of_group * cost.most_chunks + place);
    };
    reading.overfull += static_cast<int>(head.tiles > shape.most_tiles());
    for (int place = 0; place < cost.most_chunks; place++) {
      reading.unshared += static_cast<int>(!agree(chunk_at(group, place), chunk_at(group ^ (cost.ctas - 1), place)));
    }
    const auto holds = [&](int at, bool of_dy, int32_t feature) {
      const SddmmChunk chunk = chunk_at(group, at / shape.chunk);
      return at / shape.chunk < cost.most_chunks && chunk.mode() != LoadMode::kUnused && chunk.of_dy() == of_dy &&
             chunk.feature() + at % shape.chunk == feature;
    };
    for (int32_t index = head.first_tile; index < head.first_tile + head.tiles; index++) {
      const SddmmTile& tile = tables.tiles.at(index);
      reading.misplaced += static_cast<int>(!holds(tile.x_at, false, tile.row) || !holds(tile.dy_at, true, tile.col));
      for (int subblock = 0; subblock < per_side * per_side; subblock++) {
        const int32_t block = tables.blocks.at(index * per_side * per_side + subblock);
        const std::pair place(tile.row + subblock / per_side * subblock_side,
                              tile.col + subblock % per_side * subblock_side);
        if (block >= 0) reading.repeated += static_cast<int>(!reading.subblocks.emplace(place, block).second);
      }
    }
  }
  return reading;
}

TEST_CASE("groups cover every subblock of every block once", "[schedule]") {
  for (unsigned seed = 0; seed < 150; seed++) {
    const Pattern pattern = schedule_test::random_pattern(seed);
    const GpuSpec& gpu = simulated::gpu_for(seed);
    if (pattern.blocks() == 0) continue;
    const SubblockGrid subblocks = cut_into_subblocks(pattern, Axis::kColumns, Padding::kKept);
    const schedule_test::Squares expected = schedule_test::squares_of(pattern, subblocks.side);
    for (const SddmmShape shape : {SddmmShape{subblocks.side, 64},
                                   {subblocks.side, std::max(subblocks.side, 32)},
                                   {64, 64},
                                   {.large = true},
                                   {subblocks.side, 64, subblocks.side < 64}}) {  // sm_80 has no tile of 64.
      const TileGrid grid = cover_with_tiles(subblocks, shape.tile);
      for (const GroupCount count : {GroupCount{1, 1}, {33, 1}, {gpu.multiprocessors, 2}}) {
        CAPTURE(seed, shape.tile, shape.chunk, count.groups);
        const GroupCut cut(grid, shape, count, gpu);
        const SddmmCost& cost = cut.cost();
        const SddmmTables tables = cut.write_tables(seed % 2 == 0 ? gpu.multiprocessors : 4);
        const Reading reading = read_tables(tables, cost, subblocks.side);
        CHECK((reading.subblocks == expected));
        CHECK(reading.repeated + reading.misplaced + reading.overfull + reading.unshared == 0);
        CHECK(std::ssize(tables.heads) == cost.groups);
        CHECK(kSddmmStages * cost.stage_bytes(cost.step_rows(kSddmmStages)) <= shape.pipeline_bytes());
      }
    }
  }
}

TEST_CASE("every count of groups can hold the tiles, in whole clusters, on any GPU", "[schedule]") {
  for (unsigned seed = 0; seed < 150; seed++) {
    const Pattern pattern = schedule_test::random_pattern(seed);
    if (pattern.blocks() == 0) continue;
    const SubblockGrid subblocks = cut_into_subblocks(pattern, Axis::kColumns, Padding::kKept);
    const TileGrid grid = cover_with_tiles(subblocks, 64);
    for (const int multiprocessors : {1, 2, 7, 16, 114, 132}) {
      for (const GroupCount count : group_counts(grid, {}, {.multiprocessors = multiprocessors})) {
        CAPTURE(seed, multiprocessors, count.groups, count.ctas);
        CHECK(count.ctas <= multiprocessors);
        CHECK(count.groups % count.ctas == 0);
        CHECK(count.groups * SddmmShape{}.most_tiles() >= std::ssize(grid.tiles.lines.entries));
      }
    }
  }
}

TEST_CASE("partial sums take less workspace than the operands", "[schedule]") {
  int in_clusters = 0, in_workspace = 0;
  for (unsigned seed = 0; seed < 150; seed++) {
    const Pattern pattern = schedule_test::random_pattern(seed);
    if (pattern.blocks() == 0) continue;
    const SubblockGrid subblocks = cut_into_subblocks(pattern, Axis::kColumns, Padding::kKept);
    const TileGrid grid = cover_with_tiles(subblocks, subblocks.side);
    const SddmmCost cost = GroupCut(grid, {subblocks.side, 64}, {8, 1}, kH100).cost();
    const int64_t features = pattern.geometry().rows + pattern.geometry().cols;
    for (const int64_t rows : {1, 100, 1000, 100000}) {
      CAPTURE(seed, rows);
      const auto [parts, in_cluster] = cost.best_split(rows, 1, features, simulated::gpu_for(seed)).split;
      if (parts == 1) continue;
      (in_cluster ? in_clusters : in_workspace)++;
      CHECK((in_cluster ? parts == 2 : parts * cost.partial_bytes() <= 2 * rows * features));
      CHECK(parts <= rows / cost.step_rows(kSddmmStages));
    }
  }
  CHECK(in_clusters > 0);
  CHECK(in_workspace > 0);
}

TEST_CASE("a group's tiles share x in as many twos as its rows and owners allow", "[schedule]") {
  std::mt19937 random(1);
  for (int round = 0; round < 300; round++) {
    const SddmmShape shape = kSddmmVariants.at(round % kSddmmVariants.size()).shape;
    const int side = shape.most_chunks() * shape.chunk / shape.tile / 2, spacing = 1 + round % 11;
    std::vector<StagePosition> tiles;
    int in_rows = 0;
    for (int x = 0; x < side; x++) {
      const size_t before = tiles.size();
      for (int dy = side; dy < 2 * side && std::ssize(tiles) < shape.most_tiles(); dy++) {
        if (random() % spacing == 0) tiles.push_back({static_cast<uint8_t>(x), static_cast<uint8_t>(dy)});
      }
      in_rows += static_cast<int>(tiles.size() - before) / 2;
    }
    TileOrder order = order_in_group(tiles, shape);
    int shared = 0, in_owners = 0;
    for (int owner = 0; owner < shape.owners(); owner++) {
      const GroupHead own = GroupHead{0, static_cast<int32_t>(tiles.size())}.share(owner, shape.owners());
      in_owners += own.tiles / 2;
      for (int place = own.first_tile; place + 1 < own.first_tile + own.tiles; place += 2) {
        shared += static_cast<int>(tiles.at(order[place]).x == tiles.at(order[place + 1]).x);
      }
    }
    CAPTURE(round);
    CHECK(shared == std::min(in_rows, in_owners));
    const std::span used = std::span(order).first(tiles.size());
    std::ranges::sort(used);
    for (size_t place = 0; place < used.size(); place++) CHECK(used[place] == place);
  }
}

}  // namespace
