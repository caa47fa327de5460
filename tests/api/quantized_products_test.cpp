// Products of 8-bit operands, with the kernel that the library picks.
#include <vector>

#include "harness/expected.h"
#include "testing.h"

namespace api_test {
namespace {

BACKEND_TEST("8-bit products are right in random cases", "[quantized]") {
  ProductCases cases;
  for (uint64_t seed = 1; seed <= 300; seed++) cases.push_back(random_8_bit_case(seed));
  expect_correct(device, cases);
}

BACKEND_TEST("8-bit products take every combination of types", "[quantized]") {
  ProductCases cases;
  for (const int32_t dtype : {BSGEMM_F16, BSGEMM_BF16, BSGEMM_F32}) {
    for (const int32_t a_type : {0, k8BitTypes[0], k8BitTypes[1], k8BitTypes[2]}) {
      for (const int32_t b_type : {0, k8BitTypes[0], k8BitTypes[1], k8BitTypes[2]}) {
        for (const int64_t m : {3, 70}) {
          ProductCase sparse{.pattern = {128, 96, {32, 32}, 0.6}, .m = m};
          for (ProductCase test : {sparse, sparse, gemm_case(m, 80, 48)}) {
            test.product = cases.size() % 3 == 1 ? kBackwardInput : kForward;
            test.dtype = dtype;
            test.b = Layout::kColumns;
            test.data = Data::kReals;
            test.a_type = a_type;
            test.b_type = b_type;
            cases.push_back(test);
          }
        }
      }
    }
  }
  expect_correct(device, cases);
}

BACKEND_TEST("8-bit weights decode with every block, in either order", "[quantized]") {
  ProductCases cases;
  Random random(1);
  for (const int32_t side : {16, 32, 64, 128, 0}) {
    for (const int64_t m : {1, 2, 3, 4, 8, 16}) {
      for (const Layout layout : {Layout::kRows, Layout::kColumns}) {
        for (const int32_t product : {kForward, kBackwardInput}) {
          ProductCase test = dense_case(m, 2100, 72);
          if (side != 0) test = {.pattern = random_pattern({side, side}, 400, 200, m % 2 == 1, random), .m = m};
          test.product = product;
          test.dtype = random.pick({BSGEMM_F16, BSGEMM_BF16, BSGEMM_F32});
          test.b = layout;
          test.data = random.pick({Data::kIntegers, Data::kReals});
          test.b_type = k8BitTypes[random.index(3)];
          if (random.chance(0.5)) randomize_options(test, random);
          cases.push_back(test);
        }
      }
    }
  }
  expect_correct(device, cases);
}

/// Multiplies a row of all 256 codes, in the first of 16 rows of zeros, by ones.
void check_every_code(int32_t device, int32_t dtype, int32_t type, int64_t m, bool by_columns) {
  constexpr int64_t kRows = 16, kCodes = 256;
  const Pattern pattern({kRows, kCodes, {kRows, 64}, 1}, 1);
  const Plan plan = pattern.make_plan(pattern.desc(device, dtype, BSGEMM_STORAGE_DENSE));
  Bytes bytes(kRows * kCodes);
  Values row;
  for (size_t code = 0; code < kCodes; code++) {
    std::byte& element = bytes[by_columns ? code * kRows : code];
    element = static_cast<std::byte>(code);
    row.push_back(load(type, &element) / 2);
  }
  const Memory memory(device, bytes.size());
  memory.write(0, bytes);
  const bsgemm_tensor w{
      memory.data(), type, device, 2, 0, {kRows, kCodes}, {by_columns ? 1 : kCodes, by_columns ? kRows : 1}};
  Tensor x(device, dtype, {m, kRows}), y(device, BSGEMM_F32, {m, kCodes}), scale(device, BSGEMM_F32, {});
  bsgemm_options options = default_options();
  options.w_scale = scale.fill(0.5).view();
  require_ok(bsgemm_forward(plan.get(), x.fill(1).view(), &w, y.view(), &options));
  const std::string faults = output_faults("y", y.fetch(), {.values = broadcast(row, {kCodes}, y.shape())});
  expect_no_fault(faults.empty() ? faults : text(type_name(type), " in ", type_name(dtype), " m=", m, faults));
}

BACKEND_TEST("every 8-bit code is widened exactly", "[quantized]") {
  for (const int32_t dtype : {BSGEMM_F16, BSGEMM_BF16, BSGEMM_F32}) {
    for (const int32_t type : k8BitTypes) {
      for (const int64_t m : {1, 70}) {
        for (const bool by_columns : {false, true}) check_every_code(device, dtype, type, m, by_columns);
      }
    }
  }
}

BACKEND_TEST("8-bit products refuse bad scales and types, and write nothing", "[quantized]") {
  const Pattern pattern({32, 48, {16, 16}, 1}, 1);
  const Plan plan = pattern.make_plan(pattern.desc(device, BSGEMM_BF16, BSGEMM_STORAGE_DENSE));
  const Plan wide_plan = pattern.make_plan(pattern.desc(device, BSGEMM_F64, BSGEMM_STORAGE_DENSE));
  Tensor x(device, BSGEMM_BF16, {5, 32}), w(device, BSGEMM_BF16, {32, 48}), y(device, BSGEMM_BF16, {5, 48});
  Tensor x8(device, BSGEMM_F8_E4M3, {5, 32}), w8(device, BSGEMM_I8, {32, 48}), y8(device, BSGEMM_I8, {5, 48});
  Tensor x64(device, BSGEMM_F64, {5, 32}), y64(device, BSGEMM_F64, {5, 48});
  Tensor rows(device, BSGEMM_F32, {5}), cols(device, BSGEMM_F32, {48}), halves(device, BSGEMM_BF16, {48});
  Tensor batched(device, BSGEMM_F32, {2, 48});
  const auto run = [&](int32_t function, const Plan& chosen, std::vector<Tensor*> tensors, Tensor* x_scale,
                       Tensor* w_scale) {
    Call call{function, chosen.get(), tensors[0]->view(), tensors[1]->view(), tensors[2]->view()};
    call.options.x_scale = x_scale != nullptr ? x_scale->view() : nullptr;
    call.options.w_scale = w_scale != nullptr ? w_scale->view() : nullptr;
    return call.run();
  };
  for (const int32_t function : {kForward, kGemm}) {
    expect_refusal(run(function, plan, {&x, &w8, &y}, nullptr, nullptr), "w_scale");
    expect_refusal(run(function, plan, {&x8, &w8, &y}, nullptr, &cols), "x_scale");
    expect_refusal(run(function, plan, {&x, &w, &y}, nullptr, &cols), "w_scale");
    expect_refusal(run(function, plan, {&x, &w8, &y}, &rows, &cols), "x_scale");
    expect_refusal(run(function, plan, {&x8, &w8, &y}, &cols, &cols), "x_scale");
    for (Tensor* bad : {&rows, &halves, &batched})
      expect_refusal(run(function, plan, {&x, &w8, &y}, nullptr, bad), "w_scale");
    expect_refusal(run(function, plan, {&x8, &w8, &y8}, &rows, &cols), function == kGemm ? "c" : "y");
    expect_refusal(run(function, wide_plan, {&x64, &w8, &y64}, nullptr, &cols), function == kGemm ? "b" : "w");
  }
  expect_refusal(run(kBackwardWeights, plan, {&x8, &y, &w}, nullptr, nullptr), "x");
  expect_refusal(run(kBackwardWeights, plan, {&x, &y, &w}, nullptr, &cols), "w_scale");
  bsgemm_plan* made = nullptr;
  const bsgemm_plan_desc desc = pattern.desc(device, BSGEMM_I8);
  expect_refusal(bsgemm_plan_create(&made, &desc, pattern.mask().data()), "dtype");
  for (Tensor* tensor : {&y, &y8, &y64, &w}) CHECK(tensor->fetch().is_unchanged());
}

}  // namespace
}  // namespace api_test
