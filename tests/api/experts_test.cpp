// Grouped products, and the layer of experts in both directions.
#include "experts_testing.h"

namespace api_test {
namespace {

constexpr EpilogueSpec kSilu{.activation = BSGEMM_ACTIVATION_SILU};

template <typename Case>
void check_seeds(int32_t device, Case (*make)(uint64_t), uint64_t count) {
  std::vector<Case> cases;
  for (uint64_t seed = 1; seed <= count; seed++) cases.push_back(make(seed));
  expect_routed_correct(device, cases);
}

template <typename Case>
void expect_same_bits(int32_t device, const std::vector<Case>& cases) {
  for (const Case& test : cases) {
    TrialOf<Case> trial(device, test);
    expect_no_fault(trial, [&] {
      trial.prepare();
      trial.run();
      const Bytes first = trial.operands().output_bytes();
      std::string faults = trial.faults();
      for (const int32_t threads : {1, 2, 5}) {
        trial.operands().reset();
        trial.call().options.threads = threads;
        trial.run();
        if (trial.operands().output_bytes() != first) faults += text(" | other bits with ", threads, " threads");
      }
      return faults;
    });
  }
}

template <typename Case>
void expect_graphs_follow(int32_t device, const std::vector<Case>& cases) {
  for (const Case& test : cases) {
    TrialOf<Case> trial(device, test);
    expect_no_fault(trial, [&] {
      trial.prepare();
      const Stream stream(device);
      const Graph graph(stream, [&] { require_ok(trial.launch(stream.get())); });
      trial.fetch();
      std::string faults = trial.operands().changed_outputs();
      for (int replay = 0; replay < 2 && faults.empty(); replay++) {
        trial.draw();
        trial.operands().reset();
        graph.replay();
        trial.fetch();
        faults = trial.faults();
      }
      return faults;
    });
  }
}

BACKEND_TEST("grouped products against numbers worked out by hand", "[experts][grouped]") {
  Tensor x(device, BSGEMM_F32, {3, 2}), w(device, BSGEMM_F32, {3, 2, 1}), y(device, BSGEMM_F32, {4, 1});
  Tensor ends(device, BSGEMM_I32, {3}), gather(device, BSGEMM_I32, {4});
  x.assign({1, 2, 3, 4, 5, 6});
  w.assign({1, 10, kNan, kNan, -1, 100});
  bsgemm_options options = default_options();
  options.gather = gather.assign({2, 0, 1, 1}).view();
  require_ok(bsgemm_grouped_forward(x.view(), w.view(), ends.assign({1, 1, 3}).view(), y.view(), &options));
  CHECK(y.fetch().values() == Values{65, 199, 397, 0});
  y.assign({1, 2, 3, kNan});
  require_ok(bsgemm_grouped_backward_weights(x.view(), y.view(), ends.view(), w.view(), &options));
  CHECK(w.fetch().values() == Values{5, 6, 0, 0, 11, 16});
}

BACKEND_TEST("a layer of experts against numbers worked out by hand", "[experts][layer]") {
  Tensor x(device, BSGEMM_F32, {2, 1}), up(device, BSGEMM_F32, {2, 2, 1}), down(device, BSGEMM_F32, {2, 1, 1});
  Tensor choice(device, BSGEMM_I64, {2, 2}), weights(device, BSGEMM_F32, {2, 2});
  Tensor y(device, BSGEMM_F32, {2, 1}), saved(device, BSGEMM_F32, {4, 2});
  bsgemm_options options = default_options();
  options.activation = BSGEMM_ACTIVATION_RELU;
  options.gated = 1;
  options.preactivation = saved.view();
  require_ok(bsgemm_experts(x.assign({1, 2}).view(), up.assign({1, -2, 3, 4}).view(), down.assign({10, 100}).view(),
                            choice.assign({1, 0, 2, 0}).view(), weights.assign({0.5, 1, kNan, 2}).view(), y.view(),
                            &options));
  CHECK(y.fetch().values() == Values{580, -160});
  CHECK(saved.fetch().values() == Values{1, -2, 2, -4, 3, 4, 0, 0});
}

BACKEND_TEST("grouped products in every type", "[experts][grouped]") {
  expect_routed_correct(
      device,
      in_each_type(for_each_grouped_product({{.rest = 9}, {.source_rows = 50, .common = {.w = Layout::kColumns}}})));
}

BACKEND_TEST("groups of any size, empty ones, and rows past the last", "[experts][grouped]") {
  GroupedCases cases{{.sizes = {127, 128, 129, 0, 0, 257, 63, 1}, .rest = 130, .k = 40, .n = 24, .nan_group = true},
                     {.sizes = {0, 0, 0}, .rest = 20},
                     {.sizes = {}, .rest = 20},
                     {.sizes = {0, 0}},
                     {.sizes = {1, 2, 0, 4, 8, 9, 16, 17}, .k = 264, .n = 136, .nan_group = true},
                     {.sizes = {1200}, .k = 16, .n = 24},
                     {.sizes = {20, 3}, .k = 2120, .n = 16, .source_rows = 9},
                     {.sizes = {20, 3}, .k = 16, .n = 800},
                     {.sizes = std::vector<int64_t>(1100, 1), .rest = 1, .k = 8, .n = 8},
                     {.k = 0, .epilogue = {.bias = true}},
                     {.n = 0},
                     {.source_rows = 0}};
  expect_routed_correct(device, for_each_grouped_product(cases));
  for (GroupedCase& test : cases) test.common.w = Layout::kColumns;
  expect_routed_correct(device, for_each_grouped_product(cases));
}

BACKEND_TEST("no value in the ends or the gathered indices does harm", "[experts][grouped]") {
  GroupedCases cases;
  for (int draw = 0; draw < 8; draw++) {
    GroupedCase& test = cases.emplace_back(GroupedCase{.rest = 30, .k = 24, .n = 40, .hostile = true});
    test.common.index_type = draw % 2 == 0 ? BSGEMM_I32 : BSGEMM_I64;
    if (draw % 4 < 2) test.source_rows = 33;
  }
  expect_routed_correct(device, for_each_grouped_product(cases));
}

BACKEND_TEST("a grouped product's epilogue, gated or not", "[experts][grouped][epilogue]") {
  GroupedCases cases;
  for (const int32_t activation : kActivations) {
    for (const bool gated : {false, true}) {
      const EpilogueSpec all{.alpha = 0.5, .beta = 2, .addend = Addend::kSeparate, .bias = true, .preactivation = true};
      GroupedCase& test = cases.emplace_back(GroupedCase{.rest = 5, .k = 24, .n = 144, .gated = gated});
      test.epilogue = activation % 2 == 0 ? all : EpilogueSpec{.bias = true};
      test.epilogue.activation = activation;
    }
  }
  cases.push_back({.sizes = {30, 2}, .k = 16, .n = 816, .gated = true, .epilogue = kSilu});
  expect_routed_correct(device, cases);
  expect_routed_correct(device, for_each_grouped_product({{.rest = 5, .epilogue = {.alpha = -1, .beta = 1}}}));
}

BACKEND_TEST("random grouped products agree with the reference", "[experts][grouped][properties]") {
  check_seeds(device, random_grouped_case, 250);
}

BACKEND_TEST("a layer of experts in every type", "[experts][layer]") {
  expect_routed_correct(device, in_each_type(for_each_pass({{}, {.tokens = 3, .wide_weights = true}})));
}

BACKEND_TEST("a layer of experts with each activation, gated or not", "[experts][layer]") {
  ExpertsCases cases;
  for (const int32_t activation : kActivations) {
    for (const bool gated : {false, true}) cases.push_back({.tokens = 40, .activation = activation, .gated = gated});
  }
  expect_routed_correct(device, for_each_pass(cases));
}

BACKEND_TEST("no routing does harm, and no token is dropped", "[experts][layer]") {
  ExpertsCases cases;
  for (const Router router : {Router::kOneExpert, Router::kHostile, Router::kNoExpert}) {
    cases.push_back({.tokens = 5, .top = 4, .router = router});
    cases.push_back({.tokens = 150, .width = 24, .inner = 16, .router = router, .common = {.index_type = BSGEMM_I64}});
  }
  cases.push_back({.tokens = 700, .top = 8, .experts = 130, .width = 8, .inner = 8, .router = Router::kHostile});
  cases.push_back({.tokens = 40, .top = 40, .experts = 1100, .width = 8, .inner = 8});
  expect_routed_correct(device, for_each_pass(cases));
}

BACKEND_TEST("a layer of experts with an extent of 0, or a long one", "[experts][layer]") {
  expect_routed_correct(device, for_each_pass({{.tokens = 0},
                                               {.top = 0},
                                               {.experts = 0},
                                               {.width = 0},
                                               {.inner = 0},
                                               {.tokens = 9, .experts = 3, .width = 1096, .inner = 8},
                                               {.tokens = 9, .experts = 3, .width = 8, .inner = 1096}}));
}

BACKEND_TEST("any of the layer's gradients can be left out", "[experts][layer]") {
  ExpertsCases cases;
  for (unsigned gradients = 1; gradients < kAllGradients; gradients++) {
    cases.push_back({.tokens = 20, .router = Router::kHostile, .gradients = gradients});
  }
  expect_routed_correct(device, cases);
}

BACKEND_TEST("8-bit experts, for a few tokens and for many", "[experts][quantized]") {
  GroupedCases products;
  ExpertsCases layers;
  for (const int32_t w_type : k8BitTypes) {
    for (const int32_t dtype : {BSGEMM_F16, BSGEMM_BF16, BSGEMM_F32}) {
      const RoutedCase common{.dtype = dtype, .w_type = w_type};
      products.push_back({.sizes = {3, 0, 40}, .rest = 2, .k = 80, .epilogue = {.bias = true}, .common = common});
      layers.push_back({.tokens = 4, .width = 144, .inner = 80, .router = Router::kHostile, .common = common});
      layers.push_back({.tokens = 80, .experts = 3, .width = 80, .inner = 48, .saves = true, .common = common});
    }
  }
  expect_routed_correct(device, products);
  expect_routed_correct(device, layers);
}

BACKEND_TEST("random layers of experts agree with the reference", "[experts][layer][properties]") {
  check_seeds(device, random_experts_case, 150);
}

BACKEND_TEST("grouped products and experts give the same bits every time", "[experts][determinism]") {
  expect_same_bits(device, for_each_grouped_product({{.sizes = {7, 150}, .k = 136, .n = 400, .source_rows = 40}}));
  expect_same_bits(device, for_each_pass({{.tokens = 100, .top = 3, .width = 136, .inner = 136}}));
}

GPU_TEST("a graph follows new groups and new routing", "[experts][streams][capture]") {
  const RoutedCase pooled{.callers_workspace = false};
  expect_graphs_follow(device, for_each_grouped_product({{.rest = 7, .source_rows = 60}, {.common = pooled}}));
  expect_graphs_follow(device, for_each_pass({{.router = Router::kHostile}, {.tokens = 4, .common = pooled}}));
}

}  // namespace
}  // namespace api_test
