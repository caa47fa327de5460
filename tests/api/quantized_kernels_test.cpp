// Each GPU kernel that reads 8-bit operands in place, forced through the hint.
#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "harness/repetition.h"
#include "testing.h"

namespace api_test {
namespace {

bool is_hopper(int32_t device) { return compute_capability(device) == 90; }
int32_t any_fp8(Random& random) { return random.pick({BSGEMM_F8_E4M3, BSGEMM_F8_E5M2}); }

/// With the layouts that quantisation gives, which the kernels must take with no copy.
ProductCase in_place(ProductCase test, const std::string& hint, bool fp8, Random& random) {
  test.dtype = random.pick({BSGEMM_F16, BSGEMM_BF16});
  test.a_type = fp8 ? any_fp8(random) : 0;
  test.b_type = fp8 ? any_fp8(random) : k8BitTypes[random.index(3)];
  test.a = Layout::kRows;
  test.b = test.pattern.is_dense ? Layout::kColumns : Layout::kContiguousColumns;
  test.data = random.pick({Data::kIntegers, Data::kReals});
  test.callers_workspace = random.chance(0.5);
  test.hint = hint;
  test.needs_hinted_kernel = test.needs_no_copy = true;
  return test;
}

void vary_output(ProductCase& test, Random& random) {
  randomize_options(test, random);
  test.gate = false;
  test.out = random.pick({Layout::kRows, Layout::kRows, Layout::kColumns, Layout::kUnalignedRows});
  if (test.m < 150 && random.chance(0.4)) randomize_batch(test, 1, random);
}

/// For each block: a plain case, one with options and partial blocks at the right, and one with gaps or dense storage.
void add_sparse(ProductCases& cases, const std::string& hint, bool fp8, const std::vector<Sides>& blocks,
                const std::vector<int64_t>& rows) {
  Random random(cases.size());
  for (const Sides block : blocks) {
    for (int kind = 0; kind < 3; kind++) {
      const int64_t depth = random.between(200, 900), features = random.between(100, 600);
      const ProductCase plain{.pattern = random_pattern(block, depth, features, false, random), .m = random.pick(rows)};
      ProductCase& test = cases.emplace_back(in_place(plain, hint, fp8, random));
      if (kind == 0) continue;
      vary_output(test, random);
      if (kind == 1) test.pattern.cols -= random.pick({1, 8});
      if (kind == 2 && block.rows % 32 == 0 && block.cols % 32 == 0) {
        test.b = Layout::kColumns;
        if (random.chance(0.6)) test.storage = BSGEMM_STORAGE_DENSE;
        if (test.storage == BSGEMM_STORAGE_DENSE) test.pattern.rows -= 16;
      }
    }
  }
}

GPU_TEST("the decode kernel widens 8-bit weights", "[quantized][kernels][sample]") {
  ProductCases cases;
  for (const std::vector<int64_t>& rows : {std::vector<int64_t>{1, 9, 16}, {17, 32, 70}}) {
    add_sparse(cases, "decode", false, {{16, 16}, {32, 32}, {64, 64}, {128, 128}, {48, 80}, {192, 32}}, rows);
  }
  expect_correct(device, cases);
}

GPU_TEST("a few rows meet a dense 8-bit matrix in place", "[quantized][kernels][sample]") {
  ProductCases cases;
  Random random(7);
  for (const int64_t m : {1, 2, 9, 16, 17, 40, 96, 150}) {
    const int64_t k = 16 * random.between(1, 80), n = random.between(1, 200);
    ProductCase& test = cases.emplace_back(in_place(gemm_case(m, k, n), "decode", false, random));
    randomize_options(test, random);
    test.out = any_output_layout(random);
  }
  expect_correct(device, cases);
}

GPU_TEST("the decode kernel packs the rows that many small blocks read", "[quantized][kernels]") {
  Random random(6);
  ProductCase test = in_place({.pattern = {2048, 4096, {16, 16}, 0.9}, .m = 100}, "decode", false, random);
  test.needs_no_copy = false;
  ProductTrial trial(device, test);
  expect_no_fault(trial, [&] {
    trial.prepare();
    trial.run();
    return trial.faults() + (trial.info().launches == 2 ? "" : " | not packed");
  });
}

GPU_TEST("the SpMM kernel widens 8-bit weights", "[quantized][kernels]") {
  if (!is_hopper(device)) return;
  ProductCases cases;
  const std::vector<int64_t> rows{40, 129, 300};
  for (const char* hint : {"spmm:128x256", "spmm:128x384", "spmm:256x128"}) {
    add_sparse(cases, hint, false, {{16, 16}, {32, 32}, {64, 64}, {48, 80}}, rows);
  }
  add_sparse(cases, "spmm:256x256", false, {{32, 32}, {128, 128}, {64, 96}}, rows);
  expect_correct(device, cases);
}

GPU_TEST("the SpMM kernel multiplies fp8", "[quantized][kernels]") {
  if (!is_hopper(device)) return;
  ProductCases cases;
  for (const char* hint : {"spmm:128x256", "spmm:128x512", "spmm:512x128", "spmm:128x128"}) {
    add_sparse(cases, hint, true, {{32, 32}, {64, 64}, {128, 128}, {256, 64}}, {1, 129, 256, 300});
  }
  for (const char* hint : {"spmm:128x384", "spmm:256x192", "spmm:128x64"}) {
    add_sparse(cases, hint, true, {{32, 32}, {64, 64}, {96, 64}, {64, 128}}, {1, 129, 256, 300});
  }
  expect_correct(device, cases);
}

GPU_TEST("the GEMM kernel multiplies fp8", "[quantized][kernels]") {
  if (!is_hopper(device)) return;
  ProductCases cases;
  Random random(1);
  for (const char* hint : {"gemm:256x256", "gemm:128x256", "gemm:256x128", "gemm:128x128/3", "gemm:64x128"}) {
    for (const int64_t m : {1, 70, 140, 256, 300}) {
      const int64_t k = 2 * random.between(2, 400), n = m == 256 ? 512 : random.between(1, 600);
      ProductCase& test = cases.emplace_back(in_place(dense_case(m, k, n), hint, true, random));
      if (m != 256) vary_output(test, random);
    }
  }
  expect_correct(device, cases);
}

GPU_TEST("split sums of 8-bit products are scaled once", "[quantized][kernels][split][sample]") {
  ProductCases cases;
  Random random(2);
  for (const Sides block : {Sides{32, 32}, {64, 64}, {128, 128}}) {
    const auto add = [&](const char* hint, bool fp8, int64_t m) {
      const ProductCase plain{.pattern = {hint == std::string("decode") ? 32768 : 8192, 128, block, 0.8}, .m = m};
      ProductCase& test = cases.emplace_back(in_place(plain, hint, fp8, random));
      test.needs_split = true;
      test.epilogue = random_epilogue(random);
    };
    add("decode", false, 3);
    if (is_hopper(device)) add("spmm:128x128", false, 40);
    if (is_hopper(device)) add("spmm:128x128", true, 40);
  }
  expect_correct(device, cases);
}

// After a long sum the results borrow room from the ring, and hold it into the next tile, which may be empty.
GPU_TEST("8-bit products of many tiles give the same bits every time", "[quantized][kernels][large]") {
  Random random(3);
  for (const int32_t side : {32, 64, 128}) {
    for (const bool fp8 : {false, true}) {
      const PatternSpec pattern{fp8 ? 4096 : 512, 2048, {side, side}, 0.1, Mask::kSkewed};
      ProductCase test = in_place({.pattern = pattern, .m = 2200}, "spmm", fp8, random);
      test.needs_hinted_kernel = test.needs_no_copy = is_hopper(device);
      ProductTrial trial(device, test);
      expect_no_fault(trial, [&] {
        trial.prepare();
        trial.run();
        const std::string faults = trial.faults();
        return faults + deviation_fault(count_deviations(trial, unguarded_bytes(trial.out()), 20));
      });
    }
  }
}

GPU_TEST("8-bit operands reach the kernels that a hint names, through copies", "[quantized][kernels][sample]") {
  ProductCases cases;
  Random random(4);
  for (const char* hint : {"decode", "mma", "simt"}) {
    for (const bool fp8 : {false, true}) {
      ProductCase& test = cases.emplace_back(in_place({.pattern = {256, 192, {64, 64}}, .m = 20}, hint, fp8, random));
      test.needs_no_copy = false;
    }
  }
  expect_correct(device, cases);
}

// Left in the tensor cores' own accumulator, these sums would come out far short.
GPU_TEST("long sums of positive fp8 keep their accuracy", "[quantized][kernels]") {
  constexpr int64_t kRows = 72, kDepth = 16384, kFeatures = 128;
  Random random(5);
  Tensor x(device, BSGEMM_F8_E4M3, {kRows, kDepth}), w(device, BSGEMM_F8_E4M3, {kDepth, kFeatures}, Layout::kColumns);
  for (Tensor* operand : {&x, &w}) {
    Values values = random_values(operand->count(), Data::kReals, random);
    for (double& value : values) value = std::abs(value) * 400;
    operand->assign(values);
  }
  const Values left = x.assigned(), right = w.assigned();
  const auto exact_sum = [&](int64_t row, int64_t col) {
    double sum = 0;
    for (int64_t k = 0; k < kDepth; k++) sum += left[row * kDepth + k] * right[k * kFeatures + col];
    return sum;
  };
  Tensor one(device, BSGEMM_F32, {});
  bsgemm_options options = default_options();
  options.x_scale = options.w_scale = one.fill(1).view();
  for (const PatternSpec& spec : {dense_matrix(kDepth, kFeatures),
                                  PatternSpec{kDepth, kFeatures, {32, 32}, 1},
                                  {kDepth, kFeatures, {64, 64}, 1},
                                  {kDepth, kFeatures, {128, 128}, 1}}) {
    const Pattern pattern(spec, 1);
    bsgemm_plan_desc desc = pattern.desc(device, BSGEMM_BF16, BSGEMM_STORAGE_DENSE);
    desc.kernel_hint = "gemm:128x128/1";
    Tensor y(device, BSGEMM_F32, {kRows, kFeatures});
    require_ok(bsgemm_forward(pattern.make_plan(desc).get(), x.view(), w.view(), y.view(), &options));
    const Values sums = y.fetch().values();
    for (int64_t row = 0; row < kRows; row += 7) {
      CAPTURE(pattern.describe(), row);
      CHECK(std::abs(sums[row * kFeatures + row] / exact_sum(row, row) - 1) < 0x1p-8);
    }
  }
}

}  // namespace
}  // namespace api_test
