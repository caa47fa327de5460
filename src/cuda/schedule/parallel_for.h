// Runs the independent parts of a large plan's preparation on threads of their own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <future>
#include <vector>

namespace bsgemm::schedule {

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
