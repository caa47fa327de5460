#include "cuda/kernels/spmm/schedule/tiling.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <utility>

#include "cuda/schedule/costs.h"

namespace bsgemm::schedule {
namespace {

/// The strips of each CTA tile, and the chunks that it needs.
struct CtaTiles {
  Groups strips;
  Footprints chunks;
};

struct CtaLoad {
  double strips = 0, mma_ops = 0, most_mma_ops = 0, subblocks = 0, chunks = 0;
};

CtaLoad load_of(const Strips& strips, const CtaTiles& cta_tiles, int32_t cta_tile) {
  CtaLoad load{.chunks = static_cast<double>(cta_tiles.chunks.size(cta_tile))};
  for (const int32_t strip : cta_tiles.strips[cta_tile]) {
    if (strip < 0) continue;
    load.strips++;
    load.mma_ops += strips.mma_ops[strip];
    load.most_mma_ops = std::max<double>(load.most_mma_ops, strips.mma_ops[strip]);
    load.subblocks += strips.subblocks[strip];
  }
  return load;
}

/// The time that the busiest consumer warpgroup takes if it never waits for another.
double warpgroup_clocks(const CtaLoad& load, double steps, const SubblockFormat& format, const SpmmShape& shape,
                        const GpuSpec& gpu) {
  const double step_clocks =
      gpu.costs->spmm.step_clocks + (format.side < kStripWidth ? gpu.costs->spmm.gather_clocks : 0);
  const double multiplying = load.most_mma_ops * mma_op_clocks(format);
  if (format.input_bytes == 2) return multiplying + steps * step_clocks;
  // Promotion, as fitted to the times of each kernel's variants.
  constexpr double kOneStripClocks = 400, kTwoStripClocks = 80;
  const double full_runs = load.most_mma_ops / format.subblocks_per_chunk();
  if (!has_two_warpgroups(format, shape)) return multiplying + steps * step_clocks + full_runs * kOneStripClocks;
  const double runs = std::max(std::min(load.most_mma_ops, steps), full_runs);
  return ceil_div(shape.row_groups * shape.strips, 2) * (multiplying + runs * (step_clocks + kTwoStripClocks));
}

/// If L2 kept up, with each ResultRoom.
struct TileClocks {
  double after_ring, own_step;
};

TileClocks tile_clocks(const CtaLoad& load, int col_tile_chunks, const Strips& strips, const SpmmShape& shape,
                       const GpuSpec& gpu) {
  const double chunk_bytes = static_cast<double>(kChunkBytes) * shape.row_groups;
  const double weight_bytes = load.subblocks * strips.format.room();
  // A pair's steps end when either CTA's is full, so each passes over some of the other's chunks.
  const double chunks = (load.chunks + col_tile_chunks) / 2;
  const double fitting =
      shape.step_bytes(kStepChunks, strips.format) / (chunk_bytes + weight_bytes / std::max(load.chunks, 1.0)) - 0.13;
  const double steps = chunks / std::clamp<double>(fitting, 1, kStepChunks);
  const double step_bytes = std::max<double>((chunks * chunk_bytes + weight_bytes) / std::max(steps, 1.0), kChunkBytes);

  const double tensor_cores = load.mma_ops * mma_op_clocks(strips.format) * shape.row_groups;
  const double one_warpgroup = warpgroup_clocks(load, steps, strips.format, shape, gpu);
  const double issuing = load.subblocks * gpu.costs->spmm.subblock_clocks;
  const double pair_clocks =
      shape.row_groups * shape.strips > 2 ? gpu.costs->spmm.pair_load_clocks : gpu.costs->spmm.small_pair_load_clocks;
  const double loading = steps * (gpu.costs->spmm.load_clocks + (shape.ctas() - 1) * pair_clocks) + issuing +
                         gpu.costs->spmm.held_share * tensor_cores;
  const double producers = steps * gpu.costs->spmm.producer_step_clocks + issuing / 4;
  const int extra_boxes = kStripWidth / strips.box_width - 1;
  const double results = shape.row_groups * shape.strips *
                         (gpu.costs->spmm.result_clocks + extra_boxes * gpu.costs->spmm.extra_box_clocks);
  const double writing = load.strips * shape.row_groups * gpu.costs->spmm.result_write_clocks;

  const auto with = [&](ResultRoom room, double result_step_clocks) {
    // Footprints undercount the chunks of a very long sum, whose steps would then seem larger than any can be.
    const double in_flight = std::clamp<double>(shape.ring_bytes(room) / step_bytes - 0.5, 3, kStepsInFlight);
    const double summing =
        overlapped(overlapped(std::max(tensor_cores, one_warpgroup), loading / in_flight), producers);
    return overlapped(summing + (gpu.costs->spmm.tile_clocks + results + result_step_clocks), writing);
  };
  return {with(ResultRoom::kAfterRing, 0), with(ResultRoom::kOwnStep, gpu.costs->spmm.result_step_clocks)};
}

ColTiles form_col_tiles(const Strips& strips, const CtaTiles& cta_tiles, const SpmmShape& shape, const GpuSpec& gpu) {
  const Groups col_tiles = group_by_overlap(cta_tiles.chunks, shape.ranks);
  const Footprints col_tile_chunks = unite_groups(cta_tiles.chunks, col_tiles);
  ColTiles formed{{shape.strips, {}}, {.shape = shape}};
  SpmmCost& cost = formed.cost;
  const double chunk_bytes = 2.0 * kChunkWidth * shape.rows();
  const bool spills_l2 =
      shape.row_groups > 1 && int64_t{strips.chunks.positions()} * kChunkBytes * 8 > gpu.l2_share_bytes();
  cost.slowdown = (spills_l2 ? gpu.costs->spmm.tall_tile_slowdown : 1) *
                  (shape.ctas() == 1 ? gpu.costs->spmm.unpaired_slowdown : 1);

  std::vector<double> clocks(col_tiles.count()), with_result_step(col_tiles.count());
  double all_chunks = 0;
  for (int32_t col_tile = 0; col_tile < col_tiles.count(); col_tile++) {
    const int all_ranks_chunks = col_tile_chunks.size(col_tile);
    double chunks = 0;
    for (const int32_t cta_tile : col_tiles[col_tile]) {
      if (cta_tile < 0) continue;
      const CtaLoad load = load_of(strips, cta_tiles, cta_tile);
      const TileClocks tile = tile_clocks(load, all_ranks_chunks, strips, shape, gpu);
      clocks[col_tile] = std::max(clocks[col_tile], tile.after_ring);
      with_result_step[col_tile] = std::max(with_result_step[col_tile], tile.own_step);
      chunks += load.chunks;
      cost.weight_bytes += load.subblocks * strips.format.bytes();
    }
    const double shared = chunks - all_ranks_chunks;
    cost.row_tile_bytes += (chunks - (2 - gpu.pair_share) * shared) * chunk_bytes;
    all_chunks += chunks;
  }
  const auto total = [](const std::vector<double>& each) { return std::accumulate(each.begin(), each.end(), 0.0); };
  if (total(with_result_step) < total(clocks)) {
    cost.result_room = ResultRoom::kOwnStep;
    clocks = std::move(with_result_step);
  }
  cost.row_tile_clocks = total(clocks);
  const double weight_share = shape.ctas() == 1 ? gpu.costs->spmm.weight_share : 1;
  const double output_bytes = strips.columns.count() * chunk_bytes;
  cost.row_tile_bytes += cost.weight_bytes * (shape.row_ranks > 1 ? gpu.pair_share : weight_share) +
                         output_bytes * gpu.costs->spmm.write_share;
  const double input_bytes = std::min<double>(all_chunks, strips.chunks.positions()) * chunk_bytes;
  cost.row_tile_memory_bytes = input_bytes + output_bytes * (1 + gpu.costs->spmm.scattered_write_cols / shape.cols());

  std::vector<int32_t> order(col_tiles.count());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int32_t col_tile) { return std::pair(-clocks[col_tile], col_tile); });
  cost.col_tile_clocks.reserve(order.size());
  formed.strips.members.reserve(order.size() * shape.ranks * shape.strips);
  for (const int32_t col_tile : order) {
    cost.col_tile_clocks.push_back(clocks[col_tile]);
    for (const int32_t cta_tile : col_tiles[col_tile]) {
      for (int i = 0; i < shape.strips; i++)
        formed.strips.members.push_back(cta_tile < 0 ? -1 : cta_tiles.strips[cta_tile][i]);
    }
  }
  return formed;
}

}  // namespace

