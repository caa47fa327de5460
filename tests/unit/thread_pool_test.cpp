#include "cpu/runtime/thread_pool.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <ctime>
#include <thread>
#include <vector>

#include "catch.h"

using namespace bsgemm::cpu;
using namespace std::chrono_literals;

namespace {

/// Whether every item ran once, and no worker number was ever in two hands.
bool covers_once(int64_t items, int threads) {
  std::vector<int> visits(items);
  std::vector<std::atomic<int>> busy(threads);
  std::atomic<bool> shared = false;
  parallel_for(items, threads, [&](int64_t item, int worker) {
    if (busy[worker]++ != 0) shared = true;
    visits[item]++;
    busy[worker]--;
  });
  return !shared && std::ranges::count(visits, 1) == items;
}

/// Whether three threads can be in a job at once, all with the caller's rounding mode.
bool helpers_arrive() {
  constexpr int kThreads = 3;
  const int rounding = std::fegetround();
  const auto deadline = std::chrono::steady_clock::now() + 30s;
  std::atomic<int> arrived = 0;
  std::atomic<int> met = 0;
  parallel_for(kThreads, kThreads, [&](int64_t /*item*/, int /*worker*/) {
    arrived++;
    while (arrived < kThreads && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(1ms);
    if (arrived == kThreads && std::fegetround() == rounding) met++;
  });
  return met == kThreads;
}

}  // namespace

TEST_CASE("concurrent callers each get every item once") {
  std::atomic<int> failures = 0;
  {
    std::vector<std::jthread> callers;
    for (int threads = 1; threads <= 6; threads++) {
      callers.emplace_back([&, threads] {
        for (int64_t items = 0; items < 3000; items += 1 + items / 32) failures += covers_once(items, threads) ? 0 : 1;
      });
    }
  }
  CHECK(failures == 0);
}

TEST_CASE("workers take the caller's floating-point environment") {
  REQUIRE(helpers_arrive());
  std::fesetround(FE_UPWARD);
  const bool arrived = helpers_arrive();
  std::fesetround(FE_TONEAREST);
  CHECK(arrived);
}

TEST_CASE("a call takes no more threads than there are CPUs") {
  CHECK(threads_for(1'000'000, 1e15) == usable_cpus());
  CHECK(threads_for(0, 1e15) == usable_cpus());
  CHECK(threads_for(1, 1e15) == 1);
}

TEST_CASE("idle workers use no processor time") {
  REQUIRE(helpers_arrive());
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(200ms);
  CHECK(std::clock() - before < CLOCKS_PER_SEC / 50);
}

#ifndef __SANITIZE_THREAD__  // It cannot follow threads that start after a fork.
TEST_CASE("a forked child gets workers of its own") {
  REQUIRE(helpers_arrive());
  std::this_thread::sleep_for(50ms);  // A sanitizer's allocator may be locked by a thread that is still starting.
  const pid_t child = fork();
  if (child == 0) _exit(helpers_arrive() ? 0 : 1);
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}
#endif
