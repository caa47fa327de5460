#include "schedule/region_cost.h"

#include <algorithm>

#include "schedule/adding.h"
#include "schedule/machine.h"

namespace bsgemm::schedule {
namespace {

constexpr int kMultiplyRows = 16;

// Fitted to timings of every variant, cut and split over blocks, densities and shapes, so that the choice loses least.
constexpr double kStartClocks = 3800;            // A call,
constexpr double kCtaStartClocks = 27;           // and each CTA: an idle multiprocessor starts on the next grid early.
constexpr double kItemClocks = 1300;             // Filling the pipeline,
constexpr double kWriteClocks = 0.107;           // and writing each element of the result.
constexpr double kSmallSlotClocks = 74;          // A warp's wait for its operands, for each 16 rows of small slots.
constexpr double kIssueClocks = 314;             // A step's fixed cost to the loading warps,
constexpr double kChunkIssueClocks = 10;         // and each chunk's.
constexpr double kMerging = 2.1;                 // Regions read the same rows in step, so L2 merges many requests.
constexpr double kNarrowSlowdown = 2.5;          // L2 delivers half lines more slowly,
constexpr double kNarrowMemorySlowdown = 1.08;   // and so does memory,
constexpr double kScatteredReadSlowdown = 1.14;  // which is asked for each line of a row separately.
constexpr double kAddingClocks = 640;            // The launch that adds the parts,
constexpr double kAddingRoundClocks = 770;       // each of its rounds of loads,
constexpr double kPartialBytesPerClock = 1190;   // and the writing and reading of the parts.

/// What 16 rows of one slot cost: bound by shared memory for 16-slots, and by the tensor cores for the others.
double slot_clocks(int side) {
  if (side == 16) return 5.3;
  return side == 32 ? 11.7 : 33;
}

}  // namespace

int RegionCost::step_rows(int stages) const {
  const int fewest = shape.slot == 64 ? 2 * kMultiplyRows : kMultiplyRows;
  int rows = 64;
  while (rows > fewest && stages * stage_bytes(rows) > kRegionRingBytes) rows /= 2;
  return rows;
}

double RegionCost::clocks(int64_t rows, int64_t entries, int splits, int multiprocessors) const {
  const double multiplies = static_cast<double>(rows) / kMultiplyRows;
  const double chunk_bytes = 2.0 * kMultiplyRows * shape.chunk;
  const double issuing = (kIssueClocks + kChunkIssueClocks * most_chunks) * kMultiplyRows / step_rows(kRegionStages);
  const double loading = std::max(issuing, most_chunks * chunk_bytes / kMultiprocessorBytesPerClock);
  // 32-slots are bound by the busiest of the four tensor cores.
  const double summing = (shape.slot == 32 ? round_up(most_slots, 4) : most_slots) * slot_clocks(shape.slot) +
                         (shape.slot < 64 ? kSmallSlotClocks : 0);
  const double item = overlapped(summing, loading) * multiplies / splits + kItemClocks +
                      kWriteClocks * most_slots * shape.slot * shape.slot;
  const int64_t items = entries * regions * splits;
  const double busiest = item * static_cast<double>(ceil_div(items, multiprocessors));

  const bool is_narrow = shape.chunk < 64;
  const double all_rows = static_cast<double>(entries) * static_cast<double>(rows);
  const double loaded = static_cast<double>(chunks) - (1 - kPairShare / 2) * static_cast<double>(shared_chunks);
  const double l2 =
      2 * all_rows * loaded * shape.chunk * (is_narrow ? kNarrowSlowdown : 1) / (kL2BytesPerClock * kMerging);
  const double memory = 2 * all_rows * static_cast<double>(used_features) * kScatteredReadSlowdown *
                        (is_narrow ? kNarrowMemorySlowdown : 1) / kMemoryBytesPerClock;
  const double product = overlapped(overlapped(busiest, l2), memory) + kStartClocks +
                         kCtaStartClocks * static_cast<double>(std::min<int64_t>(items, multiprocessors));
  if (splits == 1) return product;
  return product + kAddingClocks + kAddingRoundClocks * ceil_div(splits, kPartsAtOnce * adding_warps(splits)) +
         static_cast<double>(entries * splits * partial_bytes()) / kPartialBytesPerClock;
}

RegionCost::Split RegionCost::best_split(int64_t rows, int64_t entries, int64_t features, int multiprocessors) const {
  constexpr int kFewestRows = 64;
  const double affordable =
      2.0 * static_cast<double>(rows) * static_cast<double>(features) / static_cast<double>(partial_bytes());
  const int64_t useful = std::min(multiprocessors / (entries * regions), rows / kFewestRows);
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
