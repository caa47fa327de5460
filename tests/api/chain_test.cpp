// The chain's shapes, options and masks, on each of its kernels.
#include <functional>

#include "kernel_table.h"
#include "testing.h"

namespace api_test {
namespace {

/// Makes cases for one kernel.
class Forced {
 public:
  Forced(const KernelRow& row, ChainCases& cases) : row_(&row), cases_(&cases), random_(cases.size()) {}

  Random& random() { return random_; }

  ChainCase& add(int64_t m, int64_t n, int64_t k, int64_t l) {
    return cases_->emplace_back(ChainCase{.dtype = row_->dtype(random_.index(4)),
                                          .m = m,
                                          .n = n,
                                          .k = k,
                                          .l = l,
                                          .callers_workspace = random_.chance(0.5),
                                          .hint = row_->hint,
                                          .needs_hinted_kernel = !row_->hint.empty()});
  }

  /// Adds a case with rows on or near the tiles' edges, and any widths that every kernel takes.
  ChainCase& add_any() {
    const auto rows = [&] { return random_.pick({2, 7, 63, 64, 65, 128, 129, 200, 300}); };
    const auto width = [&] { return random_.pick({8, 16, 32, 40, 64, 64, 72, 128}); };
    const int64_t m = rows();
    const int64_t n = rows();
    const int64_t k = width();
    ChainCase& test = add(m, n, k, width());
    if (random_.chance(0.25)) test.data = Data::kReals;
    return test;
  }

