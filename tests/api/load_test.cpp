// Eight threads and streams share one plan for 10,000 calls, while other plans come and go.
#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <future>

#include "harness/gpu.h"
#include "harness/repetition.h"
#include "testing.h"

namespace api_test {
namespace {

constexpr int64_t kThreads = 8;
constexpr int64_t kCalls = 10000;

/// Few tiles with long sums, which a GPU splits, and one case that it must copy first.
ProductCases loads(int32_t device) {
  const bool is_gpu = device != BSGEMM_CPU;
  const ProductCase base{.dtype = BSGEMM_BF16,
                         .pattern = {is_gpu ? 4096 : 256, 64, {32, 32}, 0.8},
                         .m = 1,
                         .data = Data::kReals,
                         .seed = 1};
  ProductCases cases(kThreads, base);
  cases[1].m = cases[2].m = cases[3].m = 16;
  cases[2].a = Layout::kUnalignedRows;
  cases[3].product = cases[4].product = kBackwardInput;
  cases[5].m = is_gpu ? 200 : 9;
  cases[6].product = cases[7].product = kBackwardWeights;
  cases[6].m = is_gpu ? 4096 : 33;
  return cases;
}

/// The heap's counts as 0 under a sanitizer, which looks for leaks itself.
struct Usage {
  int64_t heap, gpu;
};

Usage usage(int32_t device) {
  const struct mallinfo2 heap = mallinfo2();  // NOLINT(concurrency-mt-unsafe): the other threads have ended.
  return {static_cast<int64_t>(heap.uordblks + heap.hblkhd),
          device == BSGEMM_CPU ? 0 : static_cast<int64_t>(gpu::used_memory())};
}

class Load {
 public:
  explicit Load(int32_t device) : device_(device) {
    for (const ProductCase& test : loads(device)) {
      ProductTrial& trial = trials_.emplace_back(device, test);
      trial.prepare();
      trial.call().plan = trials_.front().call().plan;
      trial.run();
      expect_no_fault(trial, [&] { return trial.faults(); });
    }
  }

  [[nodiscard]] bool has_split() const {
    return std::ranges::any_of(trials_, [](const ProductTrial& trial) { return trial.info().splits > 1; });
  }

  void run(int64_t calls) {
    std::atomic<bool> done = false;
    std::future<void> churn = std::async(std::launch::async, [&] { make_and_destroy_plans(done); });
    std::vector<std::future<int64_t>> deviations;
    deviations.reserve(trials_.size());
    for (ProductTrial& trial : trials_) {
      deviations.push_back(std::async(
          std::launch::async, [&] { return count_deviations(trial, unguarded_bytes(trial.out()), calls / kThreads); }));
    }
    for (size_t i = 0; i < trials_.size(); i++) {
      expect_no_fault(trials_[i], [&] { return deviation_fault(deviations[i].get()); });
    }
    done = true;
    churn.get();
  }

 private:
  void make_and_destroy_plans(const std::atomic<bool>& done) const {
    for (uint64_t seed = 1; !done; seed++) {
      const Pattern pattern({.rows = 512, .cols = 512, .block = {32, 32}}, seed);
      pattern.make_plan(pattern.desc(device_, kAllTypes[seed % 4])).reset();
    }
  }

  int32_t device_;
  std::deque<ProductTrial> trials_;
};

void check_load(int32_t device) {
  Load load(device);
  if (device != BSGEMM_CPU) CHECK(load.has_split());
  load.run(kCalls / 5);  // Lets pools and caches reach their size.
  const Usage before = usage(device);
  load.run(kCalls);
  const Usage after = usage(device);
  // CUDA keeps heap memory of its own, and its pools grow in steps of 32 MiB.
  CHECK(after.heap - before.heap < (device == BSGEMM_CPU ? 1 << 16 : 1 << 23));
  CHECK(after.gpu - before.gpu <= 1 << 26);
}

TEST_CASE("cpu: eight threads share a plan with the same bits and no growth", "[cpu][load]") { check_load(BSGEMM_CPU); }

// Alone on the GPU, whose used memory counts every process.
TEST_CASE("eight streams share a plan with the same bits and no growth", "[.cuda_load]") {
  if (can_test(BSGEMM_CUDA)) check_load(BSGEMM_CUDA);
}

}  // namespace
}  // namespace api_test
