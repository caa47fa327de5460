// Forces each GPU kernel of the grouped products through the edges of its tiles, and through each way of ending one.
#include "experts_testing.h"
#include "kernel_table.h"

namespace api_test {
namespace {

constexpr EpilogueSpec kSilu{.activation = BSGEMM_ACTIVATION_SILU};
constexpr EpilogueSpec kSiluSaved{.activation = BSGEMM_ACTIVATION_SILU, .preactivation = true};

/// The cases for each kernel, in its types by turns.
template <typename Case, typename Adapt>
void check_each_kernel(int32_t device, const std::vector<Case>& cases, Adapt adapt) {
  std::vector<Case> forced;
  for (const KernelRow& kernel : rows_for(device, grouped_kernel_table())) {
    size_t turn = forced.size();
    for (Case test : cases) {
      test.common.hint = kernel.hint;
      test.common.needs_hinted_kernel = true;
      test.common.dtype = kernel.dtype(turn++);
      test.common.precision = kernel.precision();
      if (adapt(kernel, test)) forced.push_back(test);
    }
  }
  expect_routed_correct(device, forced);
}

void check_each_kernel(int32_t device, const GroupedCases& cases) {
  check_each_kernel(device, cases, [](const KernelRow& kernel, const GroupedCase& test) {
    const Layout along_sum = test.product == kForward ? Layout::kColumns : Layout::kContiguous;
    return !kernel.only_in_place || (test.product != kBackwardWeights && test.common.w == along_sum);
  });
}

void check_each_kernel(int32_t device, const ExpertsCases& cases) {
  check_each_kernel(device, cases, [](const KernelRow& kernel, const ExpertsCase& test) {
    return !kernel.only_in_place || test.gradients == 0;
  });
}

GroupedCases with_weights_in_both_orders(const GroupedCases& cases) {
  GroupedCases all = cases;
  for (const GroupedCase& test : cases) all.emplace_back(test).common.w = Layout::kColumns;
  return all;
}

GPU_TEST("each grouped kernel at the edges of groups and tiles", "[experts][kernels]") {
  const GroupedCases cases{{.sizes = {1, 0, 64, 65, 129, 17, 260, 48}, .rest = 3, .k = 72, .n = 24, .nan_group = true},
                           {.sizes = {290, 33}, .k = 24, .n = 584, .source_rows = 100},
                           {.sizes = {3, 0, 70}, .k = 328, .n = 264, .source_rows = 50, .nan_group = true},
                           {.sizes = {130, 20},
                            .k = 136,
                            .n = 72,
                            .source_rows = 40,
                            .hostile = true,
                            .common = {.index_type = BSGEMM_I64}}};
  check_each_kernel(device, for_each_grouped_product(with_weights_in_both_orders(cases)));
}

GPU_TEST("each grouped kernel with several tiles for every CTA", "[experts][kernels]") {
  std::vector<int64_t> sizes(1200);
  for (size_t group = 0; group < sizes.size(); group++)
    sizes[group] = group % 300 == 7 ? 150 : static_cast<int64_t>(group % 4);
  check_each_kernel(device, for_each_grouped_product({{.sizes = sizes, .k = 8, .n = 16, .source_rows = 99}}));
}

GPU_TEST("each grouped kernel's epilogues", "[experts][kernels][epilogue]") {
  const EpilogueSpec all{.alpha = 0.5,
                         .beta = 2,
                         .addend = Addend::kSeparate,
                         .bias = true,
                         .activation = BSGEMM_ACTIVATION_GELU,
                         .preactivation = true};
  const EpilogueSpec biased{.bias = true, .activation = BSGEMM_ACTIVATION_GELU_TANH, .preactivation = true};
  GroupedCases cases;
  for (const EpilogueSpec& epilogue : {kSilu, kSiluSaved, biased, all}) {
    cases.push_back(
        {.sizes = {135, 5}, .rest = 2, .k = 24, .n = 400, .source_rows = 30, .gated = true, .epilogue = epilogue});
  }
  cases.push_back({.sizes = {70, 5}, .k = 24, .n = 272, .epilogue = all});
  cases.push_back({.sizes = {70, 5}, .k = 24, .n = 328, .epilogue = {.bias = true}});
  check_each_kernel(device, with_weights_in_both_orders(cases));
  GroupedCases sums;
  for (const Layout layout : {Layout::kContiguous, Layout::kColumns}) {
    sums.push_back({.product = kBackwardWeights,
                    .sizes = {20, 0},
                    .k = 136,
                    .n = 264,
                    .source_rows = 9,
                    .epilogue = {.beta = 1},
                    .common = {.wide_output = true, .w = layout, .out = layout}});
  }
  check_each_kernel(device, sums);
}

GPU_TEST("the layer of experts on each grouped kernel", "[experts][kernels][layer]") {
  const ExpertsCases cases{{.tokens = 150, .experts = 3, .width = 24, .inner = 328},
                           {.tokens = 9, .experts = 3, .width = 1096, .inner = 72, .router = Router::kHostile}};
  check_each_kernel(device, for_each_pass(cases));
}

GPU_TEST("each grouped kernel with 8-bit weights", "[experts][kernels][quantized]") {
  ExpertsCases cases;
  for (const int32_t w_type : k8BitTypes) {
    cases.push_back(
        {.tokens = 40, .experts = 2, .width = 272, .inner = 80, .saves = true, .common = {.w_type = w_type}});
  }
  check_each_kernel(device, cases, [](const KernelRow& /*kernel*/, const ExpertsCase& test) {
    return test.common.dtype != BSGEMM_F64;
  });
}

GPU_TEST("a small sample of each grouped kernel", "[experts][sample]") {
  check_each_kernel(device, for_each_pass({{.tokens = 70, .experts = 2, .width = 72, .inner = 72}}));
}

GPU_TEST("16-bit grouped products run on tensor cores whatever their strides", "[experts][kernels][layouts]") {
  GroupedCases cases;
  for (const Layout layout : kOutputLayouts) {
    const RoutedCase common{.a = layout, .w = layout, .out = layout, .needs_tensor_cores = true};
    cases.push_back({.sizes = {70, 3},
                     .k = 35,
                     .n = 22,
                     .source_rows = 20,
                     .gated = true,
                     .epilogue = kSiluSaved,
                     .common = common});
  }
  expect_routed_correct(device, for_each_grouped_product(cases));
}

}  // namespace
}  // namespace api_test
