// The process's worker threads. They start on demand, sleep when idle, and start afresh in a forked child.
#pragma once

#include <cstdint>

namespace bsgemm::cpu {

/// How many CPUs the process may run on.
int usable_cpus();

/// How many threads are worth waking for about `operations` multiply-adds, given the call's `threads` option.
/// Never more than there are CPUs: workers last as long as the process.
int threads_for(int requested, double operations);

using ItemFunction = void (*)(const void* context, int64_t item, int worker);
void run_items(int64_t items, int threads, ItemFunction function, const void* context) noexcept;

/// Calls `body(item, worker)`, which must not throw, once for every item, on up to `threads` threads that include the
/// caller's. Calls that run at the same time have different workers in [0, threads). Any thread may call this.
template <typename Body>
void parallel_for(int64_t items, int threads, const Body& body) noexcept {
  const auto call = [](const void* context, int64_t item, int worker) {
    (*static_cast<const Body*>(context))(item, worker);
  };
  run_items(items, threads, call, &body);
}

}  // namespace bsgemm::cpu