std::vector<ColTiles> form_col_tiles(const Strips& strips, std::span<const SpmmShape> shapes, const GpuSpec& gpu) {
  std::array<std::optional<CtaTiles>, kSpmmWarpgroups> by_strips;
  std::vector<ColTiles> formed;
  for (const SpmmShape& shape : shapes) {
    std::optional<CtaTiles>& cta_tiles = by_strips.at(shape.strips - 1);
    if (!cta_tiles) {
      const Groups groups = group_by_overlap(strips.chunks, shape.strips);
      cta_tiles = {groups, unite_groups(strips.chunks, groups)};
    }
    formed.push_back(form_col_tiles(strips, *cta_tiles, shape, gpu));
  }
  return formed;
}

double SpmmCost::clocks(int64_t row_tiles, const GpuSpec& gpu) const {
  constexpr int64_t kRoundsLookedAt = 8;
  const int64_t workers = this->workers(gpu);
  const auto tiles = static_cast<double>(row_tiles);
  double busiest = row_tile_clocks * tiles / static_cast<double>(workers);
  // Of the heaviest r * workers + 1 tiles, some worker has r + 1.
  for (int64_t round = 0; round < kRoundsLookedAt && round * workers < row_tiles * col_tiles(); round++) {
    busiest = std::max(busiest, static_cast<double>(round + 1) * col_tile_clocks[round * workers / row_tiles]);
  }
  const double l2 = row_tile_bytes * tiles / gpu.l2_bytes_per_clock;
  const double memory = (row_tile_memory_bytes * tiles + weight_bytes) / gpu.memory_bytes_per_clock;
  return slowdown * overlapped(overlapped(busiest, l2), memory) +
         (shape.ctas() - 1) * gpu.costs->spmm.pair_start_clocks;
}

