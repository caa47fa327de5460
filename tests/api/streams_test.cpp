// What only a GPU has: queued work, graph capture, plans destroyed under both, and memory that runs out.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <memory>
#include <thread>

#include "harness/gpu.h"
#include "harness/layer_trial.h"
#include "small_layer.h"
#include "testing.h"

namespace api_test {
namespace {

using namespace std::chrono_literals;

/// Cases that between them take each route through the back end: direct, staged, gated, split and general.
ProductCases every_route() {
  const ProductCase direct{.dtype = BSGEMM_BF16, .pattern = {256, 384, {32, 32}}, .m = 200};
  ProductCases cases(9, direct);
  cases[1].a = cases[1].b = cases[1].out = Layout::kUnalignedColumns;
  cases[1].storage = BSGEMM_STORAGE_DENSE;
  cases[2].gate = true;
  cases[2].epilogue = {.alpha = 2, .beta = -0.5, .scalars_by_pointer = true, .bias = true, .preactivation = true};
  cases[3].pattern = {64, 64, {64, 64}, 1};
  cases[3].m = 9000;
  cases[4].pattern.block = {8, 8};
  cases[5].dtype = cases[6].dtype = BSGEMM_F32;
  cases[6].precision = BSGEMM_PRECISION_TF32;
  cases[7].pattern = cases[8].pattern = {8192, 64, {32, 32}, 0.9};
  cases[8].m = 1;
  return for_each_product(cases);
}

/// Captures a prepared trial, with `meanwhile` called during the capture, and replays it twice.
std::string replay_faults(Trial& trial, const std::function<void()>& meanwhile = [] {}) {
  const Stream stream(trial.device());
  const Graph graph(stream, [&] {
    require_ok(trial.launch(stream.get()));
    meanwhile();
  });
  trial.fetch();
  std::string faults = trial.operands().changed_outputs();
  for (int replay = 0; replay < 2 && faults.empty(); replay++) {
    trial.operands().reset();
    graph.replay();
    trial.fetch();
    faults = trial.faults();
  }
  return faults;
}

GPU_TEST("a graph captures a first call and reads its inputs and scalars when replayed", "[streams][capture]") {
  for (const int32_t dtype : kAllTypes) {
    ProductTrial trial(device, small_layer(kForward, dtype));
    expect_no_fault(trial, [&] {
      trial.prepare_without_query();
      Tensor alpha(device, compute_type(dtype), {});
      trial.call().options.alpha = {.source = BSGEMM_SCALAR_POINTER, .pointer = alpha.view()->data};
      const Stream stream(device);
      const Graph graph(stream, [&] { require_ok(trial.launch(stream.get())); });
      trial.a().fill(2).reset();
      alpha.fill(1).reset();
      graph.replay();
      return output_faults("y", trial.out().fetch(), {.values = by_block({96, 0, 64})});
    });
  }
}

GPU_TEST("a graph captures the first call of every function", "[streams][capture]") {
  for (const ProductCase& test : every_route()) {
    ProductTrial trial(device, test);
    expect_no_fault(trial, [&] {
      trial.prepare_without_query();
      return replay_faults(trial);
    });
  }
  for (const int32_t function : kLayerFunctions) {
    const auto trial = make_layer_trial(device, {function, 2, {3000, 96, {32, 32}}});
    expect_no_fault(*trial, [&] {
      trial->prepare();
      return replay_faults(*trial);
    });
  }
}

GPU_TEST("destroying plans does not disturb a capture", "[streams][capture]") {
  for (const ProductCase& test : every_route()) {
    ProductTrial trial(device, test);
    ProductTrial on_this_thread(device, test);
    ProductTrial on_another_thread(device, test);
    expect_no_fault(trial, [&] {
      for (ProductTrial* each : {&trial, &on_this_thread, &on_another_thread}) each->prepare();
      on_this_thread.run();
      return replay_faults(trial, [&] {
        on_this_thread.destroy_plan();
        std::thread([&] { on_another_thread.destroy_plan(); }).join();
      });
    });
  }
}

/// Runs the trial once, so that the driver has loaded its kernels, which may wait for the device.
void warm_up(Trial& trial) {
  trial.prepare();
  trial.run();
  trial.operands().reset();
}

std::string waiting_faults(Trial& trial) {
  warm_up(trial);
  const Stream stream(trial.device());
  const bool returned = gpu::hold_during(stream.get(), 1s, [&] { require_ok(trial.launch(stream.get())); });
  trial.fetch();
  return trial.faults() + (returned ? "" : " | the call waited");
}

GPU_TEST("a product never waits for its stream", "[streams]") {
  for (const ProductCase& test : every_route()) {
    ProductTrial trial(device, test);
    expect_no_fault(trial, [&] { return waiting_faults(trial); });
  }
}

GPU_TEST("a plan may be destroyed with its work still queued", "[streams]") {
  const Pattern huge({.rows = 1000, .cols = 1000, .block = {1, 1}}, 1);
  for (const ProductCase& test : every_route()) {
    ProductTrial trial(device, test);
    expect_no_fault(trial, [&] {
      warm_up(trial);
      const Stream stream(device);
      const Pattern other(test.pattern, 1);
      std::vector<Plan> successors;
      // Destroying may wait for the work, so the hold is brief and need not last.
      gpu::hold_during(stream.get(), 50ms, [&] {
        require_ok(trial.launch(stream.get()));
        trial.destroy_plan();
        // The first prompts a back end that frees in bulk; the others would take over what it freed too soon.
        huge.make_plan(huge.desc(device, BSGEMM_F32)).reset();
        for (int i = 0; i < 3; i++) successors.push_back(other.make_plan(other.desc(device, test.dtype)));
      });
      trial.fetch();
      return trial.faults();
    });
  }
}

/// Captures the first call, and then checks that a later one does not wait for its stream.
void check_queueing(QueriedTrial& trial) {
  expect_no_fault(trial, [&] {
    trial.prepare_without_query();
    const std::string faults = replay_faults(trial);
    return faults.empty() ? waiting_faults(trial) : faults;
  });
}

GPU_TEST("an 8-bit product is captured on its first call and never waits", "[streams][capture][quantized]") {
  ProductCases cases(5, {.pattern = {256, 192, {32, 32}, 0.6}, .m = 200});
  cases[0].m = 3;
  cases[1].a_type = cases[3].a_type = BSGEMM_F8_E4M3;
  cases[2].product = kBackwardInput;
  cases[3].pattern = dense_matrix(256, 192);
  cases[3].storage = BSGEMM_STORAGE_DENSE;
  for (ProductCase& test : cases) {
    test.dtype = BSGEMM_BF16;
    test.b_type = BSGEMM_F8_E4M3;
    test.b = &test == &cases.back() ? Layout::kRows : Layout::kContiguousColumns;
    ProductTrial trial(device, test);
    check_queueing(trial);
  }
}

GPU_TEST("a dense product is captured on its first call and never waits", "[streams][capture][dense]") {
  ProductCases cases(5, gemm_case(200, 256, 384));
  cases[1].a = cases[1].b = cases[1].out = Layout::kUnalignedColumns;
  cases[2].epilogue = {.alpha = 2, .beta = -0.5, .scalars_by_pointer = true, .bias = true, .preactivation = true};
  cases[3] = gemm_case(64, 8192, 64);
  for (ProductCase& test : cases) test.dtype = BSGEMM_BF16;
  cases[4].dtype = BSGEMM_F32;
  for (const ProductCase& test : for_each_product(cases)) {
    ProductTrial trial(device, test);
    check_queueing(trial);
  }
}

GPU_TEST("a chain is captured on its first call and never waits", "[streams][capture][chain]") {
  ChainCases cases(6, {.dtype = BSGEMM_F16, .m = 200, .n = 320, .k = 64, .l = 64, .scale = 0.25});
  cases[0].scalars_by_pointer = true;
  cases[1].mask = cases[2].mask = PatternSpec{.block = {64, 64}};
  cases[2].dtype = BSGEMM_F32;
  cases[3].reassociated = true;
  cases[4].k = 136;
  cases[5].a = cases[5].b = cases[5].c = cases[5].out = Layout::kUnalignedColumns;
  for (const ChainCase& test : cases) {
    ChainTrial trial(device, test);
    check_queueing(trial);
  }
}

/// Steps of y = x W, W -= x^T y and x = y W^T, scaled to stay near 1: each call reads what the one before it wrote, and
/// overwrites what an earlier one read.
class Feedback {
 public:
  Feedback(int32_t device, int32_t side, Layout layout)
      : pattern_({.rows = 512, .cols = 512, .block = {side, side}}, 1),
        plan_(pattern_.make_plan(pattern_.desc(device, BSGEMM_BF16))),
        operands_(device, Data::kReals, 1),
        x_(&operands_.input("x", BSGEMM_BF16, {1024, 512}, layout)),
        w_(&operands_.input("w", BSGEMM_BF16, pattern_.weight_shape(BSGEMM_STORAGE_PACKED), layout)),
        y_(&operands_.output("y", BSGEMM_BF16, {1024, 512}, layout)),
        stream_(device) {}

