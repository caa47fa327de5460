// The same call gives the same bits, whatever the threads, the workspace, the plan's copy or the other work under way.
#include <atomic>
#include <future>

#include "harness/layer_trial.h"
#include "harness/repetition.h"
#include "testing.h"

namespace api_test {
namespace {

/// Long sums over few tiles, which a back end is likely to split, and random cases besides.
ProductCases order_sensitive_cases() {
  ProductCases cases = for_each_product({{.pattern = {4096, 32, {16, 16}, 1}, .m = 3},
                                         {.pattern = {1030, 1100, {16, 32}, 0.8}, .m = 2},
                                         {.pattern = {64, 4096, {32, 32}, 0.9}, .m = 70},
                                         {.pattern = {128, 128, {64, 64}, 0.7}, .m = 5000},
                                         {.pattern = {64, 48, {8, 8}}, .m = 300, .batch = {9}, .a = Layout::kColumns}});
  for (ProductCase& test : cases) test.wide_output = true;
  cases = for_each_type(cases);
  for (uint64_t seed = 1; seed <= 20; seed++) cases.push_back(random_case(seed));
  for (ProductCase& test : cases) test.data = Data::kReals;
  return cases;
}

/// Runs the trial afresh, with a new plan, after each of `count` changes to its options.
std::string differences(Trial& trial, int32_t count, const std::function<void(int32_t, bsgemm_options&)>& change) {
  trial.prepare();
  trial.run();
  const Bytes first = trial.operands().output_bytes();
  for (int32_t i = 0; i < count; i++) {
    trial.prepare();
    change(i, trial.call().options);
    trial.run();
    if (trial.operands().output_bytes() != first) return text(" | other bits in rerun ", i);
  }
  return {};
}

void check_threads_and_workspaces(QueriedTrial& trial) {
  std::optional<Workspace> workspace;
  expect_no_fault(trial, [&] {
    return differences(trial, 3, [&](int32_t i, bsgemm_options& options) {
      constexpr std::byte kGarbage[] = {kPoison, std::byte{0}, std::byte{1}};
      options.threads = 1 + (i * i * 2);
      workspace.emplace(trial.device(), trial.info().workspace_bytes + (static_cast<size_t>(i / 2) << 20U), kGarbage[i])
          .attach(options);
    });
  });
}

BACKEND_TEST("products give the same bits with any threads and workspace", "[determinism]") {
  for (const ProductCase& test : order_sensitive_cases()) {
    ProductTrial trial(device, test);
    check_threads_and_workspaces(trial);
  }
}

BACKEND_TEST("dense products give the same bits with any threads and workspace", "[determinism][dense]") {
  const ProductCases cases{gemm_case(3, 4096, 130), gemm_case(70, 64, 3000), gemm_case(3000, 72, 64)};
  for (ProductCase test : for_each_type(for_each_product(cases))) {
    test.wide_output = true;
    test.data = Data::kReals;
    ProductTrial trial(device, test);
    check_threads_and_workspaces(trial);
  }
}

BACKEND_TEST("chains give the same bits with any threads and workspace", "[determinism][chain]") {
  ChainCases cases(4, {.m = 130, .n = 1500, .k = 32, .l = 40, .wide_output = true, .data = Data::kReals});
  cases[1].m = 3;
  cases[2].mask = PatternSpec{.block = {32, 32}};
  cases[3].reassociated = true;
  for (ChainCase test : cases) {
    for (const int32_t dtype : {BSGEMM_BF16, BSGEMM_F32}) {
      test.dtype = dtype;
      ChainTrial trial(device, test);
      check_threads_and_workspaces(trial);
    }
  }
}

BACKEND_TEST("the sums of a layer give the same bits with any threads", "[determinism]") {
  for (const int32_t function : {kBackwardBias, kBackwardGate, kBlockNorms}) {
    // Odd seeds give real numbers.
    for (const uint64_t seed : {1, 3, 5}) {
      const auto trial = make_layer_trial(device, {function, seed, {3000, 40, {512, 32}, 1}, {3}});
      expect_no_fault(*trial, [&] {
        return differences(*trial, 3, [](int32_t i, bsgemm_options& options) { options.threads = 1 + (i * 2); });
      });
    }
  }
}

/// Keeps a device busy with other products for as long as it lives.
class OtherWork {
 public:
  explicit OtherWork(int32_t device)
      : trial_(device,
               {.dtype = BSGEMM_BF16, .pattern = {1024, 1024, {32, 32}}, .m = device == BSGEMM_CPU ? 64 : 2048}) {
    trial_.prepare();
    worker_ = std::async(std::launch::async, [this] {
      const Stream stream(trial_.device());
      while (!stopped_) {
        for (int run = 0; run < 8; run++) require_ok(trial_.launch(stream.get()));
        stream.wait();
      }
    });
  }
  OtherWork(const OtherWork&) = delete;
  OtherWork(OtherWork&&) = delete;
  OtherWork& operator=(const OtherWork&) = delete;
  OtherWork& operator=(OtherWork&&) = delete;
  ~OtherWork() { stopped_ = true; }

 private:
  ProductTrial trial_;
  std::atomic<bool> stopped_ = false;
  std::future<void> worker_;
};

/// Two threads, each with its own stream and operands, share one plan.
void check_two_streams(int32_t device, const ProductCase& test, int64_t runs) {
  ProductTrial first(device, test);
  ProductTrial second(device, test);
  expect_no_fault(first, [&] {
    first.prepare();
    second.prepare();
    second.call().plan = first.call().plan;
    first.run();
    const Bytes expected = unguarded_bytes(first.out());
    auto other = std::async(std::launch::async, [&] { return count_deviations(second, expected, runs); });
    const int64_t deviations = count_deviations(first, expected, runs) + other.get();
    return first.faults() + deviation_fault(deviations);
  });
}

/// A full column of 64 blocks, or for backward_input a full row.
ProductCase long_column(int32_t product, int64_t m, Data data) {
  const bool is_row = product == kBackwardInput;
  return {.product = product,
          .dtype = BSGEMM_F16,
          .pattern = {is_row ? 16 : 1024, is_row ? 1024 : 16, {16, 16}, 1},
          .m = m,
          .data = data};
}

BACKEND_TEST("two streams sum a long column a thousand times", "[determinism][streams]") {
  check_two_streams(device, long_column(kForward, 1, Data::kOnes), 1000);
  check_two_streams(device, long_column(kForward, 8192, Data::kOnes), device == BSGEMM_CPU ? 20 : 1000);
}

BACKEND_TEST("two streams give the same bits with other kernels running", "[determinism][streams]") {
  const OtherWork other_work(device);
  for (const int32_t product : kProducts) {
    check_two_streams(device, long_column(product, 1, Data::kReals), 200);
    ProductCase test = long_column(product, device == BSGEMM_CPU ? 512 : 8192, Data::kReals);
    test.wide_output = true;
    check_two_streams(device, test, device == BSGEMM_CPU ? 20 : 200);
  }
}

}  // namespace
}  // namespace api_test
