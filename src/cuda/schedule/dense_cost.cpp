#include "cuda/schedule/dense_cost.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/portable.h"
#include "cuda/schedule/costs.h"

namespace bsgemm::schedule {
namespace {

double partial_bytes(const DenseWork& work, int parts) {
  return 4.0 * parts * static_cast<double>(work.entries) * static_cast<double>(work.rows) *
         static_cast<double>(work.cols);
}

double total_clocks(const DenseWork& work, const DenseShape& shape, int parts, double step_clocks, int workers,
                    const GpuSpec& gpu) {
  const double tile = static_cast<double>(ceil_div(work.steps, parts)) * step_clocks + gpu.costs->gemm.tile_clocks +
                      gpu.costs->gemm.subtile_clocks * shape.cols / kBoxSide;
  const double product = tile * static_cast<double>(ceil_div(count_tiles(work, shape) * parts, workers));
  return overlapped(product, work.operand_bytes / gpu.memory_bytes_per_clock) +
         (shape.ranks - 1) * gpu.costs->gemm.pair_clocks +
         (parts > 1
              ? gpu.costs->gemm.adding_clocks + partial_bytes(work, parts) / gpu.costs->gemm.partial_bytes_per_clock
              : 0);
}

/// Tries the counts that fill the GPU once or nearly, and their halves.
template <typename Clocks>
DenseSplit best_split(const DenseWork& work, int64_t most_useful, Clocks clocks) {
  const double affordable = (work.operand_bytes - 1) / partial_bytes(work, 1);
  const auto most = static_cast<double>(std::min(most_useful, work.steps / 2));
  DenseSplit best{1, clocks(1)};
  for (auto parts = static_cast<int>(std::min(most, affordable)); parts > 1; parts /= 2) {
    if (const double time = clocks(parts); time < best.clocks) best = {parts, time};
  }
  return best;
}

}  // namespace

int64_t count_tiles(const DenseWork& work, const DenseShape& shape) {
  return work.entries * ceil_div(work.rows, shape.rows()) * ceil_div(work.cols, shape.cols);
}

double gemm_clocks(const DenseWork& work, const DenseShape& shape, int parts, const GpuSpec& gpu) {
  constexpr double kLineBytes = 2 * kBoxSide, kWgmmaRate = 2048;
  const int workers = gpu.multiprocessors / shape.ranks;
  const auto rows = static_cast<double>(std::min<int64_t>(int64_t{shape.row_groups} * kBoxSide, work.rows));
  const auto cols = static_cast<double>(std::min<int64_t>(shape.cols, work.cols));
  const auto busy = static_cast<double>(std::min<int64_t>(count_tiles(work, shape) * parts, workers));
  const double read =
      busy * (shape.ranks * rows + (shape.ranks > 1 ? gpu.costs->gemm.multicast_share : 1) * cols) * kLineBytes;
  const double loading =
      std::max({read / (gpu.l2_bytes_per_clock * gpu.costs->gemm.merging),
                (rows + cols) * kLineBytes / gpu.multiprocessor_bytes_per_clock, gpu.costs->gemm.least_step_clocks});
  const double rate = shape.mma_share > 0 ? shape.mma_share * gpu.mma_multiply_adds_per_clock : kWgmmaRate;
  const double multiplying = shape.row_groups * kBoxSide * kBoxSide * shape.cols / rate;
  return total_clocks(work, shape, parts, overlapped(multiplying, loading), workers, gpu);
}

DenseSplit best_gemm_split(const DenseWork& work, const DenseShape& shape, const GpuSpec& gpu) {
  return best_split(work, gpu.multiprocessors / shape.ranks / count_tiles(work, shape),
                    [&](int parts) { return gemm_clocks(work, shape, parts, gpu); });
}

ChainSplit best_chain_split(const DenseWork& work, const DenseShape& shape, double step_clocks, bool has_clusters,
                            const GpuSpec& gpu) {
  const int64_t tiles = count_tiles(work, shape);
  const auto [parts, clocks] = best_split(work, gpu.multiprocessors / tiles, [&](int count) {
    return total_clocks(work, shape, count, step_clocks, gpu.multiprocessors, gpu);
  });
  if (!has_clusters) return {.parts = parts};
  // Each GPC has some multiprocessors left over, the more the larger a cluster is.
  constexpr std::array<std::pair<int, int>, 4> kRanksAndUnused = {{{8, 28}, {4, 12}, {3, 15}, {2, 0}}};
  for (const auto& [ranks, unused] : kRanksAndUnused) {
    if (tiles * ranks > gpu.multiprocessors - unused || ranks > work.steps) continue;
    DenseWork share = work;
    share.steps = ceil_div(work.steps, ranks);
    if (total_clocks(share, shape, 1, step_clocks, gpu.multiprocessors, gpu) + gpu.costs->gemm.cluster_sum_clocks <
        clocks)
      return {.ranks = ranks};
  }
  return {.parts = parts};
}

}  // namespace bsgemm::schedule
