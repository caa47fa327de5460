// Joins the harness to Catch2: tests that run once per back end, and one assertion per case.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "catch.h"
#include "harness/attention_trial.h"
#include "harness/chain_trial.h"
#include "harness/product_trial.h"
#include "harness/text.h"

namespace api_test {

/// Whether the tests of a device can run. If not, it says so, once, in the words that CTest takes for a skip.
bool can_test(int32_t device);

/// Passes if the verdict is empty, and otherwise fails with it and goes on.
void expect_no_fault(const std::string& verdict);
/// One assertion, with the trial's description, that `find_faults` neither throws nor returns any text.
void expect_no_fault(const Trial& trial, const std::function<std::string()>& find_faults);
/// Passes if a call has just been refused with this status and a message that names the argument.
void expect_refusal(bsgemm_status status, const std::string& argument, bsgemm_status expected = BSGEMM_INVALID);
void expect_correct(int32_t device, size_t count, const TrialMaker& make);
void expect_correct(int32_t device, const ProductCases& cases);
void expect_correct(int32_t device, const ChainCases& cases);
void expect_correct(int32_t device, const AttentionCases& cases);
/// In every type, against numbers worked out without the reference, which these therefore check too.
void expect_values(int32_t device, const ProductCase& test, const Values& values);

inline Values filled(int64_t count, double value) {
  Values values(static_cast<size_t>(count), value);
  return values;
}

}  // namespace api_test

#define API_TEST_JOIN_EXPANDED(prefix, line) prefix##line
#define API_TEST_JOIN(prefix, line) API_TEST_JOIN_EXPANDED(prefix, line)
#define API_TEST_BODY API_TEST_JOIN(test_body_, __LINE__)
#define API_TEST_ON(device, backend, name, tags)           \
  TEST_CASE(backend ": " name, "[" backend "]" tags) {     \
    if (api_test::can_test(device)) API_TEST_BODY(device); \
  }

/// A test whose body runs with `device` set to the first GPU, under the tag [cuda].
#define GPU_TEST(name, tags)                   \
  void API_TEST_BODY(int32_t device);          \
  API_TEST_ON(BSGEMM_CUDA, "cuda", name, tags) \
  void API_TEST_BODY(const int32_t device)

/// A test whose body runs with `device` set to the CPU, under the tag [cpu], and again as a GPU_TEST.
#define BACKEND_TEST(name, tags)               \
  void API_TEST_BODY(int32_t device);          \
  API_TEST_ON(BSGEMM_CPU, "cpu", name, tags)   \
  API_TEST_ON(BSGEMM_CUDA, "cuda", name, tags) \
  void API_TEST_BODY(const int32_t device)
