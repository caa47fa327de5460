// Each host allocation of each call fails in turn. The call must then succeed anyway, or say so and write nothing.
#include <functional>
#include <string>
#include <utility>

#include "allocation/failing_new.h"
#include "allocation/outcome.h"
#include "harness/experts_trial.h"
#include "harness/grouped_trial.h"
#include "harness/layer_trial.h"
#include "harness/refusal.h"
#include "testing.h"

namespace api_test {
namespace {

/// Repeats `call` with each allocation failing, until there is none left to fail. `faults_after` judges each outcome.
std::string fail_each_allocation(const std::string& function, const std::function<bsgemm_status()>& call,
                                 const std::function<std::string(bool succeeded)>& faults_after) {
  for (int64_t allowed = 0;; allowed++) {
    for (const bool all_the_rest : {true, false}) {
      start_failing_allocations(allowed, all_the_rest);
      const bsgemm_status status = call();
      const bool failed = stop_failing_allocations();
      std::string faults = status == BSGEMM_OK ? "" : refusal_fault(status, {function}, BSGEMM_OUT_OF_MEMORY);
      faults += faults_after(status == BSGEMM_OK);
      if (!faults.empty()) return text(" | after ", allowed, " allocations: ", faults);
      if (!failed) return status == BSGEMM_OK ? "" : " | refused with no allocation failing";
    }
  }
}

void check_call(Trial& trial) {
  expect_no_fault(trial, [&] {
    trial.prepare();
    trial.call().options.threads = 3;
    const auto faults_after = [&](bool succeeded) { return outcome_faults(trial, succeeded); };
    const std::string function = text("bsgemm_", signature_of(trial.call().function).name);
    return fail_each_allocation(function, [&] { return trial.launch(nullptr); }, faults_after);
  });
}

void check_plan(const Pattern& pattern, const bsgemm_plan_desc& desc) {
  INFO(pattern.describe());
  bsgemm_plan* plan = nullptr;
  int64_t refusals = 0;
  const auto faults_after = [&](bool succeeded) {
    const bool is_consistent = succeeded == (plan != nullptr);
    refusals += succeeded ? 0 : 1;
    bsgemm_plan_destroy(std::exchange(plan, nullptr));
    return is_consistent ? "" : "the handle disagrees with the status";
  };
  const auto from_mask = [&] { return bsgemm_plan_create(&plan, &desc, pattern.mask().data()); };
  const auto from_blocks = [&] {
    return bsgemm_plan_create_from_blocks(&plan, &desc, pattern.count(), pattern.block_rows().data(),
                                          pattern.block_cols().data());
  };
  expect_no_fault(fail_each_allocation("bsgemm_plan_create", from_mask, faults_after));
  expect_no_fault(fail_each_allocation("bsgemm_plan_create_from_blocks", from_blocks, faults_after));
  CHECK(refusals > 0);
}

BACKEND_TEST("a plan is made whole or not at all", "[allocation]") {
  // Between them: each side of cell, blocks that are rewritten into cells, a long sum, and a large layer.
  for (const PatternSpec& spec :
       {PatternSpec{100, 128, {32, 32}}, PatternSpec{256, 512, {16, 16}}, PatternSpec{96, 100, {8, 8}},
        PatternSpec{4096, 128, {64, 64}}, PatternSpec{2048, 2048, {128, 128}}}) {
    const Pattern pattern(spec, 1);
    bsgemm_plan_desc desc = pattern.desc(device, BSGEMM_F16);
    desc.kernel_hint = "a hint too long to be stored inside a string";
    check_plan(pattern, desc);
  }
}

BACKEND_TEST("a product runs whole or not at all", "[allocation]") {
  // Large enough to start threads.
  ProductCases cases = for_each_product({{.pattern = {512, 512, {32, 32}}, .m = 200, .epilogue = {.beta = 1}}});
  for (uint64_t seed = 1; seed <= 30; seed++) cases.push_back(random_case(seed));
  for (uint64_t seed = 1; seed <= 8; seed++) cases.push_back(random_dense_case(seed));
  for (const ProductCase& test : cases) {
    ProductTrial trial(device, test);
    check_call(trial);
  }
}

BACKEND_TEST("a chain runs whole or not at all", "[allocation]") {
  ChainCases cases{{.m = 300, .n = 600, .k = 64, .l = 64}};
  for (uint64_t seed = 1; seed <= 12; seed++) cases.push_back(random_chain_case(seed));
  for (const ChainCase& test : cases) {
    ChainTrial trial(device, test);
    check_call(trial);
  }
}

BACKEND_TEST("grouped products and experts run whole or not at all", "[allocation]") {
  for (const GroupedCase& test : for_each_grouped_product({{.sizes = {3, 20}, .source_rows = 9}})) {
    GroupedTrial trial(device, test);
    check_call(trial);
  }
  for (const ExpertsCase& test : for_each_pass({{.tokens = 9}})) {
    ExpertsTrial trial(device, test);
    check_call(trial);
  }
}

BACKEND_TEST("the rest of a layer runs whole or not at all", "[allocation]") {
  for (const int32_t function : kLayerFunctions) {
    for (const uint64_t seed : {1, 2}) check_call(*make_layer_trial(device, {function, seed, {600, 500, {32, 32}}}));
  }
}

TEST_CASE("cpu: a bad call gets a status even with no memory for its message", "[cpu][allocation]") {
  start_failing_allocations(0, true);
  const bsgemm_status status = bsgemm_plan_create(nullptr, nullptr, nullptr);
  stop_failing_allocations();
  CHECK((status == BSGEMM_INVALID || status == BSGEMM_OUT_OF_MEMORY));
  CHECK(bsgemm_last_error()[0] != '\0');
}

}  // namespace
}  // namespace api_test
