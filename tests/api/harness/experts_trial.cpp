#include "harness/experts_trial.h"

#include <algorithm>

#include "harness/text.h"

namespace api_test {
namespace {

/// Keeps the intermediates well inside fp16's range.
constexpr double kWeightScale = 0.125;

Bounded matrix_of(const Tensor& tensor) {
  return Bounded::exact(tensor.assigned(), tensor.shape()[0], tensor.shape()[1]);
}

void scatter(Bounded& to, const Bounded& from, const std::vector<int64_t>& rows) {
  for (int64_t row = 0; row < from.rows; row++) to.place(from.gathered({row}), rows[row]);
}

const bsgemm_tensor* view_or_null(Tensor* tensor) { return tensor != nullptr ? tensor->view() : nullptr; }

std::string faults_if_any(const char* name, const Tensor* output, const Expected& expected) {
  return output != nullptr ? output_faults(name, *output, expected) : "";
}

}  // namespace

ExpertsTrial::ExpertsTrial(int32_t device, const ExpertsCase& test)
    : QueriedTrial(device, test.common),
      test_(test),
      arithmetic_{device, test.common.dtype, test.common.precision, test.activation, test.slope},
      x_(&operands().input("x", test.common.dtype, {test.tokens, test.width}, test.common.a)),
      up_(operands(), "up", test.common, {test.experts, up_rows(), test.width}, 1),
      down_(operands(), "down", test.common, {test.experts, test.width, test.inner}, 1),
      choice_(&operands().input("choice", test.common.index_type, {test.tokens, test.top}, test.common.lists)),
      weights_(&operands().input("weights", test.wide_weights ? compute_type(test.common.dtype) : test.common.dtype,
                                 choice_->shape(), test.common.lists)) {
  const RoutedCase& common = test.common;
  const auto like = [&](const char* name, const Tensor* model, bool wanted) {
    return wanted ? &operands().output(name, common.output_type(), model->shape(), common.out) : nullptr;
  };
  y_ = like("y", x_, test.gradients == 0);
  dx_ = like("dx", x_, (test.gradients & kDx) != 0);
  dup_ = like("dup", &up_.values(), (test.gradients & kDup) != 0);
  ddown_ = like("ddown", &down_.values(), (test.gradients & kDdown) != 0);
  dweights_ = like("dweights", weights_, (test.gradients & kDweights) != 0);
  if (test.gradients != 0) {
    dy_ = &operands().input("dy", common.dtype, x_->shape(), common.a);
    saved_ = &operands().input("pre", common.dtype, {slots(), up_rows()}, common.out);
  } else if (test.saves) {
    saved_ = &operands().output("pre", common.dtype, {slots(), up_rows()}, common.out);
  }
  draw();
}

void ExpertsTrial::draw_choices() {
  Random& random = operands().random();
  const auto experts = static_cast<size_t>(test_.experts);
  const size_t favourite = random.index(experts);
  Values choices(static_cast<size_t>(slots()));
  for (double& choice : choices) {
    const bool names_none =
        experts == 0 || test_.router == Router::kNoExpert || (test_.router == Router::kHostile && random.chance(0.33));
    if (names_none) {
      choice = hostile_index(test_.experts, test_.common.index_type, random);
    } else {  // The expert before the favourite is never chosen.
      const size_t distance = std::min(random.index(experts - 1), random.index(experts - 1));
      choice = static_cast<double>((favourite + (test_.router == Router::kOneExpert ? 0 : distance)) % experts);
    }
  }
  choice_->assign(choices);
}

void ExpertsTrial::draw() {
  draw_choices();
  std::vector<bool> experts, tokens(static_cast<size_t>(test_.tokens));
  Values weights(static_cast<size_t>(slots()), kNan);
  const Values numbers = random_values(slots(), operands().data(), operands().random());
  for (const Expert& expert : read_experts()) {
    experts.push_back(!expert.slots.empty());
    for (const int64_t token : expert.tokens) tokens[token] = true;
    for (const int64_t slot : expert.slots) weights[slot] = numbers[slot];
  }
  weights_->assign(weights);
  poison_unused(x_->randomize(operands().data(), operands().random()), tokens);
  up_.draw(operands(), kWeightScale, experts);
  down_.draw(operands(), kWeightScale, experts);
  if (dy_ == nullptr) return;
  poison_unused(dy_->randomize(operands().data(), operands().random()), tokens);
  Values saved = preactivation(read_experts()).values;
  saved.resize(static_cast<size_t>(saved_->count()), kNan);
  saved_->assign(saved);
}

std::vector<ExpertsTrial::Expert> ExpertsTrial::read_experts() const {
  const std::vector<int64_t> choices = integers_of(*choice_);
  const Values up = up_.scaled(), down = down_.scaled();
  std::vector<Expert> experts;
  int64_t row = 0;
  for (int64_t index = 0; index < test_.experts; index++) {
    Expert& expert = experts.emplace_back();
    expert.up = Bounded::exact(up, up_rows(), test_.width, index);
    expert.down = Bounded::exact(down, test_.width, test_.inner, index);
    for (int64_t slot = 0; slot < slots(); slot++) {
      if (choices[slot] != index) continue;
      expert.slots.push_back(slot);
      expert.tokens.push_back(slot / test_.top);
      expert.rows.push_back(row++);
    }
  }
  return experts;
}

void ExpertsTrial::prepare_without_query() {
  operands().reset();
  const bool backward = test_.gradients != 0;
  call() = {.function = backward ? kExpertsBackward : kExperts,
            .a = x_->view(),
            .b = up_.values().view(),
            .out = view_or_null(backward ? dx_ : y_),
            .c = down_.values().view(),
            .layer = {.choice = choice_->view(),
                      .weights = weights_->view(),
                      .dy = view_or_null(dy_),
                      .dup = view_or_null(dup_),
                      .ddown = view_or_null(ddown_),
                      .dweights = view_or_null(dweights_)}};
  bsgemm_options& options = call().options;
  (backward ? call().layer.preactivation : options.preactivation) = view_or_null(saved_);
  options.up_scale = up_.scales_or_null();
  options.down_scale = down_.scales_or_null();
  options.threads = test_.common.threads;
  options.activation = test_.activation;
  options.slope = scalar_option(test_.slope, nullptr, 0);
  options.gated = test_.gated ? 1 : 0;
  options.precision = test_.common.precision;
  options.kernel_hint = hint_or_null();
}

std::string ExpertsTrial::summary() const {
  constexpr const char* kRouters[] = {"", " one-expert", " hostile", " no-expert"};
  return text(signature_of(test_.gradients != 0 ? kExpertsBackward : kExperts).name, describe_kernel(),
              kRouters[static_cast<size_t>(test_.router)], test_.gated ? " gated" : "",
              api_test::describe(EpilogueSpec{.slope = test_.slope, .activation = test_.activation}),
              unless_zero("tf32", test_.common.precision), unless_zero("threads", test_.common.threads));
}

/// Without the rows of the skipped choices.
Bounded ExpertsTrial::preactivation(const std::vector<Expert>& experts) const {
  const Bounded x = matrix_of(*x_);
  Bounded z = Bounded::zeros(0, up_rows());
  for (const Expert& expert : experts) z.append(arithmetic_.product(x.gathered(expert.tokens), expert.up.transposed()));
  return z;
}

Bounded ExpertsTrial::per_token(const Bounded& per_slot) const {
  Bounded sums = Bounded::zeros(test_.tokens, test_.width);
  for (int64_t k = 0; k < test_.top; k++) {
    std::vector<int64_t> slots(static_cast<size_t>(test_.tokens));
    for (int64_t token = 0; token < test_.tokens; token++) slots[token] = (token * test_.top) + k;
    sums = arithmetic_.plus(sums, per_slot.gathered(slots));
  }
  return sums;
}

std::string ExpertsTrial::forward_faults() const {
  const Arithmetic& math = arithmetic_;
  const std::vector<Expert> experts = read_experts();
  const Bounded weights = Bounded::exact(weights_->assigned(), slots(), 1);
  Bounded z = preactivation(experts);
  Bounded results = Bounded::zeros(slots(), test_.width);
  for (const Expert& expert : experts) {
    const Bounded hidden = math.rounded(math.activated(math.rounded(z.gathered(expert.rows)), test_.gated));
    const Bounded rows = math.rounded(math.product(hidden, expert.down.transposed()));
    scatter(results, math.times(rows, weights.gathered(expert.slots)), expert.slots);
  }
  z.append(Bounded::zeros(slots() - z.rows, up_rows()));
  return output_faults("y", *y_, per_token(results)) + faults_if_any("pre", saved_, z);
}

std::string ExpertsTrial::backward_faults() const {
  const Arithmetic& math = arithmetic_;
  const int64_t inner = test_.inner;
  const Bounded all_x = matrix_of(*x_), all_dy = matrix_of(*dy_), saved = matrix_of(*saved_);
  const Bounded all_weights = Bounded::exact(weights_->assigned(), slots(), 1);
  const Bounded ones = Bounded::exact(Values(static_cast<size_t>(inner), 1), inner, 1);
  Bounded drows = Bounded::zeros(slots(), test_.width), dweights = Bounded::zeros(slots(), 1), dup, ddown;
  for (const Expert& expert : read_experts()) {
    const Bounded dy = all_dy.gathered(expert.tokens), weights = all_weights.gathered(expert.slots);
    const Bounded z = saved.gathered(expert.rows), gates = z.columns(0, inner);
    const Bounded hidden = math.rounded(math.activated(z, test_.gated));
    const Bounded unweighted = math.rounded(math.product(dy, expert.down));
    const Bounded dhidden = math.times(unweighted, weights);
    const Bounded dgates = math.times(dhidden, math.derivative(gates));
    Bounded dz = Bounded::zeros(z.rows, z.cols);
    dz.place(test_.gated ? math.times(dgates, z.columns(inner, inner)) : dgates, 0);
    if (test_.gated) dz.place(math.times(dhidden, math.activated(gates)), 0, inner);
    dz = math.rounded(dz);
    scatter(dweights, math.product(math.times(unweighted, hidden), ones), expert.slots);
    scatter(drows, math.rounded(math.product(dz, expert.up)), expert.slots);
    dup.append(math.product(dz.transposed(), all_x.gathered(expert.tokens)));
    ddown.append(math.product(dy.transposed(), math.rounded(math.times(hidden, weights))));
  }
  return faults_if_any("dx", dx_, per_token(drows)) + faults_if_any("dup", dup_, dup) +
         faults_if_any("ddown", ddown_, ddown) + faults_if_any("dweights", dweights_, dweights);
}

std::string ExpertsTrial::result_faults() const {
  return (test_.gradients != 0 ? backward_faults() : forward_faults()) + kernel_faults();
}

}  // namespace api_test
