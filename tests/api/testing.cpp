#include "testing.h"

#include <exception>
#include <iostream>
#include <memory>
#include <set>

#include "harness/gpu.h"
#include "harness/refusal.h"

namespace api_test {
namespace {

template <typename Kind, typename Case>
void expect_each_correct(int32_t device, const std::vector<Case>& cases) {
  expect_correct(device, cases.size(), [&](size_t index) {
    Case test = cases[index];
    if (test.seed == 0) test.seed = index + 1;
    return std::make_unique<Kind>(device, test);
  });
}

}  // namespace

bool can_test(int32_t device) {
  if (device == BSGEMM_CPU) return true;
  const bool exists = device < bsgemm_device_count();
  if (exists && !gpu::is_lost()) return true;
  static std::set<int32_t> reported;
  if (!reported.insert(device).second) return false;
  if (exists) {
    FAIL_CHECK("the GPU was lost in an earlier test, so no later one runs on it");
  } else {
    std::cout << "Skipped: there is no GPU " << device - BSGEMM_CUDA << ".\n";
  }
  return false;
}

void expect_no_fault(const std::string& verdict) {
  if (verdict.empty()) {
    SUCCEED();
  } else {
    FAIL_CHECK(verdict);
  }
}

void expect_no_fault(const Trial& trial, const std::function<std::string()>& find_faults) {
  if (trial.device() != BSGEMM_CPU && gpu::is_lost()) return;
  std::string faults;
  try {
    faults = find_faults();
  } catch (const std::exception& error) {
    faults = text(" | ", error.what());
  }
  expect_no_fault(faults.empty() ? faults : trial.describe() + faults);
}

void expect_refusal(bsgemm_status status, const std::string& argument, bsgemm_status expected) {
  expect_no_fault(refusal_fault(status, {argument}, expected));
}

void expect_correct(int32_t device, size_t count, const TrialMaker& make) {
  for (const std::string& verdict : run_trials(device, count, make)) expect_no_fault(verdict);
}

void expect_correct(int32_t device, const ProductCases& cases) { expect_each_correct<ProductTrial>(device, cases); }

void expect_correct(int32_t device, const ChainCases& cases) { expect_each_correct<ChainTrial>(device, cases); }

void expect_correct(int32_t device, const AttentionCases& cases) { expect_each_correct<AttentionTrial>(device, cases); }

void expect_values(int32_t device, const ProductCase& test, const Values& values) {
  for (const ProductCase& typed : for_each_type({test})) {
    ProductTrial trial(device, typed);
    expect_no_fault(trial, [&] {
      trial.prepare();
      trial.run();
      return output_faults("literal", trial.out(), {.values = values}) + trial.faults();
    });
  }
}

}  // namespace api_test
