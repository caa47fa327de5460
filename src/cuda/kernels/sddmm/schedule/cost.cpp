#include "cuda/kernels/sddmm/schedule/cost.h"

#include <algorithm>
#include <cmath>

#include "cuda/schedule/costs.h"
#include "cuda/schedule/split_k.h"

namespace bsgemm::schedule {
namespace {

constexpr int kMultiplyRows = 16;

/// The largest group's multiplies, for kMultiplyRows rows. The costs are Hopper's, and other tensor cores may be
/// slower.
double summing_clocks(const SddmmCost& cost, const GpuSpec& gpu) {
  const SddmmCosts& costs = gpu.costs->sddmm;
  const SddmmShape& shape = cost.shape;
  if (shape.tile == 64) return cost.most_tiles * (shape.large ? costs.large_tile_clocks : costs.tile64_clocks);
  // 32 x 32 tiles are bound by the busiest of the four tensor cores.
  const int tiles = shape.tile == 32 ? round_up(cost.most_tiles, 4) : cost.most_tiles;
  if (shape.for_sm80) {
    return costs.small_tile_clocks +
           tiles * std::max(shape.tile == 16 ? costs.tile16_clocks : costs.tile32_clocks,
                            kMultiplyRows * shape.tile * shape.tile / gpu.mma_multiply_adds_per_clock);
  }
  if (shape.tile == 32) return costs.small_tile_clocks + tiles * costs.paired32_clocks;
  return costs.small_tile_clocks + tiles * costs.paired16_clocks +
         costs.unshared_chunk_clocks * std::min(cost.most_chunks * shape.chunk / 64.0, tiles / 4.0);
}

/// What one CTA takes for one group and its share of `rows` rows, if L2 kept up.
double item_clocks(const SddmmCost& cost, double rows, SddmmSplit split, const GpuSpec& gpu) {
  const SddmmCosts& costs = gpu.costs->sddmm;
  const double issuing =
      (costs.issue_clocks + costs.chunk_issue_clocks * cost.most_chunks) * kMultiplyRows / cost.step_rows(kSddmmStages);
  const double intake = gpu.multiprocessor_bytes_per_clock * (cost.shape.for_sm80 ? 1 : costs.intake_share);
  const double loading = std::max(issuing, cost.stage_bytes(kMultiplyRows) / intake);
  const double slice = overlapped(summing_clocks(cost, gpu), loading) * (cost.ctas > 1 ? costs.pair_slowdown : 1);
  const double elements = cost.most_tiles * cost.shape.tile * cost.shape.tile;
  const double written = split.in_cluster ? elements / split.parts : elements;
  return slice * rows / split.parts / kMultiplyRows + costs.item_clocks +
         (cost.shape.large ? costs.large_item_clocks : 0) + costs.write_clocks * written +
         costs.sent_element_clocks * (elements - written);
}

/// For each row. L2 merges the requests of groups that read the same lines at once. That happens less the wider the
/// operands are, and as groups drift apart in a long run of rows.
double l2_clocks(const SddmmCost& cost, double run_rows, const GpuSpec& gpu) {
  constexpr double kAtFeatures = 8192;
  const double drifted = 1 + (cost.ctas > 1 ? gpu.costs->sddmm.pair_drift : gpu.costs->sddmm.drift) * run_rows /
                                 (run_rows + gpu.costs->sddmm.half_drift_rows);
  const double spread = std::sqrt(std::sqrt(static_cast<double>(cost.used_features.in_lines) / kAtFeatures));
  const double half_lines = cost.shape.chunk < 64 ? gpu.costs->sddmm.half_line_slowdown : 1;
  const double rate = gpu.costs->sddmm.merged_bytes_per_clock * gpu.l2_bytes_per_clock / kH100.l2_bytes_per_clock;
  return cost.loaded_row_bytes() * drifted * spread * half_lines / rate;
}

/// For each row. Groups that lag far enough find their lines gone from L2, above all if they take only half of each.
double memory_clocks(const SddmmCost& cost, double rows, const GpuSpec& gpu) {
  const bool is_narrow = cost.shape.chunk < 64;
  const auto unread =
      static_cast<double>(cost.reads_half_lines() ? cost.used_features.in_lines - cost.used_features.in_halves : 0);
  const double row_bytes =
      2 * (static_cast<double>(cost.used_features.in_lines) - gpu.costs->sddmm.unread_share * unread);
  const double missed = (is_narrow ? 1 : gpu.costs->sddmm.lag_share) * row_bytes * rows /
                        (row_bytes * rows + gpu.costs->sddmm.half_lag_bytes);
  return (row_bytes * (is_narrow ? gpu.costs->sddmm.half_line_waste : 1) +
          missed * std::max(cost.loaded_row_bytes() - row_bytes, 0.0)) /
         gpu.memory_bytes_per_clock;
}

}  // namespace

int SddmmCost::step_rows(int stages) const {
  const int fewest = shape.tile == 64 ? 2 * kMultiplyRows : kMultiplyRows;
  int rows = 64;
  while (rows > fewest && stages * stage_bytes(rows) > shape.pipeline_bytes()) rows /= 2;
  return rows;
}

double SddmmCost::clocks(int64_t rows, int64_t entries, SddmmSplit split, const GpuSpec& gpu) const {
  const SddmmCosts& costs = gpu.costs->sddmm;
  const int splits = split.parts;
  const auto height = static_cast<double>(rows);
  const double all_rows = static_cast<double>(entries) * height;
  const int64_t items = entries * groups * splits;
  const double busiest =
      item_clocks(*this, height, split, gpu) * static_cast<double>(ceil_div(items, gpu.multiprocessors));
  const double from_l2 =
      all_rows * l2_clocks(*this, height / splits, gpu) * (split.in_cluster ? costs.cluster_traffic : 1);
  const double streaming = std::max(overlapped(busiest, from_l2), all_rows * memory_clocks(*this, height, gpu));
  const double product = streaming + costs.start_clocks + (ctas > 1 ? costs.pair_start_clocks : 0) +
                         costs.cta_start_clocks * static_cast<double>(std::min<int64_t>(items, gpu.multiprocessors));
  if (splits == 1) return product;
  if (split.in_cluster) return product + costs.cluster_sum_clocks;
  return product + costs.adding_clocks +
         costs.adding_round_clocks * ceil_div(splits, kPartsAtOnce * adding_warps(splits)) +
         static_cast<double>(entries * splits * partial_bytes()) / costs.partial_bytes_per_clock;
}

SddmmCost::Best SddmmCost::best_split(int64_t rows, int64_t entries, int64_t features, const GpuSpec& gpu) const {
  constexpr int kFewestRows = 64;
  const double affordable =
      2.0 * static_cast<double>(rows) * static_cast<double>(features) / static_cast<double>(partial_bytes());
  const int64_t useful = std::min(gpu.multiprocessors / (entries * groups), rows / kFewestRows);
  const auto most = static_cast<int>(std::min(static_cast<double>(useful), affordable));
  Best best{{}, clocks(rows, entries, {}, gpu)};
  const auto consider = [&](SddmmSplit split) {
    const double time = clocks(rows, entries, split, gpu);
    if (time < best.clocks) best = {split, time};
  };
  for (const int parts : {most, most * 3 / 4, most / 2, most / 4, most / 8}) {
    if (parts > 1) consider({parts});
  }
  // Larger clusters take longer to add up their parts than a second kernel does.
  if (!shape.for_sm80 && ctas == 1 && useful >= 2) consider({2, true});
  return best;
}

}  // namespace bsgemm::schedule
