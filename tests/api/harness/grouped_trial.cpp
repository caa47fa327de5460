#include "harness/grouped_trial.h"

#include <algorithm>
#include <numeric>

#include "harness/text.h"

namespace api_test {
namespace {

/// The options that a grouped product has in the same form as the others.
EpilogueSpec scaling_of(EpilogueSpec spec) {
  spec.bias = spec.preactivation = false;
  spec.activation = BSGEMM_ACTIVATION_NONE;
  return spec;
}

}  // namespace

GroupedTrial::GroupedTrial(int32_t device, const GroupedCase& test)
    : QueriedTrial(device, test.common),
      test_(test),
      rows_(std::reduce(test.sizes.begin(), test.sizes.end(), test.rest)),
      a_(&operands().input("a", test.common.dtype, {test.source_rows.value_or(rows_), depth()}, test.common.a)),
      w_(test.product == kBackwardWeights
             ? std::nullopt
             : std::optional(GroupWeights(operands(), "w", test.common, {groups(), test.k, test.n}, 2))),
      b_(w_ ? &w_->values() : &operands().input("dy", test.common.dtype, {rows_, test.n}, test.common.a)),
      ends_(&operands().input("ends", test.common.index_type, {groups()}, test.common.lists)),
      out_(&operands().output("out", test.common.output_type(), output_shape(), test.common.out)),
      scaling_(scaling_of(test.epilogue), test.common.dtype, operands(), *out_, test.common.out) {
  const RoutedCase& common = test.common;
  const Layout layout = test.epilogue.layout.value_or(common.out);
  const auto any_type = [&] { return operands().random().pick({common.dtype, common.output_type()}); };
  if (test.source_rows) gather_ = &operands().input("gather", common.index_type, {rows_}, common.lists);
  if (test.epilogue.bias) {
    bias_ = &operands().input("bias", any_type(), test.shared_bias ? Shape{test.n} : Shape{groups(), test.n}, layout);
  }
  if (test.epilogue.preactivation) preactivation_ = &operands().output("pre", any_type(), {rows_, test.n}, layout);
  draw();
}

Shape GroupedTrial::output_shape() const {
  if (test_.product == kBackwardWeights) return {groups(), test_.k, test_.n};
  if (test_.product == kBackwardInput) return {rows_, test_.k};
  return {rows_, test_.gated ? test_.n / 2 : test_.n};
}

void GroupedTrial::draw_lists() {
  Random& random = operands().random();
  const auto spoil = [&](Values& list, int64_t count) {
    for (double& value : list) {
      if (test_.hostile && random.chance(0.25)) value = hostile_index(count, test_.common.index_type, random);
    }
  };
  Values ends(test_.sizes.begin(), test_.sizes.end());
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  if (test_.hostile) random.shuffle(ends);
  spoil(ends, rows_ + 1);
  ends_->assign(ends);
  random.shuffle(test_.sizes);  // For the next time.
  if (gather_ == nullptr) return;
  Values indices(static_cast<size_t>(rows_));
  for (double& index : indices) index = static_cast<double>(random.index(static_cast<size_t>(a_->shape()[0])));
  spoil(indices, a_->shape()[0]);
  gather_->assign(indices);
}

void GroupedTrial::draw() {
  draw_lists();
  const std::vector<Group> all = read_groups();
  std::vector<bool> sources(static_cast<size_t>(a_->shape()[0])), rows(static_cast<size_t>(rows_)), matrices;
  for (const Group& group : all) {
    matrices.push_back(!group.rows.empty());
    if (test_.nan_group && &group == all.data()) continue;
    for (const int64_t row : group.rows) rows[row] = true;
    for (const int64_t row : group.sources) {
      if (row >= 0 && row < std::ssize(sources)) sources[row] = true;
    }
  }
  const auto redraw = [&](Tensor& tensor, const std::vector<bool>& used) {
    poison_unused(tensor.randomize(operands().data(), operands().random()), used);
  };
  redraw(*a_, sources);
  if (w_) {
    w_->draw(operands(), 1, matrices);
  } else {
    redraw(*b_, rows);
  }
  if (bias_ != nullptr && !test_.shared_bias) redraw(*bias_, matrices);
}

std::vector<GroupedTrial::Group> GroupedTrial::read_groups() const {
  const std::vector<int64_t> indices = gather_ != nullptr ? integers_of(*gather_) : std::vector<int64_t>{};
  std::vector<Group> all;
  int64_t row = 0;
  for (const int64_t end : integers_of(*ends_)) {
    Group& group = all.emplace_back();
    for (; row < std::min(end, rows_); row++) {
      group.rows.push_back(row);
      group.sources.push_back(gather_ != nullptr ? indices[row] : row);
    }
  }
  return all;
}

void GroupedTrial::prepare_without_query() {
  operands().reset();
  call() = {.function = kGroupedForward + test_.product - kForward,
            .a = a_->view(),
            .b = b_->view(),
            .out = out_->view(),
            .c = ends_->view()};
  bsgemm_options& options = call().options;
  scaling_.attach(options);
  options.threads = test_.common.threads;
  options.activation = test_.epilogue.activation;
  options.gated = test_.gated ? 1 : 0;
  options.precision = test_.common.precision;
  options.kernel_hint = hint_or_null();
  if (w_) options.w_scale = w_->scales_or_null();
  if (gather_ != nullptr) options.gather = gather_->view();
  if (bias_ != nullptr) options.bias = bias_->view();
  if (preactivation_ != nullptr) options.preactivation = preactivation_->view();
}

std::string GroupedTrial::summary() const {
  return text(signature_of(kGroupedForward + test_.product - kForward).name, describe_kernel(),
              " ends=", api_test::describe(integers_of(*ends_)), test_.gated ? " gated" : "",
              test_.nan_group ? " NaN-group" : "", api_test::describe(test_.epilogue),
              unless_zero("tf32", test_.common.precision), unless_zero("threads", test_.common.threads));
}

Bounded GroupedTrial::reference(const Arithmetic& arithmetic) const {
  const Bounded a = Bounded::exact(a_->assigned(), a_->shape()[0], depth());
  const Values b = w_ ? w_->scaled() : b_->assigned();
  const Values bias = bias_ != nullptr ? bias_->assigned() : Values{};
  Bounded result;
  int64_t index = 0;
  for (const Group& group : read_groups()) {
    const Bounded left = a.gathered(group.sources);
    if (test_.product == kBackwardWeights) {
      result.append(arithmetic.product(left.transposed(), Bounded::exact(b, rows_, test_.n).gathered(group.rows)));
      continue;
    }
    const Bounded w = Bounded::exact(b, test_.k, test_.n, index);
    Bounded part = arithmetic.product(left, test_.product == kForward ? w : w.transposed());
    if (bias_ != nullptr) part = arithmetic.plus(part, Bounded::exact(bias, 1, test_.n, test_.shared_bias ? 0 : index));
    result.append(part);
    index++;
  }
  if (test_.product != kBackwardWeights) {
    result.append(Bounded::zeros(rows_ - result.rows, test_.product == kForward ? test_.n : test_.k));
  }
  return result;
}

std::string GroupedTrial::result_faults() const {
  const Arithmetic arithmetic{device(), test_.common.dtype, test_.common.precision, test_.epilogue.activation,
                              test_.epilogue.slope};
  const Bounded z = reference(arithmetic);
  return scaling_.faults(arithmetic.activated(test_.gated ? arithmetic.rounded(z) : z, test_.gated)) +
         (preactivation_ != nullptr ? output_faults("pre", *preactivation_, z) : "") + kernel_faults();
}

}  // namespace api_test
