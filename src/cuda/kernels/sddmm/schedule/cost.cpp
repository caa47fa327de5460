#include "cuda/kernels/sddmm/schedule/cost.h"

#include <algorithm>
#include <cmath>

#include "cuda/schedule/adding.h"
#include "cuda/schedule/gpu.h"

namespace bsgemm::schedule {
namespace {

constexpr int kMultiplyRows = 16;

// Fitted to timings of every variant, cut and split over blocks, densities and shapes, so that the choice loses least.
constexpr double kStartClocks = 7400;           // A call,
constexpr double kCtaStartClocks = 24;          // and each CTA: an idle multiprocessor starts on the next grid early.
constexpr double kItemClocks = 1000;            // Filling the pipeline,
constexpr double kWriteClocks = 0.088;          // and writing each element of the result.
constexpr double kSmallTileClocks = 61;         // A warp's wait for its operands, for each 16 rows of small tiles.
constexpr double kIssueClocks = 323;            // A step's fixed cost to the producer warps,
constexpr double kChunkIssueClocks = 8.5;       // and each chunk's.
constexpr double kAddingClocks = 1800;          // The launch that adds the parts,
constexpr double kAddingRoundClocks = 930;      // each of its rounds of loads,
constexpr double kPartialBytesPerClock = 1320;  // and the writing and reading of the parts.

/// What 16 rows of one tile cost: bound by shared memory for 16 x 16 tiles, and by the tensor cores for the others.
double tile_clocks(int side) {
  if (side == 16) return 6;
  return side == 32 ? 13 : 31;
}

/// What one CTA takes for one group and `rows` rows, if L2 kept up.
double item_clocks(const SddmmCost& cost, double rows) {
  const SddmmShape& shape = cost.shape;
  const double issuing =
      (kIssueClocks + kChunkIssueClocks * cost.most_chunks) * kMultiplyRows / cost.step_rows(kSddmmStages);
  const double loading = std::max(issuing, cost.stage_bytes(kMultiplyRows) / kMultiprocessorBytesPerClock);
  // 32 x 32 tiles are bound by the busiest of the four tensor cores.
  const double summing = (shape.tile == 32 ? round_up(cost.most_tiles, 4) : cost.most_tiles) * tile_clocks(shape.tile) +
                         (shape.tile < 64 ? kSmallTileClocks : 0);
  return overlapped(summing, loading) * rows / kMultiplyRows + kItemClocks +
         kWriteClocks * cost.most_tiles * shape.tile * shape.tile;
}

/// For each row. L2 merges the requests of groups that read the same lines at once. That happens less the wider the
/// operands are, and as groups drift apart in a long run of rows.
double l2_clocks(const SddmmCost& cost, double run_rows) {
  constexpr double kMergedBytesPerClock = 15500, kAtFeatures = 8192;
  constexpr double kHalfDriftRows = 2800;
  const double drifted = 1 + (cost.ctas > 1 ? 1.74 : 2.05) * run_rows / (run_rows + kHalfDriftRows);
  const double spread = std::sqrt(std::sqrt(static_cast<double>(cost.used_features) / kAtFeatures));
  const double half_lines = cost.shape.chunk < 64 ? 1.7 : 1;
  return cost.loaded_row_bytes() * drifted * spread * half_lines / kMergedBytesPerClock;
}

/// For each row. Groups that lag far enough find their lines gone from L2, above all if they take only half of each.
double memory_clocks(const SddmmCost& cost, double rows) {
  constexpr double kHalfLagBytes = 300e6;
  const bool is_narrow = cost.shape.chunk < 64;
  const double row_bytes = 2 * static_cast<double>(cost.used_features);
  const double missed = (is_narrow ? 1 : 0.144) * row_bytes * rows / (row_bytes * rows + kHalfLagBytes);
  return (row_bytes * (is_narrow ? 1.07 : 1) + missed * std::max(cost.loaded_row_bytes() - row_bytes, 0.0)) /
         kMemoryBytesPerClock;
}

}  // namespace

int SddmmCost::step_rows(int stages) const {
  const int fewest = shape.tile == 64 ? 2 * kMultiplyRows : kMultiplyRows;
  int rows = 64;
  while (rows > fewest && stages * stage_bytes(rows) > kSddmmPipelineBytes) rows /= 2;
  return rows;
}

double SddmmCost::clocks(int64_t rows, int64_t entries, int splits, int multiprocessors) const {
  const auto height = static_cast<double>(rows);
  const double all_rows = static_cast<double>(entries) * height;
  const int64_t items = entries * groups * splits;
  const double busiest = item_clocks(*this, height / splits) * static_cast<double>(ceil_div(items, multiprocessors));
  const double streaming = std::max(overlapped(busiest, all_rows * l2_clocks(*this, height / splits)),
                                    all_rows * memory_clocks(*this, height));
  const double product =
      streaming + kStartClocks + kCtaStartClocks * static_cast<double>(std::min<int64_t>(items, multiprocessors));
  if (splits == 1) return product;
  return product + kAddingClocks + kAddingRoundClocks * ceil_div(splits, kPartsAtOnce * adding_warps(splits)) +
         static_cast<double>(entries * splits * partial_bytes()) / kPartialBytesPerClock;
}

SddmmCost::Split SddmmCost::best_split(int64_t rows, int64_t entries, int64_t features, int multiprocessors) const {
  constexpr int kFewestRows = 64;
  const double affordable =
      2.0 * static_cast<double>(rows) * static_cast<double>(features) / static_cast<double>(partial_bytes());
  const int64_t useful = std::min(multiprocessors / (entries * groups), rows / kFewestRows);
  const auto most = static_cast<int>(std::min(static_cast<double>(useful), affordable));
  Split best{1, clocks(rows, entries, 1, multiprocessors)};
  for (const int parts : {most, most * 3 / 4, most / 2, most / 4, most / 8}) {
    if (parts <= 1) break;
    const double time = clocks(rows, entries, parts, multiprocessors);
    if (time < best.clocks) best = {parts, time};
  }
  return best;
}

}  // namespace bsgemm::schedule
