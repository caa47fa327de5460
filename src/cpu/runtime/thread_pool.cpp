#include "cpu/runtime/thread_pool.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <new>
#include <thread>

namespace bsgemm::cpu {
namespace {

constexpr int kMostThreads = 1024;
/// Roughly what a thread can do in the time that it takes to wake one.
constexpr double kOperationsPerThread = 1 << 18;

struct Job {
  int64_t items;
  int threads;
  ItemFunction function;
  const void* context;
  std::atomic<int64_t> next_item = 0;
  std::fenv_t environment{};  ///< The caller's rounding and flushing, so that bits do not depend on who computes.
  int joined = 1;             ///< This and the rest are guarded by the pool's mutex.
  int helping = 0;
  Job* next = nullptr;

  void drain(int worker) {
    // Several at a time where they are many, so that tiny items do not fight over the counter.
    const int64_t batch = 1 + items / (int64_t{64} * threads);
    for (int64_t first = next_item.fetch_add(batch); first < items; first = next_item.fetch_add(batch)) {
      for (int64_t item = first; item < std::min(first + batch, items); item++) function(context, item, worker);
    }
  }
};

/// A caller works on its own job and waits only for helpers that have started, so it never depends on a free worker.
class Pool {
 public:
  /// Null if there is no memory for one. A pool is never destroyed, as its workers may be asleep in it at exit.
  static Pool* of_this_process() {
    static std::atomic<Pool*> current = nullptr;
    Pool* pool = current.load();
    // A forked child has none of its parent's workers, and may have inherited the mutex locked.
    if (pool != nullptr && pool->process_ == getpid()) return pool;
    auto* fresh = new (std::nothrow) Pool(pool);
    if (fresh == nullptr || current.compare_exchange_strong(pool, fresh)) return fresh;
    delete fresh;
    return pool;
  }

  void run(Job& job) {
    (void)std::fegetenv(&job.environment);
    std::unique_lock lock(mutex_);
    grow(job.threads - 1);
    *link_to(nullptr) = &job;
    lock.unlock();
    for (int helper = 1; helper < job.threads; helper++) posted_.notify_one();
    job.drain(0);
    lock.lock();
    close(job);
    finished_.wait(lock, [&] { return job.helping == 0; });
  }

 private:
  explicit Pool(const Pool* inherited) : inherited_(inherited) {}

  void grow(int wanted) {
    try {
      for (; workers_ < wanted; workers_++) std::thread([this] { serve(); }).detach();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): fewer threads give the same result.
    }
  }

  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      posted_.wait(lock, [&] { return open_ != nullptr; });
      Job& job = *open_;
      const int worker = job.joined++;
      if (job.joined == job.threads) close(job);
      job.helping++;
      lock.unlock();
      (void)std::fesetenv(&job.environment);
      job.drain(worker);
      lock.lock();
      if (--job.helping == 0) finished_.notify_all();
    }
  }

  /// The link that points to `job`, or else the last.
  Job** link_to(const Job* job) {
    Job** link = &open_;
    while (*link != nullptr && *link != job) link = &(*link)->next;
    return link;
  }

  void close(const Job& job) {
    if (Job** link = link_to(&job); *link != nullptr) *link = job.next;
  }

  const pid_t process_ = getpid();
  [[maybe_unused]] const Pool* inherited_;  ///< Kept reachable for leak checkers.
  std::mutex mutex_;
  std::condition_variable posted_, finished_;
  Job* open_ = nullptr;  ///< The jobs that have room for a helper, oldest first.
  int workers_ = 0;
};

}  // namespace

int usable_cpus() {
  cpu_set_t allowed;
  if (sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
}

int threads_for(int requested, double operations) {
  const auto useful = static_cast<int>(std::min<double>(operations / kOperationsPerThread, kMostThreads));
  if (useful <= 1) return 1;
  return std::min({useful, usable_cpus(), requested > 0 ? requested : useful});
}

void run_items(int64_t items, int threads, ItemFunction function, const void* context) noexcept {
  Job job{items, static_cast<int>(std::min<int64_t>(threads, items)), function, context};
  if (Pool* pool = job.threads > 1 ? Pool::of_this_process() : nullptr) {
    pool->run(job);
  } else {
    for (int64_t item = 0; item < items; item++) function(context, item, 0);
  }
}

}  // namespace bsgemm::cpu
