// Bad attention calls get a status and a message that names the argument, and write nothing.
#include <functional>

#include "harness/refusal.h"
#include "testing.h"

namespace api_test {
namespace {

const AttentionCase kSmall{.batch = 2,
                           .group = 2,
                           .queries = 40,
                           .keys = 70,
                           .block = {16, 32},
                           .form = Form::kCounted,
                           .lengths = {70, 9},
                           .dlse = true};

void expect_refused(const AttentionCall& call, const std::vector<std::string>& names,
                    bsgemm_status status = BSGEMM_INVALID) {
  bsgemm_call_info info{};
  expect_no_fault(refusal_fault(call.run(), names, status));
  expect_no_fault(refusal_fault(call.query(info), names, status));
}

/// Gives `spoil` each pass's call. Nothing may have been written afterwards, and the calls themselves must still work.
void check_refusals(int32_t device, const AttentionCase& test, const std::function<void(AttentionCall)>& spoil) {
  AttentionTrial trial(device, test);
  expect_no_fault(trial, [&] {
    trial.prepare();
    spoil(trial.forward());
    if (test.backward) spoil(trial.backward());
    trial.fetch();
    const std::string written = trial.operands().changed_outputs();
    trial.run();
    return written + trial.faults();
  });
}

struct Argument {
  const char* name;
  const bsgemm_tensor** view;
  bool is_optional = false;
};

std::vector<Argument> arguments_of(AttentionCall& call) {
  std::vector<Argument> all{{"q", &call.q},
                            {"k", &call.k},
                            {"v", &call.v},
                            {"out", &call.out},
                            {"lse", &call.lse, !call.is_backward},
                            {"dout", &call.dout},
                            {"dlse", &call.dlse, true},
                            {"dq", &call.dq},
                            {"dk", &call.dk},
                            {"dv", &call.dv},
                            {"mask", &call.options.mask, true},
                            {"indices", &call.options.indices, true},
                            {"counts", &call.options.counts, true},
                            {"lengths", &call.options.lengths, true}};
  std::erase_if(all, [](const Argument& argument) { return *argument.view == nullptr; });
  return all;
}

void spoil_each_view(AttentionCall call) {
  for (const auto& [name, view, is_optional] : arguments_of(call)) {
    const bsgemm_tensor* good = *view;
    const std::string culprit = name;
    const auto refuses = [&call, view = view, good](const std::vector<std::string>& names, const auto& change) {
      bsgemm_tensor bad = *good;
      change(bad);
      *view = &bad;
      expect_refused(call, names);
      *view = good;
    };
    refuses({name}, [](bsgemm_tensor& bad) { bad.data = nullptr; });
    refuses({name}, [](bsgemm_tensor& bad) { bad.device = 99; });
    refuses({name}, [](bsgemm_tensor& bad) { bad.shape[0] = -1; });
    refuses({name}, [](bsgemm_tensor& bad) { bad.ndim = 0; });
    refuses({name}, [](bsgemm_tensor& bad) { bad.dtype = bad.dtype <= BSGEMM_F64 ? BSGEMM_I32 : BSGEMM_F16; });
    for (int32_t dim = 0; dim < good->ndim; dim++) {
      if (culprit == "indices" && dim == 3) continue;  // Any width is right.
      // Where q, k or v sets a size, the next tensor that has it is blamed.
      const auto names = culprit.size() == 1
                             ? std::vector<std::string>{name, "k", "v", "out", "lengths", "mask", "indices"}
                             : std::vector{culprit};
      refuses(names, [&](bsgemm_tensor& bad) {
        bad.shape[dim] = bad.shape[dim] > 4 ? bad.shape[dim] - 1 : 5;
        bad.strides[dim] = bad.shape[dim] == 5 ? 0 : bad.strides[dim];
      });
    }
    if (is_optional) continue;
    *view = nullptr;
    expect_refused(call, {name});
    *view = good;
  }
}

BACKEND_TEST("attention refuses each bad view", "[attention][errors]") {
  AttentionCase masked = kSmall;
  masked.form = Form::kMask;
  for (const AttentionCase& test : {kSmall, masked}) check_refusals(device, test, spoil_each_view);
}

BACKEND_TEST("attention refuses each bad option", "[attention][errors]") {
  using Options = bsgemm_attention_options;
  const std::pair<const char*, void (*)(Options&)> changes[] = {
      {"size", [](Options& bad) { bad.size = 8; }},
      {"threads", [](Options& bad) { bad.threads = -1; }},
      {"atomics", [](Options& bad) { bad.atomics = 2; }},
      {"block_queries", [](Options& bad) { bad.block_queries = -16; }},
      {"block_keys", [](Options& bad) { bad.block_keys = -16; }},
      {"indices", [](Options& bad) { bad.block_queries = 64; }},
      {"mask", [](Options& bad) { bad.mask = bad.indices; }},
      {"counts", [](Options& bad) { bad.indices = nullptr; }},
      {"causal", [](Options& bad) { bad.causal = 2; }},
      {"windowed", [](Options& bad) { bad.window_before = 5; }},
      {"window_before", [](Options& bad) { bad.window_before = -2 * (bad.windowed = 1); }},
      {"window_after", [](Options& bad) { bad.window_after = -2 * (bad.windowed = 1); }},
      {"scale", [](Options& bad) { bad.scale.value = 2; }},
      {"scale", [](Options& bad) { bad.scale.source = BSGEMM_SCALAR_POINTER; }}};
  check_refusals(device, kSmall, [&](const AttentionCall& call) {
    for (const auto& [name, change] : changes) {
      AttentionCall bad = call;
      change(bad.options);
      expect_refused(bad, {name});
    }
  });
}

BACKEND_TEST("attention refuses outputs that overlap, and a small workspace", "[attention][errors]") {
  check_refusals(device, kSmall, [](const AttentionCall& call) {
    AttentionCall bad = call;
    (call.is_backward ? bad.dq : bad.out) = call.q;
    expect_refused(bad, {"q"});
    bad = call;
    bad.dk = call.dv;
    if (call.is_backward) expect_refused(bad, {"dk"});
    if (call.options.workspace_bytes == 0) return;
    bad = call;
    bad.options.workspace_bytes--;
    expect_refusal(bad.run(), "workspace_bytes");
  });
}

BACKEND_TEST("attention refuses a bad page table, and a backward pass with any", "[attention][errors][paged]") {
  check_refusals(device, paged(kSmall), [](const AttentionCall& call) {
    AttentionCall bad = call;
    bsgemm_tensor table = *call.options.page_table;
    bad.options.page_table = &table;
    table.shape[0] = 1;
    expect_refused(bad, {"page_table"});
    table.shape[0] = 2;
    table.dtype = BSGEMM_F32;
    expect_refused(bad, {"page_table"});
    bad = call;
    bad.is_backward = true;
    expect_refused(bad, {"page_table"}, BSGEMM_UNSUPPORTED);
  });
}

BACKEND_TEST("attention refuses a head size above 256, and heads that do not divide", "[attention][errors]") {
  Tensor wide(device, BSGEMM_F32, {1, 1, 2, 257}), out(device, BSGEMM_F32, {1, 1, 2, 257});
  expect_refusal(bsgemm_attention(wide.view(), wide.view(), wide.view(), out.view(), nullptr, nullptr), "q",
                 BSGEMM_UNSUPPORTED);
  Tensor q(device, BSGEMM_F32, {1, 3, 2, 8}), k(device, BSGEMM_F32, {1, 2, 2, 8}), o(device, BSGEMM_F32, {1, 3, 2, 8});
  expect_refusal(bsgemm_attention(q.view(), k.view(), k.view(), o.view(), nullptr, nullptr), "k");
}

}  // namespace
}  // namespace api_test
