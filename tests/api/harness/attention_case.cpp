#include "harness/attention_case.h"

#include <algorithm>
#include <cmath>

#include "harness/text.h"

namespace api_test {
namespace {

/// Often at a multiple of 16, or one off it.
int64_t draw_length(int64_t most, Random& random) {
  if (random.chance(0.5)) return random.between(1, most);
  return (16 * random.between(1, most / 16)) + random.pick<int64_t>({-1, 0, 0, 1});
}

void draw_sizes(AttentionCase& test, int64_t most_scores, int64_t most_tokens, Random& random) {
  test.keys = draw_length(most_tokens, random);
  test.queries = random.pick({test.keys, test.keys, draw_length(most_tokens, random), random.between(1, 5)});
  test.batch = random.pick({1, 1, 2, 3});
  test.kv_heads = random.pick({1, 2, 3});
  test.group = random.pick({1, 1, 1, 2, 3, 4, 8});
  for (int64_t* size : {&test.kv_heads, &test.batch, &test.group}) {
    while (*size > 1 && test.batch * test.heads() * test.queries * test.keys > most_scores) --*size;
  }
}

void draw_pattern(AttentionCase& test, Random& random) {
  test.form = random.pick({Form::kNone, Form::kMask, Form::kMask, Form::kIndices, Form::kCounted, Form::kCounted});
  test.lists = random.pick({Lists::kRandom, Lists::kRandom, Lists::kEven, Lists::kBand, Lists::kSkewed});
  test.density = random.pick({0.05, 0.2, 0.2, 0.5, 0.5, 0.9});
  test.pattern_for_each_entry = random.chance(0.6);
  test.pattern_heads = random.pick({PatternHeads::kOne, PatternHeads::kOfKeys, PatternHeads::kOfQueries});
  test.drops_leading_ones = random.chance(0.5);
  test.junk = random.chance(0.6);
  test.integers = random.pick<int32_t>({BSGEMM_I32, BSGEMM_I64});
}

void draw_options(AttentionCase& test, Random& random) {
  test.causal = random.chance(0.4);
  const auto side = [&] {
    return static_cast<int32_t>(random.pick<int64_t>({BSGEMM_UNLIMITED, 0, 64, random.between(1, test.keys + 9)}));
  };
  if (random.chance(0.25)) test.window = Sides{side(), side()};
  if (random.chance(0.35)) {
    for (int64_t entry = 0; entry < test.batch; entry++) {
      const auto odd = random.pick<int64_t>({-3, 0, 1, test.keys, test.keys + 70});
      test.lengths.push_back(static_cast<double>(random.chance(0.2) ? odd : random.between(1, test.keys)));
    }
  }
  if (random.chance(0.3)) test.scale = random.pick({0.25, 0.07, 0.07, -0.125, 0.0});
  test.scale_by_pointer = test.scale && random.chance(0.4);
  test.q_size = random.pick({1, 4, 4, 4, 32});
  test.unseen = random.pick({Unseen::kClean, Unseen::kByGroup, Unseen::kByGroup});
  test.lse = random.chance(0.9);
  test.dlse = random.chance(0.4);
  test.tokens_before_heads = random.chance(0.4);
  test.callers_workspace = random.chance(0.8);
  test.threads = random.pick({0, 1, 2});
  if (random.chance(0.5)) test.small_layout.reset();
}

}  // namespace

double AttentionCase::scale_or_default() const {
  return scale.value_or(1 / std::sqrt(static_cast<double>(std::max<int64_t>(head_size, 1))));
}

bool AttentionCase::hides(int64_t key, int64_t position) const {
  const auto [before, after] = window.value_or(Sides{BSGEMM_UNLIMITED, BSGEMM_UNLIMITED});
  return (causal && key > position) || (before != BSGEMM_UNLIMITED && key < position - before) ||
         (after != BSGEMM_UNLIMITED && key > position + after);
}

Shape AttentionCase::clamped(const Values& given) const {
  Shape valid(static_cast<size_t>(batch), keys);
  std::ranges::transform(given, valid.begin(),
                         [&](double length) { return std::clamp(static_cast<int64_t>(length), {0}, keys); });
  return valid;
}

std::string AttentionCase::describe() const {
  constexpr const char* kLists[] = {" random", " even", " band", " skewed"};
  constexpr const char* kUnseen[] = {"", " NaN-where-unseen", " NaN-where-unseen-by-first-head"};
  std::string given;
  for (const double length : lengths) given += text(given.empty() ? " lengths=" : ",", length);
  return text(" block=", block.rows, 'x', block.cols,
              form == Form::kNone ? " dense" : text(kLists[static_cast<size_t>(lists)], " density=", density),
              junk ? " junk" : "", causal ? " causal" : "",
              window ? text(" window=", window->rows, ',', window->cols) : "", given,
              scale ? text(" scale=", *scale) : "", " q_size=", q_size, kUnseen[static_cast<size_t>(unseen)],
              hint.empty() ? "" : " hint=", hint, atomics ? " atomics" : "", unless_zero("page_size", page_size),
              unless_zero("threads", threads));
}

AttentionCase random_attention_case(uint64_t seed) {
  Random random(seed);
  AttentionCase test{.dtype = random.pick<int32_t>({BSGEMM_F16, BSGEMM_BF16, BSGEMM_F32, BSGEMM_F64}), .seed = seed};
  draw_sizes(test, 60'000, 200, random);
  const auto size = [&] { return random.pick<int64_t>({random.between(1, 40), random.between(1, 256), 8, 64, 256}); };
  test.head_size = size();
  if (random.chance(0.5)) test.value_size = size();
  const auto side = [&] { return random.pick<int32_t>({1, 3, 7, 8, 16, 24, 32, 50, 64, 128, 1000}); };
  test.block = random.pick<Sides>({{side(), side()}, {side(), side()}, {1, 64}, {16, 16}, {64, 64}});
  draw_pattern(test, random);
  draw_options(test, random);
  if (random.chance(0.6)) test.layout.reset();
  return test;
}

AttentionCase random_usual_attention_case(uint64_t seed) {
  Random random(seed);
  AttentionCase test{.dtype = random.pick<int32_t>({BSGEMM_F16, BSGEMM_BF16}), .seed = seed};
  draw_sizes(test, 400'000, 600, random);
  test.head_size = random.pick({64, 64, 64, 128, 128, 128, 32, 40, 80, 96});
  if (random.chance(0.1)) test.value_size = random.pick({64, 128});
  const auto side = [&] { return random.pick<int32_t>({16, 16, 32, 32, 48, 64, 64, 96, 128, 128, 192, 256}); };
  const int32_t square = side();
  test.block = random.pick<Sides>({{square, square}, {square, square}, {side(), side()}, {side(), side()}, {1, 64}});
  draw_pattern(test, random);
  draw_options(test, random);
  test.layout = random.pick({Layout::kContiguous, Layout::kRows});
  return test;
}

AttentionCase random_decoding_case(uint64_t seed) {
  AttentionCase test = random_usual_attention_case(seed);
  Random random(~seed);
  test.queries = random.pick<int64_t>({1, 1, 1, 2, 3, random.between(1, 17)});
  test.keys = draw_length(random.pick({100, 2000, 9000}), random);
  test.group = random.pick({1, 3, 4, 7, 8, 32});
  test.kv_heads = test.batch * test.group * test.queries > 16 ? 1 : 2;
  test.block.rows = random.pick({1, 2, 64});
  test.lengths.clear();
  draw_options(test, random);
  test.backward = false;
  test.hint = random.pick({"", "", "", "", "wgmma", "mma"});
  return test;
}

AttentionCase paged(AttentionCase test) {
  test.page_size = Random(test.seed).pick<int64_t>({1, 5, 16, 16, 32, 64, 64, 128, 256});
  test.keys = ceil_div(test.keys, test.page_size) * test.page_size;
  test.backward = false;
  return test;
}

}  // namespace api_test
