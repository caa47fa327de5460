// Conversion to 8 bits, which gives the same bits on every back end.
#include <cmath>
#include <utility>
#include <vector>

#include "harness/quantization_trial.h"
#include "testing.h"

namespace api_test {
namespace {

void check_random_cases(int32_t device, bool of_weights, size_t count) {
  expect_correct(device, count, [&](size_t seed) {
    return make_quantization_trial(device, random_quantization_case(of_weights, seed + 1));
  });
}

/// With a scale of 1.
Values rounded(int32_t device, int32_t dtype, const Values& numbers) {
  Tensor x(device, BSGEMM_F32, {std::ssize(numbers)}), values(device, dtype, x.shape()), one(device, BSGEMM_F32, {});
  bsgemm_options options = default_options();
  options.x_scale = one.fill(1).view();
  require_ok(bsgemm_quantize(x.assign(numbers).view(), values.view(), nullptr, &options));
  return values.fetch().values();
}

BACKEND_TEST("rows are quantised", "[quantization]") { check_random_cases(device, false, 100); }

BACKEND_TEST("weights are quantised", "[quantization]") { check_random_cases(device, true, 150); }

BACKEND_TEST("aligned 16-bit rows are quantised", "[quantization]") {
  std::vector<QuantizationCase> cases;
  for (const auto& [rows, cols] : {std::pair{3, 8}, {140, 1032}, {3, 9000}, {2, 32768}, {2, 32776}}) {
    for (size_t choice = 0; choice < 6; choice++) {
      cases.push_back({.pattern = {rows, cols},
                       .from_type = choice < 3 ? BSGEMM_F16 : BSGEMM_BF16,
                       .to_type = k8BitTypes[choice % 3],
                       .from = Layout::kRows,
                       .has_specials = cols != 9000,
                       .seed = cases.size()});
    }
  }
  expect_correct(device, cases.size(), [&](size_t index) { return make_quantization_trial(device, cases[index]); });
}

BACKEND_TEST("quantisation takes extreme shapes", "[quantization]") {
  std::vector<QuantizationCase> cases;
  const auto add = [&](const PatternSpec& pattern, const Shape& batch) {
    for (const Scaling scaling : {Scaling::kPerLine, Scaling::kPerTensor}) {
      for (const bool of_weights : {false, true}) {
        cases.push_back({.of_weights = of_weights,
                         .pattern = pattern,
                         .batch = batch,
                         .to_type = k8BitTypes[cases.size() % 3],
                         .values = of_weights ? Layout::kColumns : Layout::kRows,
                         .scaling = scaling,
                         .seed = cases.size()});
      }
    }
  };
  add({20, 1030, {16, 1024}, 1}, {});
  add({70001, 3, {2, 3}}, {});
  add({1, 50257, {1, 64}}, {});
  add({256, 512, {64, 64}}, {});
  add({1, 3, {1, 2}}, {70000});
  add({20, 24, {8, 8}, 0}, {2});
  add({0, 24, {8, 8}}, {2});
  add({20, 0, {8, 8}}, {2});
  add({20, 24, {8, 8}}, {3, 0});
  expect_correct(device, cases.size(), [&](size_t index) { return make_quantization_trial(device, cases[index]); });
}

BACKEND_TEST("quantisation rounds ties to even, and saturates", "[quantization]") {
  CHECK(rounded(device, BSGEMM_I8, {0.5, 1.5, -2.5, 126.6, 128, -128, -kInfinity, kNan}) ==
        Values{0, 2, -2, 127, 127, -127, -127, 0});
  CHECK(rounded(device, BSGEMM_F8_E4M3, {17, 19, 0x1p-10, 0x3p-10, 0xFp-10, 464, 1e9, -kInfinity}) ==
        Values{16, 20, 0, 0x1p-8, 0x1p-6, 448, 448, -448});
  CHECK(rounded(device, BSGEMM_F8_E5M2, {9, 11, 0x1p-17, 0x3p-17, 61440, kInfinity}) ==
        Values{8, 12, 0, 0x1p-15, 57344, 57344});
  for (const int32_t dtype : {BSGEMM_F8_E4M3, BSGEMM_F8_E5M2}) {
    CHECK(std::isnan(rounded(device, dtype, {kNan}).front()));
    Values numbers, expected;  // Each midpoint, and the floats on either side of it.
    const auto value_of = [&](int code) { return load(dtype, Bytes{static_cast<std::byte>(code)}.data()); };
    for (int code = 0; value_of(code) < largest_value(dtype); code++) {
      const auto middle = static_cast<float>((value_of(code) + value_of(code + 1)) / 2);
      numbers.insert(numbers.end(), {std::nextafter(middle, 0.0F), -middle, std::nextafter(middle, 2 * middle)});
      expected.insert(expected.end(), {value_of(code), -value_of(code + (code % 2)), value_of(code + 1)});
    }
    CHECK(rounded(device, dtype, numbers) == expected);
  }
}

BACKEND_TEST("a tiny row keeps a normal scale", "[quantization]") {
  Tensor x(device, BSGEMM_F32, {2}), values(device, BSGEMM_F8_E5M2, {2}), scale(device, BSGEMM_F32, {});
  require_ok(bsgemm_quantize(x.assign({0x1p-120, 0}).view(), values.view(), scale.view(), nullptr));
  CHECK(scale.fetch().values() == Values{0x1p-126});
  CHECK(values.fetch().values() == Values{64, 0});
}

BACKEND_TEST("quantisation refuses bad arguments, and writes nothing", "[quantization]") {
  const Pattern pattern({32, 48, {16, 16}, 1}, 1);
  const Plan plan = pattern.make_plan(pattern.desc(device, BSGEMM_F32, BSGEMM_STORAGE_DENSE));
  Tensor x(device, BSGEMM_F32, {32, 48}), values(device, BSGEMM_I8, {32, 48}), narrower(device, BSGEMM_I8, {32, 47});
  Tensor rows(device, BSGEMM_F32, {32}), cols(device, BSGEMM_F32, {48}), halves(device, BSGEMM_F16, {32});
  Tensor wide(device, BSGEMM_F32, {32, 48});
  x.fill(1);
  expect_refusal(bsgemm_quantize(values.view(), values.view(), rows.view(), nullptr), "x");
  expect_refusal(bsgemm_quantize(x.view(), wide.view(), rows.view(), nullptr), "values");
  expect_refusal(bsgemm_quantize(x.view(), narrower.view(), rows.view(), nullptr), "values");
  expect_refusal(bsgemm_quantize(x.view(), values.view(), nullptr, nullptr), "scales");
  expect_refusal(bsgemm_quantize(x.view(), values.view(), cols.view(), nullptr), "scales");
  expect_refusal(bsgemm_quantize(x.view(), values.view(), halves.view(), nullptr), "scales");
  expect_refusal(bsgemm_quantize_weights(nullptr, x.view(), values.view(), cols.view(), nullptr), "plan");
  expect_refusal(bsgemm_quantize_weights(plan.get(), x.view(), values.view(), rows.view(), nullptr), "scales");
  bsgemm_tensor inside_x = *rows.view();
  inside_x.data = x.view()->data;
  expect_refusal(bsgemm_quantize(x.view(), values.view(), &inside_x, nullptr), "overlaps");
  bsgemm_options options = default_options();
  options.x_scale = cols.view();
  expect_refusal(bsgemm_quantize(x.view(), values.view(), rows.view(), &options), "x_scale");
  expect_refusal(bsgemm_quantize(x.view(), values.view(), nullptr, &options), "x_scale");
  expect_refusal(bsgemm_quantize_weights(plan.get(), x.view(), values.view(), nullptr, &options), "x_scale");
  for (Tensor* tensor : {&x, &values, &narrower, &rows, &cols, &wide}) CHECK(tensor->fetch().is_unchanged());
}

GPU_TEST("a graph of a quantisation follows new inputs", "[quantization]") {
  for (const Shape& lines : {Shape{2}, Shape{}}) {
    Tensor x(device, BSGEMM_BF16, {2, 1}), values(device, BSGEMM_I8, {2, 1}), scales(device, BSGEMM_F32, lines);
    for (Tensor* tensor : {&x, &values, &scales}) tensor->reset();
    const Stream stream(device);
    bsgemm_options options = default_options();
    options.stream = stream.get();
    const Graph graph(stream, [&] { require_ok(bsgemm_quantize(x.view(), values.view(), scales.view(), &options)); });
    for (const double scale : {4.0, 0.5}) {
      x.assign({127 * scale, -127 * scale}).reset();
      graph.replay();
      CHECK(values.fetch().values() == Values{127, -127});
      CHECK(scales.fetch().values() == filled(scales.count(), scale));
    }
  }
}

}  // namespace
}  // namespace api_test
