// Collects the distinct chunks that some tiles touch, in order.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "core/portable.h"

namespace bsgemm::schedule {

/// A set of bits to fill and empty many times, each in time that grows with its members and not with their range.
class IndexSet {
 public:
  explicit IndexSet(size_t range) : words_(ceil_div(range, 64)), used_words_(words_.size() + 1) {}

  /// Takes no branch, since one on a random pattern would mostly mispredict.
  void add(uint32_t index) {
    const uint64_t before = words_[index / 64];
    words_[index / 64] = before | uint64_t{1} << index % 64;
    used_words_[used_count_] = static_cast<int32_t>(index / 64);
    used_count_ += before == 0 ? 1 : 0;
  }

  /// Empties the set into `members`, which it replaces, in ascending order.
  void move_to(std::vector<int32_t>& members) {
    const auto used = std::span(used_words_).first(std::exchange(used_count_, 0));
    if (used.size() > 1) std::ranges::sort(used);
    members.clear();
    for (const int32_t word : used) {
      for (uint64_t bits = std::exchange(words_[word], 0); bits != 0; bits &= bits - 1) {
        members.push_back(64 * word + std::countr_zero(bits));
      }
    }
  }

 private:
  std::vector<uint64_t> words_;
  std::vector<int32_t> used_words_;
  size_t used_count_ = 0;
};

}  // namespace bsgemm::schedule
