#include "cuda/kernels/sddmm/schedule/cost.h"

#include <algorithm>
#include <cmath>

#include "cuda/schedule/costs.h"
#include "cuda/schedule/split_k.h"

namespace bsgemm::schedule {
namespace {

constexpr int kMultiplyRows = 16;

/// For kMultiplyRows rows. The costs are Hopper's, and other tensor cores may be slower.
double tile_clocks(int side, const GpuSpec& gpu) {
  if (side == 64) return gpu.costs->sddmm.tile64_clocks;
  return std::max(side == 16 ? gpu.costs->sddmm.tile16_clocks : gpu.costs->sddmm.tile32_clocks,
                  kMultiplyRows * side * side / gpu.mma_multiply_adds_per_clock);
}

/// What one CTA takes for one group and `rows` rows, if L2 kept up.
double item_clocks(const SddmmCost& cost, double rows, const GpuSpec& gpu) {
  const SddmmShape& shape = cost.shape;
  const double issuing = (gpu.costs->sddmm.issue_clocks + gpu.costs->sddmm.chunk_issue_clocks * cost.most_chunks) *
                         kMultiplyRows / cost.step_rows(kSddmmStages);
  const double loading = std::max(issuing, cost.stage_bytes(kMultiplyRows) / gpu.multiprocessor_bytes_per_clock);
  const double tile = tile_clocks(shape.tile, gpu);
  // 32 x 32 tiles are bound by the busiest of the four tensor cores.
  const double summing = (shape.tile == 32 ? round_up(cost.most_tiles, 4) : cost.most_tiles) * tile +
                         (shape.tile < 64 ? gpu.costs->sddmm.small_tile_clocks : 0);
  return overlapped(summing, loading) * rows / kMultiplyRows + gpu.costs->sddmm.item_clocks +
         gpu.costs->sddmm.write_clocks * cost.most_tiles * shape.tile * shape.tile;
}

/// For each row. L2 merges the requests of groups that read the same lines at once. That happens less the wider the
/// operands are, and as groups drift apart in a long run of rows.
double l2_clocks(const SddmmCost& cost, double run_rows, const GpuSpec& gpu) {
  constexpr double kAtFeatures = 8192;
  const double drifted = 1 + (cost.ctas > 1 ? gpu.costs->sddmm.pair_drift : gpu.costs->sddmm.drift) * run_rows /
                                 (run_rows + gpu.costs->sddmm.half_drift_rows);
  const double spread = std::sqrt(std::sqrt(static_cast<double>(cost.used_features) / kAtFeatures));
  const double half_lines = cost.shape.chunk < 64 ? gpu.costs->sddmm.half_line_slowdown : 1;
  const double rate = gpu.costs->sddmm.merged_bytes_per_clock * gpu.l2_bytes_per_clock / kH100.l2_bytes_per_clock;
  return cost.loaded_row_bytes() * drifted * spread * half_lines / rate;
}

/// For each row. Groups that lag far enough find their lines gone from L2, above all if they take only half of each.
double memory_clocks(const SddmmCost& cost, double rows, const GpuSpec& gpu) {
  const bool is_narrow = cost.shape.chunk < 64;
  const double row_bytes = 2 * static_cast<double>(cost.used_features);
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

double SddmmCost::clocks(int64_t rows, int64_t entries, int splits, const GpuSpec& gpu) const {
  const auto height = static_cast<double>(rows);
  const double all_rows = static_cast<double>(entries) * height;
  const int64_t items = entries * groups * splits;
  const double busiest =
      item_clocks(*this, height / splits, gpu) * static_cast<double>(ceil_div(items, gpu.multiprocessors));
  const double streaming = std::max(overlapped(busiest, all_rows * l2_clocks(*this, height / splits, gpu)),
                                    all_rows * memory_clocks(*this, height, gpu));
  const double product =
      streaming + gpu.costs->sddmm.start_clocks +
      gpu.costs->sddmm.cta_start_clocks * static_cast<double>(std::min<int64_t>(items, gpu.multiprocessors));
  if (splits == 1) return product;
  return product + gpu.costs->sddmm.adding_clocks +
         gpu.costs->sddmm.adding_round_clocks * ceil_div(splits, kPartsAtOnce * adding_warps(splits)) +
         static_cast<double>(entries * splits * partial_bytes()) / gpu.costs->sddmm.partial_bytes_per_clock;
}

SddmmCost::Split SddmmCost::best_split(int64_t rows, int64_t entries, int64_t features, const GpuSpec& gpu) const {
  constexpr int kFewestRows = 64;
  const double affordable =
      2.0 * static_cast<double>(rows) * static_cast<double>(features) / static_cast<double>(partial_bytes());
  const int64_t useful = std::min(gpu.multiprocessors / (entries * groups), rows / kFewestRows);
  const auto most = static_cast<int>(std::min(static_cast<double>(useful), affordable));
  Split best{1, clocks(rows, entries, 1, gpu)};
  for (const int parts : {most, most * 3 / 4, most / 2, most / 4, most / 8}) {
    if (parts <= 1) break;
    const double time = clocks(rows, entries, parts, gpu);
    if (time < best.clocks) best = {parts, time};
  }
  return best;
}

}  // namespace bsgemm::schedule
