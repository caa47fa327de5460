// Each GPU kernel of the table, forced through the plan's hint.
#include <algorithm>
#include <functional>
#include <iterator>

#include "harness/repetition.h"
#include "kernel_table.h"
#include "testing.h"

namespace api_test {
namespace {

/// Makes cases for one kernel and one product.
class Forced {
 public:
  Forced(const KernelRow& row, int32_t product, ProductCases& cases)
      : row_(&row), product_(product), cases_(&cases), random_(cases.size()) {}

  [[nodiscard]] const std::vector<Sides>& blocks() const { return row_->blocks; }
  [[nodiscard]] bool makes_weights() const { return product_ == kBackwardWeights; }
  Random& random() { return random_; }

  [[nodiscard]] int32_t dtype(size_t choice) const { return row_->dtype(choice); }

  /// Adds a plain case with `inner` input features and `outer` output features; for dW they are K and N.
  ProductCase& add(Sides block, int64_t m, int64_t inner, int64_t outer, bool ragged = false) {
    ProductCase& test = cases_->emplace_back();
    test.product = product_;
    test.dtype = dtype(random_.index(4));
    test.precision = row_->precision();
    test.hint = row_->hint;
    test.needs_hinted_kernel = true;
    if (product_ == kBackwardInput) std::swap(inner, outer);
    test.pattern = random_pattern(block, inner, outer, ragged, random_);
    test.m = m;
    test.callers_workspace = random_.chance(0.5);
    return test;
  }

