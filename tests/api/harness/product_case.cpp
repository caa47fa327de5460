#include "harness/product_case.h"

#include <algorithm>
#include <iterator>
#include <span>

namespace api_test {
namespace {

ProductCases for_each_value(const ProductCases& cases, int32_t ProductCase::* field, std::span<const int32_t> values) {
  ProductCases all;
  for (ProductCase test : cases) {
    for (const int32_t value : values) {
      test.*field = value;
      all.push_back(test);
    }
  }
  return all;
}

void drop_forward_options(EpilogueSpec& spec) {
  spec.bias = spec.preactivation = false;
  spec.activation = BSGEMM_ACTIVATION_NONE;
  spec.slope.reset();
}

}  // namespace

Sides random_block(Random& random) {
  const bool any_sides = random.chance(0.4);
  const auto side = [&] {
    return any_sides ? static_cast<int32_t>(random.between(1, 20)) : random.pick({8, 16, 16, 32, 32, 48, 64, 128});
  };
  const int32_t rows = side();
  return {.rows = rows, .cols = random.chance(0.5) ? rows : side()};
}

ProductCase dense_case(int64_t m, int64_t k, int64_t n) {
  return {.pattern = dense_matrix(k, n), .m = m, .storage = BSGEMM_STORAGE_DENSE};
}

ProductCase gemm_case(int64_t m, int64_t k, int64_t n) {
  ProductCase test = dense_case(m, k, n);
  test.through_gemm = true;
  return test;
}

ProductCases for_each_product(const ProductCases& cases) {
  ProductCases all;
  for (ProductCase test : cases) {
    for (const int32_t product : kProducts) {
      test.product = product;
      if (product != kForward) drop_forward_options(test.epilogue);
      all.push_back(test);
    }
  }
  return all;
}

ProductCases for_each_type(const ProductCases& cases) { return for_each_value(cases, &ProductCase::dtype, kAllTypes); }

ProductCases for_each_storage(const ProductCases& cases) {
  return for_each_value(cases, &ProductCase::storage, kStorages);
}

PatternSpec random_pattern(Sides block, int64_t rows, int64_t cols, bool ragged, Random& random) {
  const auto extent = [&](int64_t wanted, int64_t side) {
    const int64_t whole = std::max<int64_t>(2, ceil_div(wanted, side)) * side;
    return ragged ? whole - random.between(0, side - 1) : whole;
  };
  return {.rows = extent(rows, block.rows),
          .cols = extent(cols, block.cols),
          .block = block,
          .density = random.pick({0.1, 0.25, 0.5, 0.5, 0.9}),
          .mask = random.pick({Mask::kRandom, Mask::kRandom, Mask::kSkewed, Mask::kCrossed, Mask::kBanded}),
          .shuffled = random.chance(0.3)};
}

void set_orders(ProductCase& test, size_t choice) {
  const auto order = [&](size_t bit) { return (choice >> bit) % 2 == 0 ? Layout::kRows : Layout::kColumns; };
  test.a = order(0);
  test.b = order(1);
  test.out = order(2);
  if (!test.pattern.is_dense) test.storage = kStorages[(choice >> 3U) % 2];
}

void misalign_some(ProductCase& test, Random& random) {
  const size_t chosen = 1 + random.index(7);
  size_t bit = 0;
  for (Layout* layout : {&test.a, &test.b, &test.out}) {
    if ((chosen >> bit++) % 2 == 0) continue;
    *layout = *layout == Layout::kRows ? Layout::kUnalignedRows : Layout::kUnalignedColumns;
  }
}

void randomize_options(ProductCase& test, Random& random) {
  test.epilogue = test.product == kForward ? random_epilogue(random) : random_scaling(random);
  test.gate = random.chance(0.3) && !test.pattern.is_dense;
  test.wide_output = random.chance(0.3);
}

void randomize_batch(ProductCase& test, int64_t most_dims, Random& random) {
  const int64_t dims = random.between(1, most_dims);
  const int64_t weight_dims = random.between(0, dims);
  test.batch.clear();
  test.weight_batch.clear();
  for (int64_t d = 0; d < dims; d++) {
    const auto extent = random.pick<int64_t>({1, 2, 2, 3});
    test.batch.push_back(extent);
    if (d >= dims - weight_dims) test.weight_batch.push_back(random.chance(0.7) ? extent : 1);
  }
}

ProductCase random_case(uint64_t seed) {
  Random random(seed);
  ProductCase test;
  test.seed = seed;
  test.product = kProducts[random.index(std::size(kProducts))];
  test.dtype = kAllTypes[random.index(random.chance(0.4) ? 2 : 4)];
  const Sides block = random_block(random);
  const int64_t rows = random.between(1, 150);
  const int64_t cols = random.between(1, 150);
  test.pattern = random_pattern(block, rows, cols, random.chance(0.6), random);
  if (random.chance(0.1)) test.pattern.rows = random.between(0, block.rows);
  if (random.chance(0.1)) test.pattern.cols = random.between(0, block.cols);
  if (random.chance(0.1)) test.pattern.density = random.pick({0.0, 1.0});
  test.m = random.between(0, random.pick({3, 20, 70, 300}));
  if (test.m < 70 && random.chance(0.5)) randomize_batch(test, 3, random);
  if (test.batch.empty() && random.chance(0.05)) test.m.reset();
  test.storage = kStorages[random.index(2)];
  test.precision = test.dtype == BSGEMM_F32 && random.chance(0.4) ? BSGEMM_PRECISION_TF32 : BSGEMM_PRECISION_EXACT;
  test.a = any_input_layout(random);
  test.b = any_input_layout(random);
  test.out = any_output_layout(random);
  test.data = random.pick({Data::kIntegers, Data::kReals});
  if (random.chance(0.7)) randomize_options(test, random);
  test.callers_workspace = random.chance(0.4);
  test.threads = random.pick({0, 1, 3});
  test.batch_hint = random.pick({0, 0, 1, 8192});
  return test;
}

ProductCase random_dense_case(uint64_t seed) {
  ProductCase test = random_case(seed);
  test.pattern = dense_matrix(test.pattern.rows, test.pattern.cols);
  test.storage = BSGEMM_STORAGE_DENSE;
  test.gate = false;
  test.through_gemm = seed % 4 != 0;
  return test;
}

ProductCase random_8_bit_case(uint64_t seed) {
  ProductCase test = seed % 3 == 0 ? random_dense_case(seed) : random_case(seed);
  Random random(~seed);
  if (test.product == kBackwardWeights) test.product = kForward;
  if (test.dtype == BSGEMM_F64) test.dtype = BSGEMM_BF16;
  if (random.chance(0.9)) test.b_type = k8BitTypes[random.index(3)];
  if (test.b_type == 0 || random.chance(0.4)) test.a_type = k8BitTypes[random.index(3)];
  // Only the output can then tell bsgemm_gemm() the type.
  if (test.through_gemm && test.a_type != 0 && test.b_type != 0) test.wide_output = false;
  return test;
}

}  // namespace api_test
