#include "harness/experts_case.h"

#include <iterator>

namespace api_test {
namespace {

RoutedCase random_common(uint64_t seed, Random& random) {
  RoutedCase common{.dtype = random.pick({BSGEMM_F16, BSGEMM_BF16, BSGEMM_BF16, BSGEMM_F32, BSGEMM_F64}),
                    .index_type = random.pick({BSGEMM_I32, BSGEMM_I64}),
                    .wide_output = random.chance(0.2),
                    .w = random.pick({Layout::kRows, Layout::kColumns}),
                    .precision = random.chance(0.2) ? BSGEMM_PRECISION_TF32 : BSGEMM_PRECISION_EXACT,
                    .threads = random.pick({0, 1, 3}),
                    .data = random.pick({Data::kIntegers, Data::kReals}),
                    .seed = seed,
                    .callers_workspace = random.chance(0.7)};
  if (random.chance(0.3)) common.a = any_input_layout(random);
  if (random.chance(0.3)) common.w = any_input_layout(random);
  if (random.chance(0.3)) common.out = any_output_layout(random);
  if (random.chance(0.3)) common.lists = any_output_layout(random);
  return common;
}

/// Mostly a multiple of 8, as the fast kernels want.
int64_t random_features(Random& random) {
  return random.chance(0.6) ? 8 * random.between(1, 18) : random.between(0, 70);
}

void perhaps_narrow(RoutedCase& common, Random& random) {
  if (common.dtype != BSGEMM_F64 && random.chance(0.25))
    common.w_type = k8BitTypes[random.index(std::size(k8BitTypes))];
}

void keep_backward_options(GroupedCase& test) {
  test.common.w_type = 0;
  test.gated = test.epilogue.bias = test.epilogue.preactivation = false;
  test.epilogue.activation = BSGEMM_ACTIVATION_NONE;
  test.epilogue.slope.reset();
}

}  // namespace

GroupedCases for_each_grouped_product(const GroupedCases& cases) {
  GroupedCases all;
  for (GroupedCase test : cases) {
    for (const int32_t product : kProducts) {
      test.product = product;
      if (product != kForward) keep_backward_options(test);
      all.push_back(test);
    }
  }
  return all;
}

ExpertsCases for_each_pass(const ExpertsCases& cases) {
  ExpertsCases all;
  for (ExpertsCase test : cases) {
    all.push_back(test);
    test.saves = true;
    all.push_back(test);
    test.gradients = kAllGradients;
    test.common.w_type = 0;
    all.push_back(test);
  }
  return all;
}

GroupedCase random_grouped_case(uint64_t seed) {
  Random random(seed);
  GroupedCase test{.product = kProducts[random.index(std::size(kProducts))],
                   .sizes = std::vector<int64_t>(random.index(7)),
                   .rest = random.pick({0, 0, 3, 70}),
                   .k = random_features(random),
                   .n = random_features(random),
                   .hostile = random.chance(0.3),
                   .nan_group = random.chance(0.15),
                   .gated = random.chance(0.4),
                   .shared_bias = random.chance(0.3),
                   .epilogue = random.chance(0.6) ? random_epilogue(random) : EpilogueSpec{},
                   .common = random_common(seed, random)};
  const int64_t most = random.pick({4, 20, 140});
  for (int64_t& size : test.sizes) size = random.chance(0.25) ? 0 : random.between(1, most);
  if (random.chance(0.5)) test.source_rows = random.between(0, 90);
  if (test.product != kForward) keep_backward_options(test);
  if (test.gated) test.n *= 2;
  if (test.product == kForward) perhaps_narrow(test.common, random);
  return test;
}

ExpertsCase random_experts_case(uint64_t seed) {
  Random random(seed);
  ExpertsCase test{.tokens = random.between(0, random.pick({4, 20, 120})),
                   .top = random.pick({0, 1, 1, 2, 2, 2, 3, 3, 8}),
                   .experts = random.pick({0, 1, 2, 3, 4, 5, 8, 9, 17}),
                   .width = random_features(random),
                   .inner = random_features(random),
                   .router = random.pick({Router::kUneven, Router::kUneven, Router::kHostile, Router::kOneExpert}),
                   .activation = kActivations[random.index(std::size(kActivations))],
                   .gated = random.chance(0.7),
                   .wide_weights = random.chance(0.4),
                   .saves = random.chance(0.5),
                   .gradients = random.pick({0U, 0U, kAllGradients, static_cast<unsigned>(random.between(1, 15))}),
                   .common = random_common(seed, random)};
  if (test.activation == BSGEMM_ACTIVATION_LEAKY_RELU && random.chance(0.7)) test.slope = 0.25;
  if (test.gradients == 0) perhaps_narrow(test.common, random);
  return test;
}

double hostile_index(int64_t count, int32_t index_type, Random& random) {
  if (index_type == BSGEMM_I64 && random.chance(0.5))
    return random.pick({0x1p32, 0x1p32 + 1, -0x1p32, 0x1p62, -0x1p63});
  return random.pick({-1.0, static_cast<double>(count), static_cast<double>(count) + 65536, 0x1p31 - 1, -0x1p31});
}

std::vector<int64_t> integers_of(const Tensor& tensor) {
  std::vector<int64_t> integers;
  for (const double value : tensor.assigned()) integers.push_back(static_cast<int64_t>(value));
  return integers;
}

void poison_unused(Tensor& tensor, const std::vector<bool>& used) {
  if (tensor.repeats() || tensor.count() == 0) return;
  Values values = tensor.assigned();
  for (size_t i = 0; i < values.size(); i++) {
    if (!used[i / (values.size() / used.size())]) values[i] = kNan;
  }
  tensor.assign(values);
}

GroupWeights::GroupWeights(Operands& operands, const char* name, const RoutedCase& test, const Shape& shape,
                           size_t features)
    : values_(&operands.input(name, test.w_type != 0 ? test.w_type : test.dtype, shape, test.w)), features_(features) {
  if (test.w_type != 0) scales_ = &operands.input("scales", BSGEMM_F32, {shape[0], shape[features]}, test.lists);
}

void GroupWeights::draw(Operands& operands, double size, const std::vector<bool>& used) const {
  const auto assign = [&](Tensor& tensor, Data data, double factor) {
    Values values = random_values(tensor.count(), data, operands.random());
    for (double& value : values) value *= factor;
    poison_unused(tensor.assign(values), used);
  };
  if (scales_ == nullptr) {
    assign(*values_, operands.data(), size);
    return;
  }
  assign(*values_, Data::kReals, largest_value(values_->dtype()));
  assign(*scales_, Data::kReals, size / largest_value(values_->dtype()));
}

Values GroupWeights::scaled() const {
  Values values = values_->assigned();
  if (scales_ == nullptr) return values;
  Shape shape{scales_->shape()[0], 1, 1};
  shape[features_] = scales_->shape()[1];
  const Values scales = broadcast(scales_->assigned(), shape, values_->shape());
  for (size_t i = 0; i < values.size(); i++) values[i] *= scales[i];
  return values;
}

}  // namespace api_test
