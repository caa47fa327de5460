// Attention and its backward pass. A wrong element is shown as [batch, head, row, column]=got!=expected.
#include <algorithm>
#include <cmath>

#include "harness/repetition.h"
#include "testing.h"

namespace api_test {
namespace {

/// In each type and head size that has a kernel of its own, and in fp32.
AttentionCases for_each_kernel(const AttentionCases& cases) {
  AttentionCases all;
  for (AttentionCase test : cases) {
    for (const int32_t dtype : {BSGEMM_F16, BSGEMM_BF16, BSGEMM_F32}) {
      for (const int64_t size : {64, 128}) {
        test.dtype = dtype;
        test.head_size = size;
        test.needs_tensor_cores = is_16_bit(dtype) && test.block.rows % 16 == 0 && test.queries >= 64;
        if (is_16_bit(dtype) || size == 64) all.push_back(test);
      }
    }
  }
  return all;
}

AttentionCases for_each_block(const AttentionCases& cases) {
  AttentionCases all;
  for (AttentionCase test : cases) {
    for (const int32_t side : {16, 32, 64, 128}) {
      test.block = {side, side};
      all.push_back(test);
    }
  }
  return all;
}

/// The reference takes longer than the library, so the CPU leaves most kernels' copies of a large case to a GPU.
void expect_correct_at_scale(int32_t device, const AttentionCases& cases) {
  AttentionCases all = for_each_kernel(cases), chosen;
  for (size_t i = 0; i < all.size(); i += device == BSGEMM_CPU ? 6 : 1) chosen.push_back(all[i]);
  expect_correct(device, chosen);
}

void check_seeds(int32_t device, AttentionCase (*make)(uint64_t), uint64_t first, uint64_t count) {
  AttentionCases cases;
  for (uint64_t seed = first; seed < first + count; seed++) cases.push_back(make(seed));
  expect_correct(device, cases);
}

BACKEND_TEST("attention with two keys, worked out by hand", "[attention]") {
  for (const int32_t dtype : kAllTypes) {
    Tensor q(device, dtype, {1, 1, 2, 1}), k(device, dtype, {1, 1, 2, 1}), v(device, dtype, {1, 1, 2, 1});
    Tensor out(device, dtype, {1, 1, 2, 1}), lse(device, compute_type(dtype), {1, 1, 2});
    require_ok(bsgemm_attention(q.assign({0, 1}).view(), k.assign({0, 1}).view(), v.assign({2, 6}).view(), out.view(),
                                lse.view(), nullptr));
    const double e = std::exp(1.0), bound = 4 * unit_roundoff(dtype), lse_bound = 8 * unit_roundoff(lse.dtype());
    expect_no_fault(output_faults("out", out.fetch(), {{4, (2 + 6 * e) / (1 + e)}, {4 * bound, 6 * bound}}));
    expect_no_fault(output_faults("lse", lse.fetch(), {{std::log(2.0), std::log(1 + e)}, {lse_bound, 2 * lse_bound}}));
  }
}

BACKEND_TEST("attention on whole blocks with nothing else", "[attention][basics]") {
  AttentionCases cases = for_each_block({{.queries = 256, .keys = 256, .unseen = Unseen::kClean}});
  cases.push_back({.kv_heads = 1, .queries = 128, .keys = 128, .form = Form::kNone});
  cases.push_back({.kv_heads = 1, .queries = 384, .keys = 384, .form = Form::kNone, .causal = true});
  expect_correct_at_scale(device, cases);
}

BACKEND_TEST("attention whose last block holds one token", "[attention][faults]") {
  expect_correct_at_scale(device, for_each_block({{.kv_heads = 1, .queries = 1025, .keys = 1025, .density = 0.2}}));
}

BACKEND_TEST("causal attention with more queries than keys starts with zeros", "[attention][faults]") {
  for (const AttentionCase& test :
       for_each_kernel({{.kv_heads = 1, .keys = 70, .form = Form::kNone, .causal = true}})) {
    AttentionTrial trial(device, test);
    expect_no_fault(trial, [&] {
      trial.prepare();
      trial.run();
      const bool is_blank = std::ranges::count(trial.lse().values(), -kInfinity) == 130 &&
                            std::ranges::count(trial.out().values(), 0) == 130 * test.head_size;
      return trial.faults() + (is_blank ? "" : " | the first 130 rows are not blank");
    });
  }
}

BACKEND_TEST("attention ignores NaN past lengths, which may be 0 and 1", "[attention][faults]") {
  const AttentionCase test{.batch = 4, .kv_heads = 1, .queries = 70, .form = Form::kNone, .lengths = {0, 1, 131, 64}};
  AttentionCases cases(4, test);
  cases[1].causal = true;
  cases[2].form = Form::kCounted;
  cases[3].queries = 1;
  expect_correct(device, for_each_kernel(cases));
}

BACKEND_TEST("causal attention with a block mask, and its gradients", "[attention][faults]") {
  expect_correct_at_scale(device, for_each_block({{.queries = 400, .keys = 400, .causal = true, .dlse = true}}));
}

BACKEND_TEST("no attention kernel ignores a pattern", "[attention][faults]") {
  AttentionCases cases;
  for (const char* hint : {"", "mma", "simt", "no such kernel"}) {
    for (const int32_t dtype : kAllTypes) {
      for (const Form form : {Form::kMask, Form::kIndices})
        cases.push_back({.dtype = dtype, .form = form, .hint = hint});
    }
  }
  expect_correct(device, cases);
}

BACKEND_TEST("NaN in a block that one head does not see stays out of its results", "[attention][isolation]") {
  AttentionCases cases = for_each_block({{.kv_heads = 1, .group = 4, .keys = 700, .density = 0.1}});
  cases.push_back({.group = 4, .queries = 1, .keys = 700, .density = 0.3});
  for (AttentionCase& test : cases) test.unseen = Unseen::kByFirstHead;
  expect_correct_at_scale(device, cases);
}

BACKEND_TEST("attention with scores far outside the exponential's range", "[attention]") {
  expect_correct(device, for_each_kernel({{.kv_heads = 1, .q_size = 512},
                                          {.kv_heads = 1, .keys = 3, .causal = true, .scale = -1, .q_size = 64}}));
}

BACKEND_TEST("attention with scores whose last bit is outside the exponential's range", "[attention]") {
  expect_correct(device, {{.kv_heads = 1, .keys = 700, .q_size = 0x1p36, .backward = false}});
}

BACKEND_TEST("attention with nothing in some dimension", "[attention]") {
  AttentionCases cases;
  for (const auto size : {&AttentionCase::batch, &AttentionCase::kv_heads, &AttentionCase::group,
                          &AttentionCase::queries, &AttentionCase::keys, &AttentionCase::head_size}) {
    for (const Form form : {Form::kNone, Form::kMask, Form::kCounted})
      cases.emplace_back(AttentionCase{.form = form}).*size = 0;
  }
  cases.push_back({.value_size = 0, .dlse = true});
  cases.push_back({.lists = Lists::kRandom, .density = 0});
  expect_correct(device, cases);
}

BACKEND_TEST("attention on skewed lists that are long enough to split", "[attention][skewed]") {
  const AttentionCase test{.kv_heads = 1, .queries = 4100, .keys = 4100, .lists = Lists::kSkewed, .density = 0.02};
  AttentionCases cases = for_each_block({test});
  cases.push_back({.kv_heads = 1, .queries = 130, .keys = 16400, .lists = Lists::kSkewed, .density = 0.05});
  cases.push_back({.kv_heads = 1, .group = 2, .queries = 8200, .keys = 130, .lists = Lists::kSkewed, .density = 0.05});
  cases[1].form = cases[4].form = Form::kCounted;
  cases[2].causal = cases[4].causal = true;
  expect_correct_at_scale(device, cases);
}

GPU_TEST("attention with more tiles than multiprocessors", "[attention][long]") {
  AttentionCases cases(2, {.batch = 2, .kv_heads = 5, .group = 2, .queries = 2100, .keys = 2100, .density = 0.08});
  cases[1].head_size = 128;
  cases[1].lists = Lists::kBand;
  cases[1].pattern_heads = PatternHeads::kOfKeys;
  expect_correct(device, for_each_block(cases));
}

BACKEND_TEST("attention gives the same bits every time, with any threads", "[attention][determinism]") {
  const AttentionCases cases{
      {.kv_heads = 1, .group = 2, .queries = 1500, .keys = 1500, .lists = Lists::kSkewed, .density = 0.05},
      {.dtype = BSGEMM_F16, .queries = 700, .keys = 700, .head_size = 128, .block = {16, 16}, .causal = true},
      {.dtype = BSGEMM_F32, .kv_heads = 1, .group = 3, .queries = 300, .keys = 500, .block = {24, 7}, .dlse = true},
      {.group = 4, .queries = 1, .keys = 5000, .head_size = 128, .pattern_heads = PatternHeads::kOfKeys}};
  for (const AttentionCase& test : cases) {
    AttentionTrial trial(device, test);
    expect_no_fault(trial, [&] {
      trial.prepare();
      trial.run();
      const std::string faults = trial.faults();
      const Bytes first = trial.operands().output_bytes();
      int64_t deviations = 0;
      for (int32_t run = 1; run <= (device == BSGEMM_CPU ? 2 : 10); run++) {
        trial.forward().options.threads = trial.backward().options.threads = run;
        trial.operands().reset();
        trial.run();
        deviations += trial.operands().output_bytes() == first ? 0 : 1;
      }
      return faults + deviation_fault(deviations);
    });
  }
}

BACKEND_TEST("attention's gradients are right with atomics too", "[attention][atomics]") {
  AttentionCases cases{
      {.batch = 2, .group = 3, .queries = 700, .keys = 1025, .block = {128, 128}, .causal = true, .dlse = true},
      {.kv_heads = 1, .queries = 333, .keys = 700, .block = {16, 256}, .form = Form::kCounted, .junk = true},
      {.kv_heads = 1, .queries = 400, .keys = 130, .form = Form::kNone, .causal = true, .layout = std::nullopt},
      {.kv_heads = 1, .keys = 3, .form = Form::kNone, .q_size = 512},
      {.batch = 2, .kv_heads = 1, .keys = 300, .block = {128, 128}, .lengths = {300, 77}},
      {.kv_heads = 1, .queries = 4100, .keys = 1100, .block = {128, 128}, .lists = Lists::kSkewed, .density = 0.1}};
  for (AttentionCase& test : cases) test.atomics = true;
  expect_correct_at_scale(device, cases);
}

BACKEND_TEST("attention reaches a batch entry more than 2^31 elements away", "[attention]") {
  constexpr int64_t kFar = (int64_t{1} << 31) + 4096;
  AttentionTrial trial(device, {.batch = 2, .kv_heads = 1, .queries = 128, .keys = 128});
  expect_no_fault(trial, [&] {
    trial.prepare();
    const size_t bytes = 2 * trial.forward().q->strides[0];
    const Memory memory(device, (2 * kFar) + (3 * bytes));
    const Stream stream(device);
    std::array<bsgemm_tensor, 3> views{};
    size_t index = 0;
    for (const auto member : {&AttentionCall::q, &AttentionCall::k, &AttentionCall::v}) {
      bsgemm_tensor& view = views.at(index) = *(trial.forward().*member);
      std::byte* start = memory.data() + (index++ * bytes);
      stream.queue_copy(start, view.data, bytes);
      stream.queue_copy(start + (2 * kFar), static_cast<std::byte*>(view.data) + bytes, bytes);
      view.data = start;
      view.strides[0] = kFar;
      trial.forward().*member = trial.backward().*member = &view;
    }
    stream.wait();
    trial.run();
    return trial.faults();
  });
}

GPU_TEST("a graph of attention follows new patterns and lengths", "[attention][streams][capture]") {
  AttentionCases cases(4, {.batch = 2, .queries = 300, .keys = 500, .lists = Lists::kRandom, .lengths = {500, 333}});
  cases[1].form = Form::kCounted;
  cases[1].junk = cases[1].causal = true;
  cases[2].dtype = BSGEMM_F32;
  cases[3].queries = 1;
  cases[0].callers_workspace = cases[3].callers_workspace = false;
  for (const AttentionCase& test : cases) {
    AttentionTrial trial(device, test);
    expect_no_fault(trial, [&] {
      trial.prepare();
      const Stream stream(device);
      const Graph graph(stream, [&] { require_ok(trial.launch(stream.get())); });
      trial.fetch();
      std::string faults = trial.operands().changed_outputs();
      for (int replay = 0; replay < 3 && faults.empty(); replay++) {
        trial.draw();
        trial.operands().reset();
        graph.replay();
        trial.fetch();
        faults = trial.faults();
      }
      return faults;
    });
  }
}

BACKEND_TEST("random attention of any kind agrees with the reference", "[attention][properties]") {
  check_seeds(device, random_attention_case, 1000, 200);
}

BACKEND_TEST("random attention of usual sizes agrees with the reference", "[attention][properties]") {
  check_seeds(device, random_usual_attention_case, 2000, device == BSGEMM_CPU ? 60 : 400);
}

BACKEND_TEST("random decoding steps agree with the reference", "[attention][decoding][properties]") {
  const uint64_t count = device == BSGEMM_CPU ? 10 : 80;
  check_seeds(device, random_decoding_case, 5000, count);
  check_seeds(device, [](uint64_t seed) { return paged(random_decoding_case(seed)); }, 6000, count / 2);
}

GPU_TEST("decoding with a long list for each warp, or with more tiles than CTAs", "[attention][decoding]") {
  AttentionCases cases{{.kv_heads = 1, .keys = 140'000, .head_size = 16, .form = Form::kNone},
                       {.kv_heads = 1, .keys = 300'000, .head_size = 8, .form = Form::kCounted, .density = 0.6},
                       {.batch = 150, .kv_heads = 4, .group = 2, .head_size = 16}};
  for (AttentionCase& test : cases) {
    test.queries = 1;
    test.backward = false;
    test.needs_tensor_cores = true;
  }
  expect_correct(device, cases);
}

BACKEND_TEST("decoding from a paged cache", "[attention][paged]") {
  AttentionCases cases;
  for (const int64_t page_size : {16, 64, 256}) {
    AttentionCase test{.batch = 3, .group = 4, .queries = 1, .keys = 2560, .form = Form::kCounted, .density = 0.2};
    test.pattern_heads = PatternHeads::kOfKeys;
    test.lengths = {2560, 1, 1111};
    test.page_size = page_size;
    test.tokens_before_heads = test.causal = page_size != 64;
    test.backward = false;
    cases.push_back(test);
  }
  expect_correct_at_scale(device, cases);
}

BACKEND_TEST("random attention on a paged cache", "[attention][paged][properties]") {
  check_seeds(device, [](uint64_t seed) { return paged(random_attention_case(seed)); }, 3000, 60);
  check_seeds(device, [](uint64_t seed) { return paged(random_usual_attention_case(seed)); }, 4000, 30);
}

GPU_TEST("a small sample of each attention kernel", "[attention][sample]") {
  // With enough keys for a CTA to go round its ring.
  AttentionCases cases = for_each_kernel(
      {{.kv_heads = 1, .queries = 150, .keys = 1100, .block = {128, 128}, .density = 0.8, .dlse = true},
       {.kv_heads = 1,
        .group = 2,
        .queries = 700,
        .keys = 150,
        .block = {16, 32},
        .form = Form::kCounted,
        .junk = true},
       {.kv_heads = 1, .queries = 600, .keys = 150, .block = {128, 128}, .density = 0.8, .atomics = true},
       {.batch = 2, .kv_heads = 1, .group = 4, .queries = 1, .keys = 900, .causal = true, .lengths = {900, 77}}});
  for (uint64_t seed = 1; seed <= 6; seed++) cases.push_back(random_attention_case(seed));
  cases.push_back({.group = 3, .queries = 2, .keys = 800, .block = {1, 32}, .page_size = 16, .backward = false});
  expect_correct(device, cases);
}

}  // namespace
}  // namespace api_test
