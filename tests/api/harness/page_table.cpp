#include "harness/page_table.h"

#include <algorithm>
#include <numeric>

namespace api_test {

PageTable::PageTable(const AttentionCase& test, Operands& operands) : test_(test), operands_(operands) {
  if (test.page_size == 0) return;
  constexpr int64_t kSparePages = 3;
  const Layout layout = test.small_layout.value_or(any_output_layout(operands.random()));
  entries_ = &operands.input("page_table", test.integers, {test.batch, test.keys / test.page_size}, layout);
  pages_ = entries_->count() + kSparePages;
}

void PageTable::draw(Random& random) {
  if (entries_ == nullptr) return;
  Values pages(static_cast<size_t>(pages_));
  std::iota(pages.begin(), pages.end(), 0.0);
  random.shuffle(pages);
  pages.resize(static_cast<size_t>(entries_->count()));
  const double far = test_.integers == BSGEMM_I64 ? 0x1p32 : 0x1p31 - 1;
  for (double& page : pages) {
    if (test_.junk && random.chance(0.15)) page = random.pick({-1.0, static_cast<double>(pages_), far, -0x1p31});
  }
  entries_->assign(pages);
}

int64_t PageTable::page_of(const Values& entries, int64_t entry, int64_t key) const {
  const auto page = static_cast<int64_t>(entries[((entry * test_.keys) + key) / test_.page_size]);
  return page >= 0 && page < pages_ ? page : -1;
}

std::vector<bool> PageTable::hidden() const {
  std::vector<bool> hidden(static_cast<size_t>(test_.batch * test_.keys));
  if (entries_ == nullptr) return hidden;
  const Values entries = entries_->assigned();
  for (int64_t i = 0; i < std::ssize(hidden); i++) hidden[i] = page_of(entries, i / test_.keys, i % test_.keys) < 0;
  return hidden;
}

Tensor& PageTable::paged(Tensor& cache) {
  if (entries_ == nullptr) return cache;
  const int64_t heads = test_.kv_heads, size = test_.page_size, cols = cache.shape().back();
  auto pool = std::ranges::find(pools_, &cache, &decltype(pools_)::value_type::first);
  if (pool == pools_.end()) {
    const Layout layout = test_.tokens_before_heads ? Layout::kTokensBeforeHeads
                                                    : test_.layout.value_or(any_output_layout(operands_.random()));
    pool = pools_.emplace(pool, &cache, &operands_.input("pages", test_.dtype, {pages_, heads, size, cols}, layout));
  }
  const Values entries = entries_->assigned(), rows = cache.assigned();
  Values values(static_cast<size_t>(pool->second->count()), kNan);
  for (int64_t row = 0; row < test_.batch * heads * test_.keys; row++) {
    const int64_t key = row % test_.keys, head = row / test_.keys % heads;
    const int64_t page = page_of(entries, row / test_.keys / heads, key);
    if (page < 0) continue;
    const int64_t target = (((page * heads) + head) * size) + (key % size);
    std::copy_n(rows.begin() + (row * cols), cols, values.begin() + (target * cols));
  }
  return pool->second->assign(values);
}

void PageTable::attach(bsgemm_attention_options& options) const {
  if (entries_ != nullptr) options.page_table = entries_->view();
}

}  // namespace api_test