bool streams_output(const SpmmCost& cost, int64_t output_elements, const GpuSpec& gpu) {
  const double summing = cost.row_tile_clocks * cost.shape.ctas() / gpu.multiprocessors;
  return cost.row_tile_memory_bytes / gpu.memory_bytes_per_clock > summing &&
         2 * output_elements > gpu.l2_bytes * 3 / 4;
}

TileScheduler schedule_tiles(const SpmmCost& cost, int32_t row_tiles, RowLengths lengths, const GpuSpec& gpu) {
  // The shortest band reads the activations at an even pace. Weights too large for L2 come from memory again for each
  // band, and then bands should be as tall as L2 allows; a table, which has no bands, must win by more.
  const SpmmShape& shape = cost.shape;
  // A pair's tile is twice as tall, so it can afford to read somewhat larger weights again.
  const bool weights_stay = cost.weight_bytes <= gpu.l2_share_bytes() * (shape.row_ranks > 1 ? 2.25 : 1.125);
  const int64_t tallest = round_up(1 + gpu.l2_share_bytes() / (2 * lengths.input * shape.rows()), 2);
  int64_t band = weights_stay ? 2 / shape.row_ranks : tallest;
  // If output rows do not start on sectors of 32 bytes, column tiles share sectors, and should write them before they
  // leave L2. That is worth reading the weights again for, up to twice the output's bytes.
  const double output_bytes = 2.0 * static_cast<double>(lengths.output) * shape.rows();
  if (!weights_stay && lengths.output % 16 != 0 && cost.weight_bytes <= 2 * output_bytes) band = 1;
  // Pairs that share their weights write their rows further apart in time with a table, and lose more by it.
  const double least_gain = shape.row_ranks > 1 ? 1.05 : 0.99;
  return TileScheduler({.col_tile_clocks = cost.col_tile_clocks,
                        .row_tiles = row_tiles,
                        .workers = std::min(cost.workers(gpu), cost.col_tiles() * row_tiles),
                        .band = static_cast<int32_t>(std::min<int64_t>(band, row_tiles)),
                        .neighbours_share = shape.ctas() == 1,
                        .least_gain = weights_stay ? least_gain : 1.15});
}

}  // namespace bsgemm::schedule
