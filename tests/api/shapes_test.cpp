// Every type, block, edge, empty dimension, batch and layout.
#include <utility>

#include "testing.h"

namespace api_test {
namespace {

/// Gives the cases the types in turn, where all of them for each would take too long.
ProductCases in_rotating_types(ProductCases cases, size_t types = 4) {
  for (size_t i = 0; i < cases.size(); i++) cases[i].dtype = kAllTypes[(i + (i / types)) % types];
  return cases;
}

BACKEND_TEST("every type runs with either output type", "[shapes][types]") {
  ProductCases cases;
  for (const int32_t side : {5, 8, 16, 64}) {
    for (const bool wide : {false, true}) {
      cases.push_back({.pattern = {320, 192, {side, side}}, .m = 90, .wide_output = wide, .data = Data::kReals});
    }
  }
  expect_correct(device, for_each_product(for_each_type(cases)));
}

BACKEND_TEST("blocks have any sides up to the limit", "[shapes][blocks]") {
  Random random(1);
  ProductCases cases;
  for (const Sides block : {Sides{1, 1},
                            {1, 7},
                            {7, 1},
                            {2, 3},
                            {4, 4},
                            {15, 17},
                            {24, 40},
                            {33, 31},
                            {100, 100},
                            {1, 1024},
                            {1024, 1},
                            {8, 1000},
                            {129, 257},
                            {1023, 513},
                            {1024, 1024}}) {
    for (const bool ragged : {false, true}) {
      cases.push_back({.pattern = random_pattern(block, 90, 70, ragged, random), .m = 11});
    }
  }
  expect_correct(device, in_rotating_types(for_each_product(for_each_storage(cases))));
}

BACKEND_TEST("block 8 and multiples of 16 run on tensor cores", "[shapes][blocks]") {
  Random random(2);
  ProductCases cases;
  for (const Sides block : {Sides{8, 8},
                            {16, 32},
                            {32, 16},
                            {16, 128},
                            {128, 16},
                            {48, 48},
                            {80, 112},
                            {96, 64},
                            {144, 16},
                            {256, 256},
                            {16, 1024},
                            {1024, 16},
                            {512, 272},
                            {1024, 1024}}) {
    for (const bool ragged : {false, true}) {
      const PatternSpec pattern = random_pattern(block, 200, 300, ragged, random);
      cases.push_back({.pattern = pattern,
                       .m = device == BSGEMM_CPU ? 7 : 150,
                       .storage = kStorages[random.index(2)],
                       .needs_tensor_cores = true});
    }
  }
  expect_correct(device, in_rotating_types(for_each_product(cases), 2));
}

BACKEND_TEST("block 8 takes every mask and layout and option", "[shapes][blocks]") {
  Random random(3);
  ProductCases cases = for_each_product(ProductCases(40));
  for (ProductCase& test : cases) {
    test.pattern = random_pattern({8, 8}, 136, 200, random.chance(0.5), random);
    test.m = random.between(1, 300);
    test.storage = kStorages[random.index(2)];
    for (Layout* layout : {&test.a, &test.b, &test.out}) *layout = any_output_layout(random);
    if (random.chance(0.3)) randomize_batch(test, 1, random);
    if (random.chance(0.6)) randomize_options(test, random);
    test.callers_workspace = random.chance(0.5);
  }
  expect_correct(device, in_rotating_types(cases, 2));
}

BACKEND_TEST("the last blocks may be partial", "[shapes][edges]") {
  ProductCases cases;
  for (const int32_t side : {16, 64}) {
    for (const auto& [rows, cols] : {std::pair{1, 1}, {side - 1, side + 1}, {129, 3}, {136, 200}, {255, 257}}) {
      cases.push_back({.pattern = {rows, cols, {side, side}, 0.8}, .m = 37, .needs_tensor_cores = true});
    }
  }
  cases.push_back({.pattern = {96, 50257, {32, 32}, 0.2, Mask::kCrossed}, .m = 19, .needs_tensor_cores = true});
  expect_correct(device, in_rotating_types(for_each_product(for_each_storage(cases)), 2));
}

BACKEND_TEST("any dimension may be empty", "[shapes][empty]") {
  const PatternSpec usual{48, 32};
  const ProductCases shapes{
      {.pattern = usual, .m = 0},
      {.pattern = {0, 32}},
      {.pattern = {48, 0}},
      {.pattern = {0, 0}},
      {.pattern = {0, 0}, .m = 0},
      {.pattern = {48, 32, {}, 0}},
      {.pattern = usual, .batch = {0}},
      {.pattern = usual, .batch = {0}, .weight_batch = {0}},
      {.pattern = usual, .batch = {2, 0}, .weight_batch = {2, 1}},
      {.pattern = usual, .m = 0, .batch = {3}, .weight_batch = {3}},
  };
  ProductCases cases = shapes;
  for (ProductCase test : shapes) {
    test.epilogue = {.beta = 2, .bias = true, .activation = BSGEMM_ACTIVATION_RELU, .preactivation = true};
    test.gate = test.callers_workspace = true;
    cases.push_back(test);
  }
  expect_correct(device, for_each_product(for_each_type(for_each_storage(cases))));
}

BACKEND_TEST("leading dimensions batch or broadcast or are summed", "[shapes][batches]") {
  ProductCases cases;
  for (const Layout layout : {Layout::kContiguous, Layout::kColumns, Layout::kScattered}) {
    const auto add = [&](const Shape& batch, const Shape& weight_batch, std::optional<Shape> a_batch = {}) {
      cases.push_back({.pattern = {64, 96, {32, 16}},
                       .m = 9,
                       .batch = batch,
                       .weight_batch = weight_batch,
                       .a_batch = std::move(a_batch)});
      cases.back().a = cases.back().b = cases.back().out = layout;
    };
    add({3}, {});
    add({3}, {1});
    add({3}, {3});
    add({1}, {1});
    add({2, 3}, {3});
    add({2, 3}, {2, 1});
    add({2, 3}, {2, 3});
    add({2, 3, 2}, {2, 1, 2});
    add({2, 1, 2, 2, 1, 2}, {});
    add({2, 2, 1, 2, 2, 2}, {2, 1, 1, 2, 1});
    add({3}, {3}, Shape{});
    add({2, 3}, {3}, Shape{2, 1});
    add({}, {});
    cases.back().m.reset();
  }
  ProductCases all = in_rotating_types(for_each_product(for_each_storage(cases)));
  for (const ProductCase& test : for_each_product(for_each_storage(cases))) {
    all.push_back(test);
    all.back().dtype = BSGEMM_BF16;
    all.back().epilogue.beta = -0.5;
  }
  expect_correct(device, all);
}

BACKEND_TEST("a batch may outnumber the limit of a GPU's grid", "[shapes][batches]") {
  ProductCases cases;
  for (const Shape& weight_batch : {Shape{}, Shape{66000}}) {
    const ProductCase test{
        .pattern = {3, 2, {2, 2}, 1}, .m = 2, .batch = {66000}, .weight_batch = weight_batch, .a = Layout::kColumns};
    cases.push_back(test);
    cases.push_back(test);
    cases.back().dtype = BSGEMM_F16;
    cases.back().pattern.block = {16, 16};
    cases.back().storage = BSGEMM_STORAGE_DENSE;
  }
  expect_correct(device, for_each_product(cases));
}

BACKEND_TEST("each operand has any strides and alignment", "[shapes][layouts]") {
  const ProductCase usual{.pattern = {96, 160, {32, 32}}, .m = 40};
  ProductCases cases;
  for (Layout ProductCase::* operand : {&ProductCase::a, &ProductCase::b, &ProductCase::out}) {
    for (const Layout layout : kOutputLayouts) {
      ProductCase& test = cases.emplace_back(usual);
      test.*operand = layout;
      test.needs_tensor_cores = layout != Layout::kScattered && layout != Layout::kReversed;
    }
    for (int repeat = 0; repeat < 3 && operand != &ProductCase::out; repeat++) {
      cases.emplace_back(usual).*operand = Layout::kRepeated;
    }
  }
  cases = for_each_product(for_each_type(for_each_storage(cases)));
  for (ProductCase& test : cases) test.needs_tensor_cores &= is_16_bit(test.dtype);
  expect_correct(device, cases);
}

}  // namespace
}  // namespace api_test
