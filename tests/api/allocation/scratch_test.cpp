// The CPU's scratch memory stops growing with the rows, and with the middle matrix of a chain.
#include "allocation/failing_new.h"
#include "testing.h"

namespace api_test {
namespace {

/// A whole number of the largest tiles and panels.
constexpr int64_t kRows = 1152, kManyRows = 8 * kRows;

template <typename CaseTrial, typename Case>
int64_t bytes_allocated_by(Case test) {
  test.threads = 1;
  CaseTrial trial(BSGEMM_CPU, test);
  trial.prepare();
  const int64_t before = allocated_bytes();
  const bsgemm_status status = trial.launch(nullptr);
  const int64_t bytes = allocated_bytes() - before;
  REQUIRE(status == BSGEMM_OK);
  return bytes;
}

template <typename CaseTrial, typename Case>
void check_no_growth(const Case& test, const Case& larger) {
  const int64_t bytes = bytes_allocated_by<CaseTrial>(test);
  CHECK(bytes > 0);
  CHECK(bytes_allocated_by<CaseTrial>(larger) == bytes);
}

TEST_CASE("cpu: a product's scratch memory does not grow with M", "[cpu][allocation]") {
  const ProductCases cases{{.pattern = {64, 48, {16, 16}}, .m = kRows},
                           {.dtype = BSGEMM_BF16, .pattern = {64, 48, {16, 16}}, .m = kRows, .gate = true},
                           dense_case(kRows, 144, 144)};
  for (const ProductCase& test : for_each_product(cases)) {
    CAPTURE(test.product, test.dtype);
    ProductCase larger = test;
    larger.m = kManyRows;
    check_no_growth<ProductTrial>(test, larger);
  }
}

TEST_CASE("cpu: 8-bit weights are never widened whole", "[cpu][allocation]") {
  constexpr int64_t kSide = 2048;
  for (const int64_t m : {1, 24}) {
    for (ProductCase test :
         {ProductCase{.pattern = {kSide, kSide, {32, 32}, 0.25}, .m = m}, dense_case(m, kSide, kSide)}) {
      test.b_type = BSGEMM_I8;
      CHECK(bytes_allocated_by<ProductTrial>(test) < kSide * kSide / 4);
    }
  }
}

TEST_CASE("cpu: a chain's scratch memory grows with neither side of the middle matrix", "[cpu][allocation]") {
  ChainCases cases(3, {.m = kRows, .n = kRows, .k = 24, .l = 24});
  cases[1].mask = PatternSpec{.block = {64, 64}};
  cases[2].reassociated = true;
  for (const ChainCase& test : cases) {
    CAPTURE(test.mask.has_value(), test.reassociated);
    for (int64_t ChainCase::* side : {&ChainCase::m, &ChainCase::n}) {
      ChainCase larger = test;
      larger.*side = 2 * kRows;
      check_no_growth<ChainTrial>(test, larger);
    }
  }
}

}  // namespace
}  // namespace api_test