 private:
  const KernelRow* row_;
  int32_t product_;
  ProductCases* cases_;
  Random random_;
};

/// Moves a case to the nearest that a kernel which copies nothing can take. Unaligned inputs and batches of several
/// dimensions stay as they are, to check that it passes them on.
void fit_in_place(ProductCase& test, Random& random) {
  if (test.m > 64 && random.chance(0.7)) test.m = random.between(2, 64);
  if (test.a == Layout::kColumns) test.a = Layout::kRows;
  const bool forward = test.product == kForward;
  const bool dense = test.storage == BSGEMM_STORAGE_DENSE;
  if (dense || forward) test.pattern.rows = ceil_div(test.pattern.rows, 16) * 16;
  if (dense || !forward) test.pattern.cols = ceil_div(test.pattern.cols, 16) * 16;
  const auto is_aligned = [](Layout layout) {
    return layout != Layout::kUnalignedRows && layout != Layout::kUnalignedColumns;
  };
  test.needs_hinted_kernel = is_aligned(test.a) && is_aligned(test.b) && test.batch.size() <= 1;
}

void force_each_kernel(int32_t device, const std::function<void(Forced&)>& add_cases) {
  ProductCases cases;
  for (const KernelRow& row : rows_for(device, kernel_table())) {
    for (const int32_t product : row.products) {
      Forced forced(row, product, cases);
      const size_t first = cases.size();
      add_cases(forced);
      if (!row.only_in_place) continue;
      for (size_t i = first; i < cases.size(); i++) fit_in_place(cases[i], forced.random());
    }
  }
  expect_correct(device, cases);
}

/// Every order of every operand, in both storages and two types, with the rest drawn at random.
void add_layout_sweep(Forced& forced, bool aligned, bool with_options) {
  Random& random = forced.random();
  for (size_t choice = 0; choice < 32; choice++) {
    const int64_t m = random.pick({1, 7, 64, 129, 256, 300, 520});
    const int64_t inner = random.between(100, 400);
    const int64_t outer = random.between(100, 600);
    const Sides block = random.pick(forced.blocks());
    ProductCase& test = forced.add(block, m, inner, outer, random.chance(0.5));
    test.dtype = forced.dtype((choice / 16) + (2 * random.index(2)));
    set_orders(test, choice);
    if (!aligned) misalign_some(test, random);
    if (m < 200 && random.chance(0.5)) randomize_batch(test, 2, random);
    if (with_options) randomize_options(test, random);
    if (random.chance(0.25)) test.data = Data::kReals;
  }
}

GPU_TEST("each kernel runs each of its blocks on contiguous operands", "[kernels][plain]") {
  force_each_kernel(device, [](Forced& forced) {
    for (const Sides block : forced.blocks()) {
      forced.add(block, 256, 256, 256).pattern.density = 1;
      forced.add(block, 1, 384, 512);
      forced.add(block, 601, 512, 640).data = Data::kReals;
    }
  });
}

GPU_TEST("each kernel takes aligned operands in every order", "[kernels][aligned]") {
  force_each_kernel(device, [](Forced& forced) { add_layout_sweep(forced, true, false); });
}

GPU_TEST("each kernel runs the whole epilogue in every order", "[kernels][options]") {
  force_each_kernel(device, [](Forced& forced) { add_layout_sweep(forced, true, true); });
}

GPU_TEST("each kernel takes unaligned operands in every order", "[kernels][unaligned]") {
  force_each_kernel(device, [](Forced& forced) {
    for (const bool with_options : {false, true}) add_layout_sweep(forced, false, with_options);
  });
}

GPU_TEST("each kernel runs long sums", "[kernels][long]") {
  force_each_kernel(device, [](Forced& forced) {
    for (const Sides block : forced.blocks()) {
      ProductCase& test =
          forced.makes_weights() ? forced.add(block, 6007, 200, 200) : forced.add(block, 140, 5000, 200);
      test.pattern.mask = Mask::kCrossed;
      test.wide_output = true;
    }
  });
}

/// The first is plain, and the others vary the layouts and options.
void add_splits(Forced& forced, size_t count) {
  for (size_t choice = 0; choice < count; choice++) {
    const Sides block = forced.blocks()[choice % forced.blocks().size()];
    ProductCase& test = forced.add(block, choice % 3 == 1 ? 200 : 70, 6000, 300, choice > 3);
    test.pattern.mask = Mask::kCrossed;
    test.pattern.density = 0.25;
    test.needs_split = true;
    set_orders(test, forced.random().index(16));
    if (choice % 3 == 2) test.batch = test.weight_batch = {2};
    if (choice > 1) randomize_options(test, forced.random());
    if (choice % 5 == 4) misalign_some(test, forced.random());
  }
}

void check_splits(int32_t device, const std::vector<KernelRow>& rows, size_t count) {
  ProductCases cases;
  for (const KernelRow& row : rows_for(device, rows)) {
    for (const int32_t product : {kForward, kBackwardInput}) {
      Forced forced(row, product, cases);
      add_splits(forced, count);
    }
  }
  expect_correct(device, cases);
}

GPU_TEST("the SpMM kernel splits the sums of a few tiles", "[kernels][split][sample]") {
  check_splits(device, {{.hint = "spmm:128x128", .blocks = {{16, 16}, {32, 32}, {64, 64}, {48, 80}}}}, 8);
}

GPU_TEST("the SpMM kernels for sm_80 split the sums of a few tiles", "[kernels][split][sample]") {
  check_splits(device,
               {{"mma:128x128", {}, {{16, 16}, {32, 32}, {48, 80}}, Inputs::k16Bit, 80, kAnyGpu},
                {"mma:128x64-c", {}, {{64, 64}}, Inputs::k16Bit, 80, kAnyGpu},
                {"mma:256x128-c", {}, {{128, 128}}, Inputs::k16Bit, 80, kAnyGpu},
                {"tf32:128x256", {}, {{64, 64}}, Inputs::kTf32, 80, kAnyGpu}},
               6);
}

GPU_TEST("the SpMM kernel splits the sums of pairs", "[kernels][split]") {
  check_splits(device,
               {{.hint = "spmm:128x384", .blocks = {{16, 16}, {32, 32}, {64, 64}, {48, 80}}},
                {.hint = "spmm:256x256", .blocks = {{32, 32}, {64, 64}, {128, 128}}}},
               12);
}

// Columns of uneven length on nearly every multiprocessor, and in the last case enough rows to have them packed.
GPU_TEST("the decode kernel fills the GPU", "[kernels][large]") {
  const KernelRow row{.hint = "decode"};
  ProductCases cases;
  for (const int32_t product : {kForward, kBackwardInput}) {
    Forced forced(row, product, cases);
    for (const Sides block : {Sides{32, 32}, Sides{64, 96}}) forced.add(block, 5, 2048, 7680).pattern.density = 0.1;
    ProductCase& packed = forced.add({16, 16}, 60, 2048, 4096);
    packed.pattern.density = 0.9;
    packed.pattern.mask = Mask::kRandom;
  }
  expect_correct(device, cases);
}

// After a long sum the results borrow room from the ring, and hold it into the next tile, which may be empty.
GPU_TEST("the SpMM kernel's results leave through its ring", "[kernels][long][ring]") {
  if (compute_capability(device) != 90) return;
  ProductCases cases;
  for (const char* hint : {"spmm:128x512", "spmm:256x256", "spmm:128x256"}) {
    const KernelRow row{.hint = hint};
    Forced forced(row, kForward, cases);
    for (size_t choice = 0; choice < 12; choice++) {
      const int32_t side = row.hint == "spmm:256x256" ? 32 << choice % 2 : 16 << choice % 3;
      ProductCase& test = forced.add({side, side}, choice < 8 ? 8 : 9, 4096, choice % 4 == 3 ? 1531 : 1536);
      test.pattern.cells.resize(size_t{4096} / side * (1536 / side));
      for (size_t cell = 0; cell < test.pattern.cells.size(); cell++) {
        test.pattern.cells[cell] =
            static_cast<uint8_t>(cell % (1536 / side) * side < 1024 && forced.random().chance(0.25));
      }
      // Column-major activations cannot be folded into one tall matrix, so each entry has tiles of its own.
      test.batch = {60};
      test.a = Layout::kColumns;
      if (choice < 3) continue;
      if (choice % 2 == 0) test.out = Layout::kColumns;
      randomize_options(test, forced.random());
    }
  }
  expect_correct(device, cases);
}

GPU_TEST("the SpMM kernel streams an output that is too large for L2", "[kernels][large]") {
  expect_correct(device, {{.dtype = BSGEMM_BF16, .pattern = {64, 3072, {64, 64}, 0.1}, .m = 6500}});
}

// For racecheck: the other samples have too few steps in a CTA to use its barriers and lists again.
GPU_TEST("the SpMM kernel goes round its ring many times", "[kernels][long][sample]") {
  if (compute_capability(device) != 90) return;
  const KernelRow row{.hint = "spmm:128x512", .blocks = {{16, 16}, {32, 32}, {64, 64}}};
  ProductCases cases;
  Forced forced(row, kForward, cases);
  for (const Sides block : row.blocks) {
    ProductCase& test = forced.add(block, 100, 4096, 512);
    test.pattern.mask = Mask::kRandom;
    test.pattern.density = 0.25;
  }
  expect_correct(device, cases);
}

GPU_TEST("each kernel runs many more tiles than there are processors", "[kernels][large]") {
  force_each_kernel(device, [](Forced& forced) {
    for (const bool with_options : {false, true}) {
      Random& random = forced.random();
      // Tiny blocks would spend the test's time in the reference.
      Sides block = random.pick(forced.blocks());
      if (block.rows * block.cols < 64) block = forced.blocks().back();
      ProductCase& test =
          forced.makes_weights() ? forced.add(block, 200, 4096, 4096) : forced.add(block, 4200, 256, 3072);
      test.pattern.density = 0.25;
      if (!with_options) continue;
      set_orders(test, random.index(8));
      test.epilogue.alpha = -0.5;
      test.epilogue.bias = test.product == kForward;
      test.epilogue.addend = Addend::kRow;
    }
  });
}

GPU_TEST("the SpMM kernel deals uneven tiles over many rounds", "[kernels][large]") {
  ProductCases cases;
  const KernelRow any_gpus{.hint = "mma:128x128", .oldest_gpu = 80, .newest_gpu = kAnyGpu};
  const KernelRow columns{.hint = "mma:128x64-c", .oldest_gpu = 80, .newest_gpu = kAnyGpu};
  for (const KernelRow& row :
       rows_for(device, {{"spmm:128x64"}, {"spmm:128x384"}, {"spmm:512x128"}, any_gpus, columns})) {
    ProductCase& test = Forced(row, kForward, cases).add({64, 64}, 12000, 512, 2048);
    test.pattern.mask = Mask::kCrossed;
    test.pattern.density = 0.1;
  }
  expect_correct(device, cases);
}

GPU_TEST("each kernel runs thousands of tiles that are batch entries", "[kernels][large]") {
  force_each_kernel(device, [](Forced& forced) {
    if (forced.makes_weights()) return;
    ProductCase& test = forced.add(forced.blocks().front(), 2, 32, 32);
    test.batch = test.weight_batch = {4500};
    test.pattern.density = 1;
  });
}

// Regions always pair up when there are several waves of them.
GPU_TEST("the SDDMM kernel runs pairs in every order", "[kernels][large]") {
  ProductCases cases;
  for (const KernelRow& row : rows_for(device, kernel_table())) {
    if (!row.hint.starts_with("sddmm")) continue;
    Forced forced(row, kBackwardWeights, cases);
    for (size_t choice = 0; choice < 8; choice++) {
      const Sides block = row.blocks[choice % row.blocks.size()];
      ProductCase& test = forced.add(block, choice % 2 == 0 ? 150 : 33, 3000, 3500, choice > 5);
      test.pattern.mask = Mask::kRandom;
      test.pattern.density = 0.5;
      set_orders(test, choice);
      if (choice > 3) randomize_options(test, forced.random());
    }
  }
  expect_correct(device, cases);
}

GPU_TEST("the SDDMM kernel's pairs go round their ring", "[kernels][sample]") {
  if (compute_capability(device) != 90) return;
  const KernelRow row{.hint = "sddmm:64"};
  ProductCases cases;
  ProductCase& test = Forced(row, kBackwardWeights, cases).add({64, 64}, 1000, 1536, 1536);
  test.pattern.mask = Mask::kRandom;
  test.pattern.density = 0.4;
  expect_correct(device, cases);
}

GPU_TEST("the SDDMM kernel adds up a split sum in a cluster", "[kernels][split]") {
  for (const KernelRow& row : rows_for(device, kernel_table())) {
    if (!row.hint.starts_with("sddmm")) continue;
    ProductCases cases;
    Forced forced(row, kBackwardWeights, cases);
    for (size_t choice = 0; choice < 6; choice++) {
      const Sides block = row.blocks[choice % row.blocks.size()];
      ProductCase& test = forced.add(block, 1500, 200 + 150 * static_cast<int64_t>(choice), 500, choice > 3);
      test.pattern.mask = Mask::kRandom;
      test.pattern.density = 0.6;
      set_orders(test, choice);
      if (choice == 1) test.batch = test.weight_batch = {2};
      if (choice > 2) randomize_options(test, forced.random());
    }
    expect_correct(device, cases);
    INFO(row.hint);
    CHECK(std::ranges::any_of(cases, [&](const ProductCase& test) {
      ProductTrial trial(device, test);
      trial.prepare();
      return trial.info().splits > 1 && trial.info().workspace_bytes == 0;
    }));
  }
}

GPU_TEST("the SDDMM kernels write blocks with sides that are multiples of 8 themselves", "[kernels][sample]") {
  ProductCases cases;
  for (const Sides block : {Sides{8, 8}, {8, 32}, {24, 40}}) {
    for (const auto& [m, density] : {std::pair{50, 0.6}, {50, 0.05}, {5000, 0.02}}) {
      cases.push_back({.product = kBackwardWeights,
                       .dtype = block.rows == block.cols ? BSGEMM_BF16 : BSGEMM_F16,
                       .pattern = {360, 480, block, density},
                       .m = m,
                       .needs_no_copy = true});
      if (density == 0.05) cases.back().batch = cases.back().weight_batch = {2};
    }
  }
  expect_correct(device, cases);
}

GPU_TEST("blocks with sides that are multiples of 8 reach covers of each size", "[kernels][sample]") {
  ProductCases cases;
  for (const Sides block : {Sides{8, 8}, {8, 32}, {24, 40}}) {
    for (const double density : {0.6, 0.15, 0.02}) {
      for (const int32_t product : {kForward, kBackwardInput}) {
        cases.push_back({.product = product, .dtype = BSGEMM_BF16, .pattern = {360, 480, block, density}, .m = 70});
      }
    }
  }
  expect_correct(device, cases);
}

// Wide results end in a burst of stores, behind which a CTA's last signal to its peer can lag.
GPU_TEST("neither CTA of a pair exits too soon", "[kernels][split]") {
  ProductCase test{.product = kBackwardWeights, .dtype = BSGEMM_BF16, .pattern = {1536, 1536, {64, 64}, 0.4}, .m = 512};
  test.wide_output = true;
  ProductTrial trial(device, test);
  expect_no_fault(trial, [&] {
    trial.prepare();
    trial.run();
    const int64_t deviations = count_deviations(trial, unguarded_bytes(trial.out()), 2000);
    return trial.faults() + deviation_fault(deviations);
  });
}

/// The first is plain, with a long sum, and the others vary the layouts and options.
void add_sample(Forced& forced, size_t i) {
  Random& random = forced.random();
  const Sides block = forced.blocks()[i % forced.blocks().size()];
  const bool is_plain = i == 0;
  // Tiny blocks take a CTA each, which would keep racecheck busy for minutes.
  const int64_t shrink = block.rows * block.cols < 64 ? 6 : 1;
  const int64_t m = is_plain && forced.makes_weights() ? 2100 / shrink : random.pick({70, 270});
  const int64_t inner = is_plain && !forced.makes_weights() ? 900 : 150;
  ProductCase& test = forced.add(block, m, inner / shrink, 150 / shrink, !is_plain);
  // The pool's memory is unwritten, so that a sanitizer can tell if a kernel reads it first.
  test.callers_workspace = false;
  if (is_plain) return;
  set_orders(test, (i % 2 == 0 ? 8 : 0) + (i == 1 ? 7 : random.index(8)));
  if (i % 4 == 3) misalign_some(test, random);
  if (i % 4 == 2) randomize_batch(test, 1, random);
  if (i > 1) randomize_options(test, random);
}

GPU_TEST("a small sample of each kernel", "[sample]") {
  force_each_kernel(device, [](Forced& forced) {
    for (size_t i = 0; i < std::max<size_t>(forced.blocks().size(), 4); i++) add_sample(forced, i);
  });
}

}  // namespace
}  // namespace api_test
