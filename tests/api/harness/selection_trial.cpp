#include "harness/selection_trial.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "harness/attention_trial.h"
#include "harness/text.h"

namespace api_test {
namespace {

struct Estimate {
  double score = 0;
  bool is_forced = false;
};
using Estimates = std::map<int64_t, Estimate>;  ///< By key block.

int64_t lists_heads(const AttentionCase& test) {
  return test.pattern_heads == PatternHeads::kOfKeys ? test.kv_heads : test.heads();
}

/// Zeros for no rows.
Values mean_of(const Values& matrix, int64_t cols, const Shape& rows) {
  Values mean(static_cast<size_t>(cols));
  for (const int64_t row : rows) {
    for (int64_t col = 0; col < cols; col++) mean[col] += matrix[(row * cols) + col] / static_cast<double>(rows.size());
  }
  return mean;
}

/// What the header says of one list's candidates, in fp64.
class Estimator {
 public:
  Estimator(const SelectionCase& test, Values q, Values k, Shape lengths, std::vector<bool> hidden)
      : test_(test.attention),
        nearby_(test.nearby),
        q_(std::move(q)),
        k_(std::move(k)),
        lengths_(std::move(lengths)),
        hidden_(std::move(hidden)) {}

  [[nodiscard]] Estimates of_list(int64_t list) const {
    const int64_t head = list / test_.query_blocks(), entry = head / lists_heads(test_);
    const int64_t pooled = test_.heads() / lists_heads(test_), length = lengths_[entry];
    const int64_t first = list % test_.query_blocks() * test_.block.rows;
    const int64_t last = std::min(first + test_.block.rows, test_.queries) - 1;
    Shape queries;
    for (int64_t each = head * pooled; each < (head + 1) * pooled; each++) {
      for (int64_t query = first; query <= last; query++) queries.push_back((each * test_.queries) + query);
    }
    const Values query = mean_of(q_, test_.head_size, queries);

    Estimates estimates;
    const int64_t low = first + length - test_.queries, high = last + length - test_.queries;
    int64_t end = 0;
    for (int64_t key = 0; key < length; key++) {
      if (test_.hides(key, std::clamp(key, low, high))) continue;
      const int64_t block = key / test_.block.cols;
      estimates[block].is_forced |= (key >= low - nearby_ && key <= high + nearby_) || (test_.causal && block == 0);
      end = key + 1;
    }
    for (auto& [block, estimate] : estimates) {
      Shape keys;
      for (int64_t key = block * test_.block.cols; key < std::min((block + 1) * test_.block.cols, end); key++) {
        if (!hidden_[(entry * test_.keys) + key]) keys.push_back((head * pooled / test_.group * test_.keys) + key);
      }
      const Values key = mean_of(k_, test_.head_size, keys);
      estimate.score = (test_.scale_or_default() * std::inner_product(key.begin(), key.end(), query.begin(), 0.0)) +
                       std::log(static_cast<double>(keys.size()));
    }
    return estimates;
  }

