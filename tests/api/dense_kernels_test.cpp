// Each kernel for dense products, forced through the hint.
#include <functional>

#include "kernel_table.h"
#include "testing.h"

namespace api_test {
namespace {

/// Makes cases for one kernel.
class Forced {
 public:
  Forced(const KernelRow& row, ProductCases& cases) : row_(&row), cases_(&cases), random_(cases.size()) {}

  Random& random() { return random_; }
  [[nodiscard]] bool takes_splits() const { return row_->inputs == Inputs::k16Bit || row_->inputs == Inputs::kTf32; }

  /// Adds a case whose output is rows x cols, and whose sums have `terms` terms. Forward is mostly through gemm.
  ProductCase& add(int64_t rows, int64_t terms, int64_t cols, int32_t product = kForward) {
    const ProductCase by_product[] = {dense_case(rows, terms, cols), dense_case(rows, cols, terms),
                                      dense_case(terms, rows, cols)};
    ProductCase& test = cases_->emplace_back(by_product[product - kForward]);
    test.product = product;
    test.through_gemm = random_.chance(0.8);
    test.dtype = row_->dtype(random_.index(4));
    test.precision = row_->precision();
    test.a = test.b = test.out = Layout::kRows;
    test.hint = row_->hint;
    test.needs_hinted_kernel = !test.hint.empty();
    test.callers_workspace = random_.chance(0.5);
    return test;
  }

  /// Adds a case of any product, with sides on or near the tiles' edges and the orders that `choice` gives.
  ProductCase& add_any(size_t choice) {
    const auto side = [&] { return random_.pick({2, 7, 24, 63, 64, 65, 128, 136, 200, 257, 300}); };
    const int64_t rows = side();
    const int64_t terms = side();
    const int64_t cols = side();
    ProductCase& test = add(rows, terms, cols, random_.pick({kForward, kForward, kBackwardInput, kBackwardWeights}));
    set_orders(test, choice);
    if (random_.chance(0.25)) test.data = Data::kReals;
    return test;
  }

  /// A kernel may pass such operands on, but not off the tensor cores.
  void misalign(ProductCase& test) {
    misalign_some(test, random_);
    test.needs_hinted_kernel = false;
    test.needs_tensor_cores = row_->inputs == Inputs::k16Bit || row_->inputs == Inputs::kTf32;
  }

 private:
  const KernelRow* row_;
  ProductCases* cases_;
  Random random_;
};

void force_each_kernel(int32_t device, const std::function<void(Forced&)>& add_cases) {
  ProductCases cases;
  for (const KernelRow& row : rows_for(device, dense_kernel_table())) {
    Forced forced(row, cases);
    add_cases(forced);
  }
  expect_correct(device, cases);
}

GPU_TEST("each dense kernel runs whole tiles in every order", "[dense][kernels][plain]") {
  force_each_kernel(device, [](Forced& forced) {
    for (size_t choice = 0; choice < 8; choice++) set_orders(forced.add(256, 192, 256), choice);
    forced.add(256, 768, 256, kBackwardInput);
    forced.add(256, 768, 256, kBackwardWeights);
  });
}

BACKEND_TEST("each dense kernel takes odd sizes and batches in every order", "[dense][kernels][aligned][shapes]") {
  force_each_kernel(device, [](Forced& forced) {
    for (size_t choice = 0; choice < 40; choice++) {
      ProductCase& test = forced.add_any(choice);
      if (choice >= 24) randomize_batch(test, 2, forced.random());
    }
  });
}

GPU_TEST("each dense kernel runs the whole epilogue in every order", "[dense][kernels][options]") {
  force_each_kernel(device, [](Forced& forced) {
    for (size_t choice = 0; choice < 48; choice++) {
      ProductCase& test = forced.add_any(choice);
      if (choice >= 40) randomize_batch(test, 2, forced.random());
      randomize_options(test, forced.random());
    }
  });
}

GPU_TEST("each dense kernel takes unaligned operands in every order", "[dense][kernels][unaligned]") {
  force_each_kernel(device, [](Forced& forced) {
    for (size_t choice = 0; choice < 24; choice++) {
      ProductCase& test = forced.add_any(choice);
      forced.misalign(test);
      if (choice >= 16) randomize_batch(test, 2, forced.random());
      if (choice % 3 == 0) randomize_options(test, forced.random());
    }
  });
}

BACKEND_TEST("each dense kernel runs long sums and every split", "[dense][kernels][long]") {
  force_each_kernel(device, [](Forced& forced) {
    for (const int32_t product : kProducts) forced.add(70, 5003, 136, product).wide_output = true;
    if (!forced.takes_splits()) return;
    for (const int splits : {1, 2, 3, 4, 5, 7, 8, 16}) {
      const std::string suffix = text('/', splits);
      forced.add(5, 48, 7).hint += suffix;
      forced.add(256, 256, 256).hint += suffix;
      ProductCase& test = forced.add(130, 2100, 72, kProducts[forced.random().index(3)]);
      test.hint += suffix;
      test.needs_split = splits > 1;
      set_orders(test, forced.random().index(8));
      randomize_options(test, forced.random());
      if (splits % 4 == 3) test.batch = test.weight_batch = {2};
    }
  });
}

GPU_TEST("each dense kernel runs many more tiles than there are processors", "[dense][kernels][large]") {
  force_each_kernel(device, [](Forced& forced) {
    forced.add(768, 768, 768).data = Data::kOnes;
    ProductCase& test = forced.add(2700, 136, 3400);
    set_orders(test, forced.random().index(4));
    test.epilogue = {.addend = Addend::kRow, .bias = true};
  });
}

GPU_TEST("a small sample of each dense kernel", "[dense][sample]") {
  force_each_kernel(device, [](Forced& forced) {
    for (const size_t choice : {0, 3, 5}) {
      ProductCase& test = forced.add(140, choice == 0 ? 600 : 100, 150);
      set_orders(test, choice);
      // The pool's memory is unwritten, so that a sanitizer can tell if a kernel reads it first.
      test.callers_workspace = false;
      if (choice == 0 && forced.takes_splits()) test.hint += "/3";
      if (choice == 3) randomize_options(test, forced.random());
      if (choice == 5) forced.misalign(test);
    }
  });
}

}  // namespace
}  // namespace api_test