 private:
  const KernelRow* row_;
  ChainCases* cases_;
  Random random_;
};

void force_each_kernel(int32_t device, const std::function<void(Forced&)>& add_cases) {
  ChainCases cases;
  for (const KernelRow& row : rows_for(device, chain_kernel_table())) {
    Forced forced(row, cases);
    add_cases(forced);
  }
  expect_correct(device, cases);
}

void check_seeds(int32_t device, uint64_t first, uint64_t count) {
  ChainCases cases;
  for (uint64_t seed = first; seed < first + count; seed++) cases.push_back(random_chain_case(seed));
  expect_correct(device, cases);
}

BACKEND_TEST("random chains agree with the reference", "[chain][properties]") { check_seeds(device, 1000, 600); }

BACKEND_TEST("each chain kernel takes every pair of widths", "[chain][plain]") {
  force_each_kernel(device, [](Forced& forced) {
    for (const int64_t k : {16, 32, 64, 128}) {
      for (const int64_t l : {16, 32, 64, 128}) forced.add(128, 256, k, l);
    }
  });
}

BACKEND_TEST("each chain kernel takes odd sizes", "[chain][shapes]") {
  force_each_kernel(device, [](Forced& forced) {
    for (int i = 0; i < 32; i++) forced.add_any();
    for (const int64_t width : {1, 3, 17, 65, 100, 127}) forced.add(70, 131, width, 128 - width);
    forced.add(1, 200, 64, 64);
    forced.add(200, 1, 64, 64);
  });
}

BACKEND_TEST("each chain kernel takes every scale and activation", "[chain][epilogue]") {
  force_each_kernel(device, [](Forced& forced) {
    for (int i = 0; i < 48; i++) randomize_options(forced.add_any(), forced.random());
  });
}

BACKEND_TEST("each chain kernel takes batches and heads that broadcast", "[chain][batches]") {
  force_each_kernel(device, [](Forced& forced) {
    for (int i = 0; i < 24; i++) {
      ChainCase& test = forced.add_any();
      randomize_batch(test, 2, forced.random());
      if (i % 3 == 0) test.mask = random_chain_mask({32, 64}, forced.random());
    }
  });
}

BACKEND_TEST("each chain kernel takes or passes on any strides", "[chain][layouts]") {
  force_each_kernel(device, [](Forced& forced) {
    for (const auto operand : {&ChainCase::a, &ChainCase::b, &ChainCase::c, &ChainCase::out}) {
      for (const Layout layout : kOutputLayouts) {
        ChainCase& test = forced.add_any();
        test.*operand = layout;
        test.needs_hinted_kernel = false;
        if (forced.random().chance(0.3)) test.mask = random_chain_mask({16, 16}, forced.random());
      }
    }
  });
}

void check_masks(int32_t device, Poison poison) {
  force_each_kernel(device, [&](Forced& forced) {
    for (const Sides block : {Sides{1, 1},
                              {3, 5},
                              {8, 8},
                              {16, 16},
                              {32, 32},
                              {64, 64},
                              {128, 128},
                              {16, 128},
                              {48, 80},
                              {256, 32},
                              {100, 36}}) {
      for (const bool is_ragged : {false, true}) {
        ChainCase& test = is_ragged ? forced.add(300, 391, 40, 24) : forced.add(256, 384, 64, 64);
        test.mask = random_chain_mask(block, forced.random());
        if (is_ragged) test.mask->mask = Mask::kSkewed;
        test.poison = poison;
        if (test.hint == "fused" || test.hint == "mma")
          test.needs_hinted_kernel = block.rows % 16 == 0 && block.cols % 16 == 0;
        if (is_ragged) randomize_options(test, forced.random());
      }
    }
    for (const double density : {0.0, 1.0}) forced.add(130, 200, 64, 64).mask = {.block = {64, 64}, .density = density};
    forced.add(130, 200, 64, 64).mask = dense_matrix(0, 0);
  });
}

BACKEND_TEST("each chain kernel takes masks of any block size", "[chain][masks]") {
  check_masks(device, Poison::kFirstProduct);
}

BACKEND_TEST("a NaN in b stops at a mask's absent blocks", "[chain][masks][nan]") {
  check_masks(device, Poison::kOneRowOfB);
}

// A GPU multiplies such rows by zeros, as the dense product does.
TEST_CASE("cpu: rows of c that only absent blocks touch may hold NaN", "[cpu][chain][masks][nan]") {
  check_masks(BSGEMM_CPU, Poison::kBothProducts);
}

GPU_TEST("each chain kernel runs long sums and many tiles", "[chain][large]") {
  force_each_kernel(device, [](Forced& forced) {
    forced.add(70, 9001, 64, 64).wide_output = true;
    forced.add(40000, 136, 32, 32);
    forced.add(2500, 2500, 16, 16).mask = {.block = {64, 64}, .density = 0.1, .mask = Mask::kSkewed};
    // Larger both ways than the part of the middle matrix that a composed chain holds at once.
    ChainCase& patched = forced.add(1100, 4200, 8, 8);
    patched.mask = {.block = {48, 80}};
    patched.activation = BSGEMM_ACTIVATION_RELU;
    forced.add(200, 300, 32, 16).batch = {10, 16};
    forced.add(1, 8, 8, 8).batch = {66000};
  });
}

GPU_TEST("each chain kernel runs too few tiles for the GPU", "[chain][split]") {
  force_each_kernel(device, [](Forced& forced) {
    for (const int64_t rows : {1500, 2500, 4200, 6000}) {
      forced.add(rows, 1200, 64, 64);
      forced.add(rows, 1190, 24, 128).wide_output = true;
      forced.add(rows / 2, 1200, 128, 35).batch = {2};
      forced.add(rows, 1200, 128, 128).activation = BSGEMM_ACTIVATION_RELU;
    }
  });
}

GPU_TEST("a small sample of each chain kernel", "[chain][sample]") {
  force_each_kernel(device, [](Forced& forced) {
    for (const int64_t width : {16, 64, 128}) {
      ChainCase& test = forced.add(140, 330, width, 144 - width);
      test.callers_workspace = false;
      if (width == 16) test.mask = PatternSpec{.block = {16, 48}};
      if (width == 64) test.batch = {2};
      if (width == 128) test.activation = BSGEMM_ACTIVATION_GELU;
    }
  });
  check_seeds(device, 1, 12);
}

BACKEND_TEST("a chain takes widths beyond a fused kernel's in every type", "[chain][wide]") {
  ChainCases cases;
  Random random(1);
  for (const int32_t dtype : kAllTypes) {
    for (const Shape& widths : {Shape{129, 64}, Shape{64, 136}, Shape{300, 260}}) {
      ChainCase test{.dtype = dtype, .m = 70, .n = 300, .k = widths[0], .l = widths[1], .hint = "fused"};
      if (cases.size() % 2 == 0) test.mask = random_chain_mask({32, 32}, random);
      randomize_options(test, random);
      cases.push_back(test);
    }
  }
  expect_correct(device, cases);
}

BACKEND_TEST("any dimension of a chain may be empty", "[chain][empty]") {
  ChainCases cases;
  for (const int32_t dtype : {BSGEMM_F16, BSGEMM_F32}) {
    for (const auto extent : {&ChainCase::m, &ChainCase::n, &ChainCase::k, &ChainCase::l}) {
      ChainCase test{.dtype = dtype};
      test.*extent = 0;
      cases.insert(cases.end(), 3, test);
      cases.back().reassociated = true;
      cases[cases.size() - 2].mask = PatternSpec{};
    }
    cases.push_back({.dtype = dtype, .batch = {0, 2}});
  }
  expect_correct(device, cases);
}

BACKEND_TEST("a chain is reassociated on request", "[chain][reassociated]") {
  ChainCases cases;
  Random random(1);
  for (const int32_t dtype : kAllTypes) {
    for (const Shape& sizes : {Shape{128, 256, 64, 64}, {1, 5000, 16, 40}, {300, 77, 130, 3}, {65, 9, 128, 200}}) {
      ChainCase test{.dtype = dtype, .m = sizes[0], .n = sizes[1], .k = sizes[2], .l = sizes[3], .reassociated = true};
      test.needs_tensor_cores = is_16_bit(dtype);
      cases.push_back(test);
      randomize_options(test, random);
      randomize_batch(test, 2, random);
      test.data = Data::kReals;
      test.hint = "fused";
      cases.push_back(test);
    }
  }
  // More of b^T c than a back end holds at once, in one entry and then over a batch.
  cases.push_back({.dtype = BSGEMM_F16, .m = 3, .n = 8, .k = 2100, .l = 2100, .reassociated = true});
  cases.push_back({.dtype = BSGEMM_F16, .m = 2, .n = 3, .k = 256, .l = 256, .batch = {70}, .reassociated = true});
  expect_correct(device, cases);
}

BACKEND_TEST("a chain's workspace is far smaller than its middle matrix", "[chain][workspace]") {
  constexpr int64_t kRows = 65536;
  for (const int32_t dtype : {BSGEMM_F16, BSGEMM_F32}) {
    ChainTrial trial(device, {.dtype = dtype, .m = kRows, .n = kRows, .k = 8, .l = 8, .data = Data::kOnes});
    trial.prepare();
    INFO(trial.describe());
    CHECK(trial.info().workspace_bytes < kRows * kRows / 8);
  }
}

}  // namespace
}  // namespace api_test
