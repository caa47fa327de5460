#include "harness/product_trial.h"

#include <algorithm>

#include "harness/reference.h"
#include "harness/scales.h"
#include "harness/text.h"

namespace api_test {
namespace {

Shape activation_shape(const ProductCase& test, int64_t features) {
  return test.m ? joined(test.batch, {*test.m, features}) : Shape{features};
}

/// The shape of a, b or out, by its place among the product's arguments.
Shape operand_shape(const ProductCase& test, const Pattern& pattern, size_t place) {
  const Shape x = activation_shape(test, test.pattern.rows);
  const Shape y = activation_shape(test, test.pattern.cols);
  const Shape w = joined(test.weight_batch, pattern.weight_shape(test.storage));
  const Shape* const shapes[3][3] = {{&x, &w, &y}, {&y, &w, &x}, {&x, &y, &w}};
  return *shapes[test.product - kForward][place];
}

Shape first_input_shape(ProductCase test, const Pattern& pattern) {
  test.batch = test.a_batch.value_or(test.batch);
  return operand_shape(test, pattern, 0);
}

int32_t function_of(const ProductCase& test) {
  return test.through_gemm && test.product == kForward ? kGemm : test.product;
}

int32_t output_type(const ProductCase& test) { return test.wide_output ? compute_type(test.dtype) : test.dtype; }

}  // namespace

ProductTrial::ProductTrial(int32_t device, const ProductCase& test)
    : QueriedTrial(device, test),
      test_(test),
      pattern_(test.pattern, ~test.seed),
      a_(&operands().input("a", test.a_type != 0 ? test.a_type : test.dtype, first_input_shape(test, pattern_),
                           test.a)),
      b_(&operands().input("b", test.b_type != 0 ? test.b_type : test.dtype, operand_shape(test, pattern_, 1), test.b)),
      out_(&operands().output("out", output_type(test), operand_shape(test, pattern_, 2), test.out)),
      epilogue_(test.epilogue, test.dtype, operands(), *out_, test.out) {
  if (test.gate) add_gate();
  if (test.a_type != 0) x_scale_ = add_scales("x_scale", *a_, without_last(a_->shape()));
  if (test.b_type != 0) w_scale_ = add_scales("w_scale", *b_, joined(test.weight_batch, {test.pattern.cols}));
  // With a zero stride, an unused weight shares its memory with used ones.
  if (test.product != kBackwardWeights && test.b != Layout::kRepeated) {
    const Values gate = gate_ != nullptr ? gate_->assigned() : Values{};
    b_->assign(pattern_.with_unused_poisoned(b_->assigned(), test.storage, gate));
  }
  if (test.spike) add_spike(*a_, *test.spike);
  if (test.spike && test.product == kBackwardWeights) add_spike(*b_, *test.spike);
}

void ProductTrial::add_gate() {
  Random& random = operands().random();
  gate_ = &operands().input("gate", compute_type(test_.dtype), {pattern_.count()}, any_output_layout(random));
  Values gate = gate_->assigned();
  for (double& value : gate) value = test_.data == Data::kReals && random.chance(0.2) ? 0 : value * 1.5;
  gate_->assign(gate);
}

/// Reals are spread over the type's whole range, and their scales bring them back. Integers stay exact.
Tensor* ProductTrial::add_scales(const char* name, Tensor& operand, const Shape& lines) {
  Random& random = operands().random();
  Tensor& scales = operands().input(name, BSGEMM_F32, any_scales_shape(lines, random), any_input_layout(random));
  Values factors = scales.assigned();
  const double largest = largest_value(operand.dtype());
  for (double& factor : factors) factor = is_exact() ? random.pick({0.25, 0.5, 1.0, 1.5, -2.0}) : factor / largest;
  if (!is_exact()) {
    Values values = random_values(operand.count(), Data::kReals, random);
    for (double& value : values) value *= largest;
    operand.assign(values);
  }
  return &scales.assign(factors);
}

void ProductTrial::add_spike(Tensor& activation, double spike) {
  Values values = activation.assigned();
  values.at(operands().random().index(values.size())) = spike;
  activation.assign(values);
}

void ProductTrial::prepare_without_query() {
  operands().reset();
  call() = {.function = function_of(test_), .a = a_->view(), .b = b_->view(), .out = out_->view()};
  bsgemm_options& options = call().options;
  if (call().function == kGemm) {
    options.precision = test_.precision;
    options.kernel_hint = hint_or_null();
  } else {
    bsgemm_plan_desc desc = pattern_.desc(device(), test_.dtype, test_.storage);
    desc.precision = test_.precision;
    desc.batch_hint = test_.batch_hint;
    desc.kernel_hint = hint_or_null();
    desc.tuning = test_.tuning;
    call().plan = make_plan(pattern_, desc);
  }
  options.threads = test_.threads;
  if (gate_ != nullptr) options.gate = gate_->view();
  if (x_scale_ != nullptr) options.x_scale = x_scale_->view();
  if (w_scale_ != nullptr) options.w_scale = w_scale_->view();
  epilogue_.attach(options);
}

std::string ProductTrial::summary() const {
  return text(signature_of(function_of(test_)).name, describe_kernel(), ' ', pattern_.describe(),
              test_.storage == BSGEMM_STORAGE_DENSE ? " dense" : "", unless_zero("tf32", test_.precision),
              api_test::describe(test_.epilogue), unless_zero("spike", test_.spike.value_or(0)),
              unless_zero("threads", test_.threads), unless_zero("batch_hint", test_.batch_hint),
              unless_zero("tuning", test_.tuning));
}

std::string ProductTrial::result_faults() const {
  const Values gate = gate_ != nullptr ? gate_->assigned() : Values{};
  Values a = a_->assigned(), b = b_->assigned();
  if (x_scale_ != nullptr) apply_scales(a, Lines::of_rows(a_->shape()), *x_scale_);
  if (w_scale_ != nullptr) apply_scales(b, Lines::of_weights(pattern_, test_.storage, test_.weight_batch), *w_scale_);
  a = broadcast(a, a_->shape(), operand_shape(test_, pattern_, 0));
  return epilogue_.faults(reference_product(device(), test_, pattern_, a, b, gate)) + kernel_faults() +
         (device() != BSGEMM_CPU && test_.needs_split && info().splits < 2 ? " | not split" : "") +
         (test_.needs_no_copy && info().launches > std::min(info().splits, 2) ? " | copied" : "");
}

}  // namespace api_test
