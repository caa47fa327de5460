// A plan serves every batch size, but can afford tables for only a few arrangements. These pick and build them.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <future>
#include <vector>

namespace bsgemm::schedule {

/// The numbers of the candidates to keep, given `clocks(candidate, rows)`. Going through likely batch sizes, the most
/// likely first, it keeps the best for each unless one already kept is nearly as good.
template <typename Clocks>
std::vector<size_t> shortlist(size_t candidates, int64_t batch_hint, int64_t blocks, Clocks clocks) {
  const size_t most_kept = blocks <= 32768 ? 5 : 3;
  constexpr double kNearlyAsGood = 1.03;
  const std::array<int64_t, 13> likely_rows{batch_hint, 4096, 512, 16384, 8192, 128, 256,
                                            2048,       1024, 768, 1536,  3072, 6144};
  std::vector<size_t> kept;
  for (const int64_t rows : likely_rows) {
    if (rows == 0 || kept.size() == most_kept) continue;
    std::vector<double> times(candidates);
    for (size_t candidate = 0; candidate < candidates; candidate++) times[candidate] = clocks(candidate, rows);
    const auto best = std::ranges::min_element(times);
    if (std::ranges::none_of(kept, [&](size_t candidate) { return times[candidate] <= *best * kNearlyAsGood; })) {
      kept.push_back(best - times.begin());
    }
  }
  return kept;
}

/// Calls `task(i)` for every i below `count`, and returns or throws once all have ended. Each takes time in proportion
/// to `blocks`. A task for which no thread can be started runs on the caller's.
template <typename Task>
void parallel_for(size_t count, int64_t blocks, const Task& task) {
  constexpr int64_t kBlocksWorthAThread = 8192;
  const std::launch policy =
      blocks >= kBlocksWorthAThread ? std::launch::async | std::launch::deferred : std::launch::deferred;
  std::vector<std::future<void>> others;
  for (size_t i = 1; i < count; i++) others.push_back(std::async(policy, [&task, i] { task(i); }));
  if (count > 0) task(0);
  for (std::future<void>& other : others) other.get();
}

}  // namespace bsgemm::schedule
