// The choice of attention's blocks. A wrong list is shown as [batch, head, query block]=[its blocks].
#include <memory>

#include "harness/selection_trial.h"
#include "testing.h"

namespace api_test {
namespace {

void check_selections(int32_t device, const std::vector<SelectionCase>& cases) {
  expect_correct(device, cases.size(), [&](size_t index) {
    SelectionCase test = cases[index];
    if (test.seed == 0) test.seed = index + 1;
    return std::make_unique<SelectionTrial>(device, test);
  });
}

/// The list of one query, which is 1 and comes after keys of one element, in blocks of two.
Values list_after(int32_t device, const Values& keys, const bsgemm_selection& selection, bool causal = false) {
  Tensor q(device, BSGEMM_F32, {1, 1, 1, 1}), k(device, BSGEMM_F32, {1, 1, std::ssize(keys), 1});
  Tensor indices(device, BSGEMM_I32, {1, 1, 1, 4});
  const bsgemm_attention_options options{.size = sizeof options, .block_keys = 2, .causal = causal ? 1 : 0};
  require_ok(
      bsgemm_select_blocks(q.fill(1).view(), k.assign(keys).view(), indices.view(), nullptr, &selection, &options));
  return indices.fetch().values();
}

BACKEND_TEST("lists worked out by hand", "[selection]") {
  constexpr size_t kSize = sizeof(bsgemm_selection);
  // The blocks' means are 0, 3, 1, 2 and 0, which gives shares of 3, 62, 8, 23 and 3%.
  const Values keys{1, -1, 3, 3, 0, 2, 4, 0, 0, 0};
  CHECK(list_after(device, keys, {.size = kSize}) == Values{1, 4, -1, -1});
  CHECK(list_after(device, keys, {.size = kSize, .density = 0.6}) == Values{1, 3, 4, -1});
  CHECK(list_after(device, keys, {.size = kSize, .density = 0.6}, true) == Values{0, 1, 4, -1});
  CHECK(list_after(device, keys, {.size = kSize, .density = 0.01, .nearby = 2}) == Values{3, 4, -1, -1});
  CHECK(list_after(device, keys, {.size = kSize, .mass = 0.65}) == Values{1, 4, -1, -1});
  CHECK(list_after(device, keys, {.size = kSize, .mass = 0.66}) == Values{1, 3, 4, -1});
  CHECK(list_after(device, keys, {.size = kSize, .mass = 1}) == Values{1, 2, 3, 4});
  CHECK(list_after(device, filled(10, 7), {.size = kSize, .density = 0.6}) == Values{2, 3, 4, -1});
  CHECK(list_after(device, filled(10, 7), {.size = kSize, .mass = 0.5}) == Values{2, 3, 4, -1});
  CHECK(list_after(device, {kNan, 0, 9, 9, 0, 0}, {.size = kSize, .density = 0.6}) == Values{0, 2, -1, -1});
}

BACKEND_TEST("a small sample of selections, some with long lists", "[selection][sample]") {
  const AttentionCase causal{.kv_heads = 1, .group = 2, .queries = 700, .keys = 700, .causal = true};
  const AttentionCase decoding{
      .batch = 2, .kv_heads = 1, .queries = 1, .keys = 9000, .head_size = 16, .block = {1, 2}, .lengths = {9000, 2501}};
  check_selections(device, {{causal}, {causal, 0, 0.8}, {decoding, 0.1}, {decoding, 0, 0.9}});
}

BACKEND_TEST("selections with nothing in some dimension", "[selection]") {
  std::vector<SelectionCase> cases{{.most = 0}};
  for (const auto size : {&AttentionCase::batch, &AttentionCase::kv_heads, &AttentionCase::queries,
                          &AttentionCase::keys, &AttentionCase::head_size}) {
    cases.emplace_back(SelectionCase{.most = 3}).attention.*size = 0;
  }
  check_selections(device, cases);
}

BACKEND_TEST("random selections agree with the reference", "[selection][properties]") {
  std::vector<SelectionCase> cases;
  for (uint64_t seed = 1; seed <= 150; seed++) {
    cases.push_back(random_selection_case((seed % 3 == 0 ? random_usual_attention_case : random_attention_case)(seed)));
  }
  check_selections(device, cases);
}

BACKEND_TEST("random selections from a paged cache", "[selection][paged]") {
  std::vector<SelectionCase> cases;
  for (uint64_t seed = 1; seed <= 40; seed++)
    cases.push_back(random_selection_case(paged(random_attention_case(seed))));
  check_selections(device, cases);
}

GPU_TEST("a graph of a selection follows new queries and keys", "[selection][streams]") {
  SelectionTrial trial(device, {{.queries = 900, .keys = 900, .block = {32, 32}, .callers_workspace = false}});
  expect_no_fault(trial, [&] {
    trial.prepare();
    const Stream stream(device);
    const Graph graph(stream, [&] { require_ok(trial.launch(stream.get())); });
    trial.draw();
    trial.operands().reset();
    graph.replay();
    trial.fetch();
    return trial.faults();
  });
}

BACKEND_TEST("a bad selection is refused, and writes nothing", "[selection][errors]") {
  const std::pair<const char*, void (*)(SelectionCall&)> changes[] = {
      {"size", [](SelectionCall& bad) { bad.selection.size = 8; }},
      {"density", [](SelectionCall& bad) { bad.selection.density = 1.5; }},
      {"density", [](SelectionCall& bad) { bad.selection.density = kNan; }},
      {"mass", [](SelectionCall& bad) { bad.selection.mass = -0.1; }},
      {"mass", [](SelectionCall& bad) { bad.selection.mass = bad.selection.density = 0.5; }},
      {"nearby", [](SelectionCall& bad) { bad.selection.nearby = -1; }},
      {"indices", [](SelectionCall& bad) { bad.indices = nullptr; }},
      {"indices", [](SelectionCall& bad) { bad.indices = bad.q; }},
      {"indices", [](SelectionCall& bad) { bad.indices = bad.counts; }},
      {"indices", [](SelectionCall& bad) { bad.options.block_queries = 16; }},
      {"indices", [](SelectionCall& bad) { bad.options.indices = bad.indices; }},
      {"counts", [](SelectionCall& bad) { bad.counts = bad.indices; }},
      {"k", [](SelectionCall& bad) { bad.k = nullptr; }},
      {"page_table", [](SelectionCall& bad) { bad.options.page_table = bad.counts; }}};
  SelectionTrial trial(device, {});
  expect_no_fault(trial, [&] {
    trial.prepare();
    for (const auto& [name, change] : changes) {
      SelectionCall bad = trial.selection_call();
      change(bad);
      expect_refusal(bad.run(), name);
    }
    trial.fetch();
    return trial.operands().changed_outputs();
  });
}

}  // namespace
}  // namespace api_test