 private:
  const AttentionCase& test_;
  int64_t nearby_;
  Values q_, k_;
  Shape lengths_;
  std::vector<bool> hidden_;
};

std::string list_fault(const SelectionCase& test, const Estimates& estimates, const Shape& kept, int64_t most) {
  constexpr double kSlack = 2e-4;
  if (std::ranges::adjacent_find(kept, std::greater_equal{}) != kept.end()) return "is not in ascending order";
  if (!std::ranges::all_of(kept, [&](int64_t block) { return estimates.contains(block); })) return "has unseen blocks";
  double top = -kInfinity, weakest = kInfinity, strongest_left = -kInfinity, total = 0, held = 0;
  int64_t forced = 0;
  for (const auto& [block, estimate] : estimates) top = std::max(top, estimate.score);
  for (const auto& [block, estimate] : estimates) {
    double rank = estimate.score;
    if (estimate.is_forced) rank = kInfinity;
    const double weight = std::exp(estimate.score - top);
    forced += estimate.is_forced ? 1 : 0;
    total += weight;
    if (std::ranges::binary_search(kept, block)) {
      held += weight;
      weakest = std::min(weakest, rank);
    } else {
      strongest_left = std::max(strongest_left, rank);
    }
  }
  if (weakest + kSlack < strongest_left) return text("keeps a score of ", weakest, " and leaves ", strongest_left);

  const auto count = std::ssize(kept);
  if (test.mass == 0 || test.mass == 1 || estimates.empty()) {
    const double density = test.mass + test.density == 0 ? 0.25 : test.mass + test.density;
    const auto share = static_cast<int64_t>(std::ceil((density * static_cast<double>(estimates.size())) - 1e-9));
    const int64_t wanted = std::min(std::max(share, forced), most);
    return count == wanted ? "" : text("should have ", wanted, " blocks");
  }
  if (count < std::min(std::max<int64_t>(forced, 1), most)) return "lacks blocks that are always kept";
  if (count < most && held < (test.mass - kSlack) * total) return text("holds only ", held / total);
  const double spare = held - std::exp(weakest - top);
  return count > forced && spare > (test.mass + kSlack) * total ? text("holds ", spare / total, " with one less") : "";
}

}  // namespace

SelectionCase random_selection_case(const AttentionCase& attention) {
  Random random(attention.seed);
  SelectionCase test{.attention = attention, .counts = random.chance(0.8), .seed = attention.seed};
  (random.chance(0.5) ? test.density : test.mass) = random.pick({0.0, 0.01, 0.1, 0.3, 0.5, 0.9, 1.0});
  test.nearby = random.pick<int64_t>({0, 0, 0, 1, 20, 64, 1000});
  if (random.chance(0.25)) test.most = random.between(0, attention.key_blocks() + 2);
  return test;
}

bsgemm_status SelectionCall::run(void* stream) const {
  bsgemm_attention_options given = options;
  given.stream = stream;
  return bsgemm_select_blocks(q, k, indices, counts, &selection, &given);
}

SelectionTrial::SelectionTrial(int32_t device, const SelectionCase& test)
    : Trial(device, Data::kReals, test.seed), test_(test), table_(test_.attention, operands()) {
  const AttentionCase& a = test_.attention;
  Random& random = operands().random();
  const auto layout = [&] {
    return a.tokens_before_heads ? Layout::kTokensBeforeHeads : a.layout.value_or(any_input_layout(random));
  };
  const auto small_layout = [&] { return a.small_layout.value_or(any_output_layout(random)); };
  q_ = &operands().input("q", a.dtype, {a.batch, a.heads(), a.queries, a.head_size}, layout());
  k_ = &operands().input("k", a.dtype, {a.batch, a.kv_heads, a.keys, a.head_size}, layout());
  const Shape lists{a.batch, lists_heads(a), a.query_blocks()};
  const int64_t most = test.most.value_or(a.key_blocks());
  indices_ = &operands().output("indices", a.integers, joined(lists, {most}), small_layout());
  if (test.counts) counts_ = &operands().output("counts", a.integers, lists, small_layout());
  if (!a.lengths.empty())
    lengths_ = &operands().input("lengths", a.integers, {a.batch}, small_layout()).assign(a.lengths);
  clamped_lengths_ = a.clamped(a.lengths);
  draw();
}

void SelectionTrial::draw() {
  const AttentionCase& a = test_.attention;
  Random& random = operands().random();
  table_.draw(random);
  // A mean of many rows is small, and so would the scores' differences be.
  const double q_size = a.q_size * std::sqrt(std::min<double>(a.block.rows, 64) * std::min<double>(a.block.cols, 64));
  Values q = random_values(q_->count(), Data::kReals, random), k = random_values(k_->count(), Data::kReals, random);
  for (double& value : q) value *= q_size;
  for (int64_t i = 0; i < std::ssize(k) && a.unseen != Unseen::kClean && !k_->repeats(); i++) {
    const int64_t row = i / a.head_size;
    if (row % a.keys >= clamped_lengths_[row / a.keys / a.kv_heads]) k[i] = kNan;
  }
  q_->assign(q);
  stored_k_ = &table_.paged(k_->assign(k));
}

void SelectionTrial::prepare() {
  operands().reset();
  call_ = {.q = q_->view(),
           .k = stored_k_->view(),
           .indices = indices_->view(),
           .counts = counts_ == nullptr ? nullptr : counts_->view(),
           .selection = {sizeof(bsgemm_selection), test_.density, test_.mass, test_.nearby},
           .options = attention_options(test_.attention, lengths_, nullptr)};
  table_.attach(call_.options);
  info_.size = sizeof info_;
  require_ok(bsgemm_query_select_blocks(call_.q, call_.k, call_.indices, call_.counts, &call_.selection, &call_.options,
                                        &info_));
  if (!test_.attention.callers_workspace) return;
  attach(workspace_.emplace(device(), info_.workspace_bytes, kPoison), call_.options);
}

void SelectionTrial::fetch() {
  Trial::fetch();
  overran_workspace_ = workspace_ && !workspace_->guards_are_intact();
}

void SelectionTrial::release() {
  workspace_.reset();
  Trial::release();
}

std::string SelectionTrial::summary() const {
  return text("select_blocks ", info_.kernel, " density=", test_.density, " mass=", test_.mass,
              " nearby=", test_.nearby, test_.attention.describe());
}

std::string SelectionTrial::result_faults() const {
  const Estimator estimator(test_, q_->assigned(), k_->assigned(), clamped_lengths_, table_.hidden());
  const Values indices = indices_->values(), counts = counts_ == nullptr ? Values() : counts_->values();
  const int64_t most = indices_->shape()[3], rows = indices_->shape()[2], heads = indices_->shape()[1];
  int64_t wrong = 0;
  std::string first;
  for (int64_t list = 0; list < test_.attention.batch * heads * rows; list++) {
    Shape kept;
    for (int64_t i = 0; i < most; i++) kept.push_back(static_cast<int64_t>(indices[(list * most) + i]));
    while (!kept.empty() && kept.back() == -1) kept.pop_back();
    std::string fault = list_fault(test_, estimator.of_list(list), kept, most);
    if (!counts.empty() && counts[list] != static_cast<double>(kept.size())) fault += text(" count=", counts[list]);
    if (fault.empty() || wrong++ > 0) continue;
    kept.resize(std::min<size_t>(kept.size(), 24));
    first = text(api_test::describe({list / rows / heads, list / rows % heads, list % rows}), '=',
                 api_test::describe(kept), ' ', fault);
  }
  const int64_t stray = indices_->stray_bytes() + (counts_ == nullptr ? 0 : counts_->stray_bytes());
  return (wrong == 0 ? "" : text(" | ", wrong, " lists are wrong, first ", first)) +
         (stray > 0 || overran_workspace_ ? " | bytes written outside the outputs and the workspace" : "");
}

}  // namespace api_test
