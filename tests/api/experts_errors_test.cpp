// Bad grouped products and layers of experts get a status and a message that names the argument, and write nothing.
#include <functional>

#include "experts_testing.h"
#include "harness/refusal.h"

namespace api_test {
namespace {

void expect_refused(const Call& call, const std::vector<std::string>& names) {
  bsgemm_call_info info{};
  expect_no_fault(refusal_fault(call.run(), names, BSGEMM_INVALID));
  expect_no_fault(refusal_fault(call.query(info), names, BSGEMM_INVALID));
}

/// Nothing may have been written after `spoil`, and the call itself must still work.
void check_refusals(QueriedTrial& trial, const std::function<void(Call)>& spoil) {
  expect_no_fault(trial, [&] {
    trial.prepare();
    spoil(trial.call());
    trial.fetch();
    const std::string written = trial.operands().changed_outputs();
    trial.run();
    return written + trial.faults();
  });
}

/// Each of the calls, with every option that it takes.
void check_every_call(int32_t device, const std::function<void(Call)>& spoil) {
  const GroupedCase grouped{
      .sizes = {5, 0, 9}, .source_rows = 6, .gated = true, .epilogue = {.bias = true, .preactivation = true}};
  for (const GroupedCase& test : for_each_grouped_product({grouped})) {
    GroupedTrial trial(device, test);
    check_refusals(trial, spoil);
  }
  for (const ExpertsCase& test : for_each_pass({{.tokens = 6}})) {
    ExpertsTrial trial(device, test);
    check_refusals(trial, spoil);
  }
}

struct Argument {
  const char* name;
  const bsgemm_tensor** view;
  bool is_optional = false;
};

std::vector<Argument> arguments_of(Call& call) {
  const Signature names = signature_of(call.function);
  std::vector<Argument> all{{names.a, &call.a},
                            {names.b, &call.b},
                            {names.out, &call.out, call.function == kExpertsBackward},
                            {call.function >= kExperts ? "down" : "ends", &call.c},
                            {"choice", &call.layer.choice},
                            {"weights", &call.layer.weights},
                            {"preactivation", &call.layer.preactivation},
                            {"dy", &call.layer.dy},
                            {"dup", &call.layer.dup, true},
                            {"ddown", &call.layer.ddown, true},
                            {"dweights", &call.layer.dweights, true},
                            {"gather", &call.options.gather, true},
                            {"bias", &call.options.bias, true},
                            {"preactivation", &call.options.preactivation, true}};
  std::erase_if(all, [](const Argument& argument) { return *argument.view == nullptr; });
  return all;
}

BACKEND_TEST("each bad view of a grouped product or of the experts is refused", "[experts][errors]") {
  check_every_call(device, [](Call call) {
    for (const Argument& argument : arguments_of(call)) {
      const bsgemm_tensor* good = *argument.view;
      const auto refuses = [&](const std::vector<std::string>& names,
                               const std::function<void(bsgemm_tensor&)>& change) {
        bsgemm_tensor bad = *good;
        change(bad);
        *argument.view = &bad;
        expect_refused(call, names);
      };
      refuses({argument.name}, [](bsgemm_tensor& view) { view.dtype = BSGEMM_BOOL; });
      refuses({argument.name}, [](bsgemm_tensor& view) { view.data = nullptr; });
      refuses({argument.name}, [](bsgemm_tensor& view) { view.shape[view.ndim++] = 1; });
      // Either of two arguments that disagree may be blamed.
      refuses({argument.name, "shape"}, [](bsgemm_tensor& view) { view.shape[view.ndim - 1]--; });
      *argument.view = nullptr;
      if (!argument.is_optional) expect_refused(call, {argument.name});
      *argument.view = good;
    }
  });
}

BACKEND_TEST("a grouped product and the experts refuse options that they do not take", "[experts][errors]") {
  check_every_call(device, [](const Call& good) {
    const auto refuses = [&](const char* name, const std::function<void(bsgemm_options&)>& change) {
      Call call = good;
      change(call.options);
      expect_refused(call, {name});
    };
    refuses("gated", [](bsgemm_options& options) { options.gated = 2; });
    refuses("reserved", [](bsgemm_options& options) { options.reserved = 1; });
    refuses("gate", [&](bsgemm_options& options) { options.gate = good.a; });
    refuses("up_scale", [&](bsgemm_options& options) { options.up_scale = good.a; });
    if (good.function >= kExperts) {
      refuses("gather", [&](bsgemm_options& options) { options.gather = good.layer.choice; });
      refuses("bias", [&](bsgemm_options& options) { options.bias = good.a; });
    } else if (good.function != kGroupedForward) {
      refuses("gated", [](bsgemm_options& options) { options.gated = 1; });
    }
  });
}

BACKEND_TEST("the output of a grouped product or of the experts must not overlap an input", "[experts][errors]") {
  check_every_call(device, [](Call call) {
    bsgemm_tensor out = *call.out;
    out.data = call.c->data;
    call.out = &out;
    expect_refused(call, {"overlaps"});
  });
}

TEST_CASE("cpu: 8-bit experts need their scales, and have no backward pass", "[cpu][experts][errors]") {
  ExpertsTrial trial(BSGEMM_CPU, {.tokens = 2, .saves = true, .common = {.w_type = BSGEMM_I8}});
  check_refusals(trial, [](const Call& good) {
    Call call = good;
    call.options.down_scale = nullptr;
    expect_refused(call, {"down_scale"});
    call.options.down_scale = good.options.up_scale;
    expect_refused(call, {"down_scale"});
    call.function = kExpertsBackward;
    call.layer.dy = good.a;
    call.layer.preactivation = good.options.preactivation;
    call.options = default_options();
    expect_refused(call, {"up"});
  });
}

TEST_CASE("cpu: a layer with 2^31 choices is refused", "[cpu][experts][errors]") {
  ExpertsTrial trial(BSGEMM_CPU, {.tokens = 2});
  check_refusals(trial, [](Call call) {
    bsgemm_tensor choice = *call.layer.choice;
    choice.shape[1] = int64_t{1} << 30;
    choice.strides[1] = 0;
    call.layer.choice = &choice;
    expect_refused(call, {"choices"});
  });
}

}  // namespace
}  // namespace api_test
