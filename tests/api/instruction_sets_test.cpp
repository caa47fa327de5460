// Each of the CPU's instruction sets, forced through the hint, on shapes that reach every edge of its kernels.
#include <algorithm>

#include "testing.h"

namespace api_test {
namespace {

/// The fastest first.
std::vector<std::string> kernels_of_this_cpu() {
  std::vector<std::string> kernels;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) kernels.emplace_back("cpu:avx512");
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512bf16")) {
    kernels.emplace(__builtin_cpu_is("intel") ? kernels.end() : kernels.begin(), "cpu:avx512bf16");
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) kernels.emplace_back("cpu:avx2");
#endif
#ifdef __aarch64__
  kernels.emplace_back("cpu:neon");
#endif
  kernels.emplace_back("cpu:baseline");
  return kernels;
}

std::string kernel_chosen_by(const std::string& hint) {
  ProductTrial trial(BSGEMM_CPU, {.pattern = {64, 64, {16, 16}}, .hint = hint});
  trial.prepare();
  return trial.info().kernel;
}

void add_cases(const std::string& kernel, int64_t m, Random& random, ProductCases& cases) {
  for (const Sides block : {Sides{16, 16}, {32, 64}, {64, 48}, {7, 128}, {15, 23}, {200, 144}}) {
    for (const int32_t product : kProducts) {
      ProductCase test{
          .product = product, .dtype = kAllTypes[random.index(4)], .m = m, .hint = kernel, .needs_hinted_kernel = true};
      // Sometimes wider than one of the weight gradient's bands.
      test.pattern = random_pattern(block, 150, random.chance(0.15) ? 1200 : 150, random.chance(0.5), random);
      test.storage = kStorages[random.index(2)];
      for (Layout* layout : {&test.a, &test.b, &test.out})
        *layout = random.pick({Layout::kContiguous, Layout::kUnalignedRows, Layout::kColumns});
      if (random.chance(0.5)) randomize_options(test, random);
      cases.push_back(test);
    }
  }
}

/// Few rows or columns are streamed. The larger sizes span several tiles and chunks of the depth.
void add_dense_cases(const std::string& kernel, Random& random, ProductCases& cases) {
  ProductCases shapes{dense_case(600, 30, 50), dense_case(29, 400, 610), dense_case(1, 2100, 70),
                      dense_case(2, 21, 2200)};
  for (const int64_t few : {1, 2, 3, 4, 7, 16}) {
    shapes.push_back(dense_case(few, 150, 247));
    shapes.push_back(dense_case(247, 150, few));
  }
  for (ProductCase test : for_each_product(shapes)) {
    test.dtype = kAllTypes[random.index(4)];
    test.hint = kernel;
    test.needs_hinted_kernel = true;
    set_orders(test, random.index(8));
    if (random.chance(0.5)) randomize_options(test, random);
    cases.push_back(test);
  }
}

TEST_CASE("cpu: an instruction set that the CPU lacks is passed over", "[cpu][instruction_sets]") {
  const std::vector<std::string> usable = kernels_of_this_cpu();
  CHECK(kernel_chosen_by("cpu") == usable.front());
  const std::vector<std::string> all{"cpu:avx512bf16", "cpu:avx512", "cpu:neon", "cpu:avx2", "cpu:baseline"};
  std::string hint;
  for (const std::string& kernel : all) hint += kernel + ",";
  CHECK(kernel_chosen_by(hint) == *std::ranges::find_first_of(all, usable));
}

TEST_CASE("cpu: each instruction set runs small batches, panels and their remainders", "[cpu][instruction_sets]") {
  ProductCases cases;
  Random random(1);
  for (const std::string& kernel : kernels_of_this_cpu()) {
    for (const int64_t m : {1, 2, 3, 4, 7, 16, 29, 64, 210}) add_cases(kernel, m, random, cases);
  }
  expect_correct(BSGEMM_CPU, cases);
}

TEST_CASE("cpu: each instruction set runs panels of bf16, which some multiply in pairs", "[cpu][instruction_sets]") {
  ProductCases all, cases;
  Random random(3);
  for (const std::string& kernel : kernels_of_this_cpu()) {
    for (const int64_t m : {29, 210}) add_cases(kernel, m, random, all);
  }
  for (ProductCase test : all) {
    test.dtype = BSGEMM_BF16;
    if (test.product != kBackwardWeights) cases.push_back(test);
  }
  expect_correct(BSGEMM_CPU, cases);
}

TEST_CASE("cpu: each instruction set runs dense products, streamed and packed", "[cpu][instruction_sets]") {
  ProductCases cases;
  Random random(2);
  for (const std::string& kernel : kernels_of_this_cpu()) add_dense_cases(kernel, random, cases);
  expect_correct(BSGEMM_CPU, cases);
}

TEST_CASE("cpu: each instruction set runs chains", "[cpu][instruction_sets]") {
  // Several panels and chunks; then more b^T c than is kept at once.
  ChainCases shapes{{.m = 210, .n = 200, .k = 100, .l = 140},
                    {.m = 3, .n = 2, .k = 600, .l = 600, .batch = {3}, .reassociated = true}};
  for (uint64_t seed = 1; seed <= 60; seed++) shapes.push_back(random_chain_case(seed));
  ChainCases cases;
  for (const std::string& kernel : kernels_of_this_cpu()) {
    for (ChainCase test : shapes) {
      test.hint = kernel;
      test.needs_hinted_kernel = test.m > 0 && test.l > 0;
      cases.push_back(test);
    }
  }
  expect_correct(BSGEMM_CPU, cases);
}

}  // namespace
}  // namespace api_test
