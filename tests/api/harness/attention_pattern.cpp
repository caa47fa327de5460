#include "harness/attention_pattern.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace api_test {
namespace {

constexpr int64_t kJunkPlaces = 5;

int64_t blocks_in_even_row(const AttentionCase& test) {
  const int64_t count = std::llround(test.density * static_cast<double>(test.key_blocks()));
  return std::min(std::max<int64_t>(count, 1), test.key_blocks());
}

int64_t width_of(const AttentionCase& test) {
  if (test.form == Form::kMask) return test.key_blocks();
  const bool is_even = test.lists == Lists::kEven || test.lists == Lists::kBand;
  return (is_even ? blocks_in_even_row(test) : test.key_blocks()) + (test.junk ? kJunkPlaces : 0);
}

Shape rows_of(const AttentionCase& test) {
  const int64_t heads[] = {1, test.kv_heads, test.heads()};
  return {test.pattern_for_each_entry ? test.batch : 1, heads[static_cast<size_t>(test.pattern_heads)],
          test.query_blocks()};
}

/// In 64 bits, some would name a block if they were cut to 32.
double out_of_range(const AttentionCase& test, Random& random) {
  const auto blocks = static_cast<double>(test.key_blocks());
  if (test.integers == BSGEMM_I64 && random.chance(0.5)) return random.pick({0x1p32, 0x1p32 + 1, -0x1p32, -0x1p63});
  return random.pick({-1.0, -2.0, blocks, blocks + 1, 0x1p16 + blocks, 0x1p31 - 1, -0x1p31});
}

}  // namespace

AttentionPattern::AttentionPattern(const AttentionCase& test, Operands& operands)
    : test_(test), rows_(rows_of(test)), width_(width_of(test)) {
  if (test.form == Form::kNone) return;
  Shape rows = rows_;
  while (test.drops_leading_ones && rows.size() > 1 && rows.front() == 1) rows.erase(rows.begin());
  const auto layout = [&] { return test.small_layout.value_or(any_input_layout(operands.random())); };
  const bool is_mask = test.form == Form::kMask;
  entries_ = &operands.input(is_mask ? "mask" : "indices", is_mask ? BSGEMM_BOOL : test.integers,
                             joined(rows, {width_}), layout());
  if (test.form == Form::kCounted) counts_ = &operands.input("counts", test.integers, rows, layout());
}

Values AttentionPattern::draw_blocks(int64_t query_block, bool is_full, Random& random) const {
  Values blocks(static_cast<size_t>(test_.key_blocks()));
  std::iota(blocks.begin(), blocks.end(), 0.0);
  if (is_full || blocks.empty()) return blocks;
  if (test_.lists == Lists::kRandom || test_.lists == Lists::kSkewed) {
    const double always = test_.lists == Lists::kSkewed ? 0 : -1;
    std::erase_if(blocks, [&](double block) { return block != always && !random.chance(test_.density); });
    return blocks;
  }
  const int64_t position = (query_block * test_.block.rows) + test_.keys - test_.queries;
  const int64_t diagonal = std::max<int64_t>(position, 0) / test_.block.cols;
  const auto distance = [&](double block) { return std::abs(block - static_cast<double>(diagonal)); };
  random.shuffle(blocks);
  if (test_.lists == Lists::kBand) std::ranges::sort(blocks, {}, distance);
  std::iter_swap(blocks.begin(), std::ranges::min_element(blocks, {}, distance));
  blocks.resize(static_cast<size_t>(blocks_in_even_row(test_)));
  std::ranges::sort(blocks);
  return blocks;
}

double AttentionPattern::write_row(Values blocks, double* row, Random& random) const {
  if (test_.form == Form::kMask) {
    for (const double block : blocks) row[std::llround(block)] = test_.junk ? random.pick({1, 2, -1, -128}) : 1;
    return 0;
  }
  const Values listed = blocks;
  if (test_.junk) {
    for (int64_t left = random.between(0, kJunkPlaces); left > 0; left--) {
      blocks.push_back(listed.empty() || random.chance(0.5) ? out_of_range(test_, random) : random.pick(listed));
    }
    random.shuffle(blocks);
  }
  const auto count = static_cast<double>(blocks.size());
  // Past a count lie blocks that would change the result.
  while (std::ssize(blocks) < width_) {
    blocks.push_back(counts_ == nullptr ? -1 : static_cast<double>(random.between(0, test_.key_blocks())));
  }
  std::ranges::copy(blocks, row);
  return test_.junk && random.chance(0.1) ? out_of_range(test_, random) : count;
}

void AttentionPattern::draw(Random& random) {
  if (entries_ == nullptr) return;
  const int64_t side = test_.query_blocks();
  const int64_t full_row = random.between(0, std::max<int64_t>(side, 1) - 1);
  Values entries(static_cast<size_t>(entries_->count())), counts;
  for (int64_t row = 0; row < element_count(rows_); row++) {
    const bool is_full = test_.lists == Lists::kSkewed && (row % side == full_row || row % side == side - 1);
    counts.push_back(write_row(draw_blocks(row % side, is_full, random), entries.data() + (row * width_), random));
  }
  entries_->assign(entries);
  if (counts_ != nullptr) counts_->assign(counts);
}

void AttentionPattern::attach(bsgemm_attention_options& options) const {
  if (entries_ != nullptr) (test_.form == Form::kMask ? options.mask : options.indices) = entries_->view();
  if (counts_ != nullptr) options.counts = counts_->view();
}

std::vector<bool> AttentionPattern::present() const {
  const int64_t side = test_.query_blocks(), blocks = test_.key_blocks(), heads = test_.heads();
  std::vector<bool> present(static_cast<size_t>(test_.batch * heads * side * blocks), entries_ == nullptr);
  if (entries_ == nullptr) return present;
  const Values entries = entries_->assigned(), counts = counts_ == nullptr ? Values() : counts_->assigned();
  for (int64_t row = 0; row < test_.batch * heads * side; row++) {
    const int64_t entry = row / side / heads % rows_[0], head = row / side % heads * rows_[1] / heads;
    const int64_t source = (((entry * rows_[1]) + head) * side) + (row % side);
    for (int64_t place = 0; place < width_ && (counts.empty() || static_cast<double>(place) < counts[source]);
         place++) {
      const double value = entries[(source * width_) + place];
      if (test_.form == Form::kMask) {
        present[(row * blocks) + place] = value != 0;
      } else if (value >= 0 && value < static_cast<double>(blocks)) {
        present[(row * blocks) + std::llround(value)] = true;
      }
    }
  }
  return present;
}

}  // namespace api_test
