// What the tests of grouped products and of the layer of experts share.
#pragma once

#include <memory>
#include <type_traits>
#include <vector>

#include "harness/experts_trial.h"
#include "harness/grouped_trial.h"
#include "testing.h"

namespace api_test {

template <typename Case>
using TrialOf = std::conditional_t<std::is_same_v<Case, GroupedCase>, GroupedTrial, ExpertsTrial>;

/// For GroupedCases or ExpertsCases.
template <typename Case>
void expect_routed_correct(int32_t device, const std::vector<Case>& cases) {
  expect_correct(device, cases.size(), [&](size_t index) {
    Case test = cases[index];
    if (test.common.seed == 0) test.common.seed = index + 1;
    return std::make_unique<TrialOf<Case>>(device, test);
  });
}

template <typename Case>
std::vector<Case> in_each_type(const std::vector<Case>& cases) {
  std::vector<Case> all;
  for (Case test : cases) {
    for (const int32_t dtype : kAllTypes) {
      test.common.dtype = dtype;
      all.push_back(test);
    }
  }
  return all;
}

}  // namespace api_test