  [[nodiscard]] std::string describe() const { return pattern_.describe() + operands_.describe(); }

  /// The final x.
  Values run(bool wait_between_calls) {
    operands_.reset();
    if (wait_between_calls) {
      queue([&] { stream_.wait(); });
    } else {
      gpu::hold_during(stream_.get(), 1s, [&] { queue([] {}); });
    }
    return x_->fetch().values();
  }

 private:
  void queue(const std::function<void()>& between_calls) {
    const auto launch = [&](int32_t product, Tensor* a, Tensor* b, Tensor* out, double alpha) {
      Call call{product, plan_.get(), a->view(), b->view(), out->view()};
      call.options.alpha = {.source = BSGEMM_SCALAR_VALUE, .value = alpha};
      if (out == w_) call.options.addend = call.out;
      require_ok(call.run(stream_.get()));
      between_calls();
    };
    for (int step = 0; step < 8; step++) {
      launch(kForward, x_, w_, y_, 0x1p-4);
      launch(kBackwardWeights, x_, y_, w_, -0x1p-10);
      launch(kBackwardInput, y_, w_, x_, 0x1p-4);
    }
  }

  Pattern pattern_;
  Plan plan_;
  Operands operands_;
  Tensor *x_, *w_, *y_;
  Stream stream_;
};

GPU_TEST("dependent products run back to back on one stream", "[streams]") {
  for (const int32_t side : {8, 16, 32, 64, 128}) {
    for (const Layout layout : {Layout::kContiguous, Layout::kColumns, Layout::kUnalignedRows}) {
      Feedback feedback(device, side, layout);
      const Values expected = feedback.run(true);
      const bool is_telling = std::ranges::any_of(expected, [](double value) { return std::isnormal(value); });
      // A NaN in either would make them differ.
      expect_no_fault(
          is_telling && feedback.run(false) == expected ? "" : feedback.describe() + " | other bits without waits");
    }
  }
}

std::vector<std::shared_ptr<void>> take_all_memory(int32_t device) {
  std::vector<std::shared_ptr<void>> taken;
  for (size_t bytes = size_t{1} << 38U; bytes >= (size_t{1} << 16U); bytes /= 2) {
    while (void* memory = gpu::try_allocate(device, bytes)) taken.emplace_back(memory, gpu::release);
  }
  return taken;
}

// In a process of its own, where the library's pool has kept nothing from earlier tests.
TEST_CASE("a GPU with no memory left gives a status and recovers", "[.exhaustion]") {
  if (!can_test(BSGEMM_CUDA)) return;
  ProductTrial trial(BSGEMM_CUDA, {.dtype = BSGEMM_F16,
                                   .pattern = {2048, 64, {32, 32}},
                                   .m = 16384,
                                   .a = Layout::kScattered,
                                   .callers_workspace = true});
  warm_up(trial);
  REQUIRE(trial.info().workspace_bytes > 0);
  trial.call().options.workspace = nullptr;
  trial.call().options.workspace_bytes = 0;
  const Pattern large({.rows = 8192, .cols = 8192}, 1);
  const bsgemm_plan_desc desc = large.desc(BSGEMM_CUDA, BSGEMM_F16);
  {
    const auto taken = take_all_memory(BSGEMM_CUDA);
    std::vector<Plan> plans;
    bsgemm_status status = BSGEMM_OK;
    while (status == BSGEMM_OK && plans.size() < 500) {
      bsgemm_plan* plan = nullptr;
      status = bsgemm_plan_create(&plan, &desc, large.mask().data());
      plans.emplace_back(plan, bsgemm_plan_destroy);
    }
    expect_refusal(status, "bsgemm_plan_create", BSGEMM_OUT_OF_MEMORY);
    CHECK(plans.back() == nullptr);
    expect_refusal(trial.launch(nullptr), "bsgemm_forward", BSGEMM_OUT_OF_MEMORY);
  }
  expect_no_fault(trial, [&] {
    trial.fetch();
    const std::string touched = trial.operands().changed_outputs();
    trial.run();
    return touched + trial.faults();
  });
}

}  // namespace
}  // namespace api_test
