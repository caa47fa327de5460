#include "cuda/schedule/grouping.h"

#include <algorithm>
#include <numeric>
#include <type_traits>
#include <utility>

#include "core/portable.h"
#include "cuda/schedule/popcount.h"

namespace bsgemm::schedule {
namespace {

constexpr size_t kWordsCompared = 400'000;  // About a third of a millisecond.

BSGEMM_COUNTS_BITS inline int count_shared(const uint64_t* a, const uint64_t* b, size_t words) {
  int count = 0;
  for (size_t w = 0; w < words; w++) count += __builtin_popcountll(a[w] & b[w]);
  return count;
}

/// Calls `body(words)`, with a constant for the shortest footprints. A loop over so few words takes longer than they
/// do.
template <typename Body>
auto with_words(const Footprints& footprints, Body body) {
  const size_t words = footprints[0].size();
  if (words == 1) return body(std::integral_constant<size_t, 1>{});
  if (words == 2) return body(std::integral_constant<size_t, 2>{});
  if (words == 4) return body(std::integral_constant<size_t, 4>{});
  return body(words);
}

/// The place of the first candidate that shares the most with `united`.
template <typename Words>
BSGEMM_COUNTS_BITS size_t find_closest(const Footprints& footprints, std::span<const int32_t> candidates,
                                       const uint64_t* united, Words words) {
  const uint64_t* items = footprints[0].data();
  size_t closest = 0;
  int most = 0;
  for (size_t place = 0; place < candidates.size(); place++) {
    const int shared = count_shared(items + candidates[place] * words, united, words);
    if (shared > most) {
      most = shared;
      closest = place;
    }
  }
  return closest;
}

/// Swaps items between groups where that shrinks the two footprints in sum, and makes neither the largest of all.
class Swapper {
 public:
  /// What trying every two items once costs, in words compared.
  static int64_t pass_work(const Footprints& footprints) {
    return int64_t{footprints.items()} * footprints.items() * (std::ssize(footprints[0]) + 2);
  }

  Swapper(const Footprints& footprints, Groups& groups)
      : footprints_(footprints),
        members_(groups.members),
        size_(groups.size),
        fellows_(footprints.items(), footprints.positions()),
        shared_(footprints.items()) {
    for (int32_t place = 0; place < footprints.items(); place += size_) {
      survey_group(place);
      largest_ = std::max(largest_, size_with(place, members_[place]));
    }
  }

  /// Swaps that gain nothing open the way for some that do, but must not stir up groups that are all alike.
  void run() {
    const auto gains = [&](int least_gain) {
      return with_words(footprints_, [&](auto words) { return gains_in_pass(least_gain, words); });
    };
    int misses = gains(1) ? 0 : 2;
    while (misses < 2 && work_left_ >= pass_work(footprints_)) misses = gains(0) ? 0 : misses + 1;
  }

 private:
  struct Partner {
    int32_t place;
    int gain;
  };

  /// The first place from `b` on, in a group before a's, whose item it would pay to swap for a's. -1 if there is none.
  template <typename Words>
  [[nodiscard]] BSGEMM_COUNTS_BITS Partner find_partner(int32_t a, int32_t b, int least_gain, Words words) const {
    const uint64_t *items = footprints_[0].data(), *fellows = fellows_[0].data();
    const uint64_t *own = items + members_[a] * words, *own_fellows = fellows + a * words;
    for (const int32_t earlier = a - a % size_; b < earlier; b++) {
      const int gain = count_shared(own_fellows, items + members_[b] * words, words) +
                       count_shared(fellows + b * words, own, words) - shared_[a] - shared_[b];
      if (gain >= least_gain) [[unlikely]]
        return {b, gain};
    }
    return {-1, 0};
  }

  /// It starts with the last items, which had the least choice of fellows.
  template <typename Words>
  bool gains_in_pass(int least_gain, Words words) {
    bool gained = false;
    for (int32_t a = footprints_.items() - 1; a >= size_ && work_left_ > 0; a--) {
      for (Partner b = find_partner(a, 0, least_gain, words); b.place >= 0;
           b = find_partner(a, b.place + 1, least_gain, words)) {
        if (try_swap(a, b.place)) gained |= b.gain > 0;
      }
    }
    work_left_ -= pass_work(footprints_);
    return gained;
  }

  BSGEMM_COUNTS_BITS bool try_swap(int32_t a, int32_t b) {
    work_left_ -= int64_t{4} * size_ * size_ * (std::ssize(footprints_[0]) + 2);
    if (std::max(size_with(a, members_[b]), size_with(b, members_[a])) > largest_) return false;
    std::swap(members_[a], members_[b]);
    survey_group(a);
    survey_group(b);
    return true;
  }

  [[nodiscard]] int overlap(int32_t place, int32_t item) const {
    return count_shared(fellows_[place].data(), footprints_[item].data(), footprints_[item].size());
  }
  [[nodiscard]] int size_with(int32_t place, int32_t item) const {
    return fellows_.size(place) + footprints_.size(item) - overlap(place, item);
  }

  void survey_group(int32_t any_place) {
    const int32_t first = any_place - any_place % size_;
    const int32_t end = std::min(first + size_, footprints_.items());
    for (int32_t place = first; place < end; place++) {
      fellows_.clear(place);
      for (int32_t other = first; other < end; other++) {
        if (other != place) fellows_.unite(place, footprints_, members_[other]);
      }
      shared_[place] = overlap(place, members_[place]);
    }
  }

  const Footprints& footprints_;
  std::span<int32_t> members_;
  int size_, largest_ = 0;
  Footprints fellows_;       ///< For each place, what the rest of its group touches,
  std::vector<int> shared_;  ///< and how much of that its own item does.
  int64_t work_left_ = kWordsCompared;
};

}  // namespace

Footprints::Footprints(int32_t items, int32_t positions)
    : items_(items),
      positions_(positions),
      words_(std::clamp<size_t>(ceil_div(positions, 64), 1, kMostWords)),
      bits_(items * words_) {}

void Footprints::unite(int32_t item, const Footprints& other, int32_t other_item) {
  for (size_t w = 0; w < words_; w++) bits_[item * words_ + w] |= other[other_item][w];
}

void Footprints::clear(int32_t item) { std::fill_n(&bits_[item * words_], words_, 0); }

int Footprints::size(int32_t item) const { return count_shared((*this)[item].data(), (*this)[item].data(), words_); }

Grouper::Grouper(const Footprints& footprints) : footprints_(footprints), order_(footprints.items()) {
  std::vector<int> sizes(order_.size());
  for (int32_t item = 0; item < footprints.items(); item++) sizes[item] = footprints.size(item);
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::sort(order_, {}, [&](int32_t item) { return std::pair(-sizes[item], item); });

  constexpr size_t kLeastWindow = 16;
  const size_t words = order_.empty() ? 1 : footprints[0].size() * order_.size();
  window_ = std::max(kWordsCompared / words, kLeastWindow);
}

void Grouper::start_group() { united_.fill(0); }

int32_t Grouper::grow() {
  const auto candidates = std::span(order_).subspan(next_, std::min(window_, order_.size() - next_));
  const auto find = [&](auto words) { return find_closest(footprints_, candidates, united_.data(), words); };
  const size_t closest = united_size() == 0 ? 0 : with_words(footprints_, find);
  std::rotate(candidates.data(), candidates.data() + closest, candidates.data() + closest + 1);
  const int32_t item = order_[next_++];
  const std::span<const uint64_t> bits = footprints_[item];
  for (size_t w = 0; w < bits.size(); w++) united_[w] |= bits[w];
  return item;
}

int Grouper::united_size() const { return count_shared(united_.data(), united_.data(), united_.size()); }

Groups group_in_order(int32_t items, int size) {
  Groups groups{size, std::vector<int32_t>(round_up(items, size), -1)};
  std::iota(groups.members.begin(), groups.members.begin() + items, 0);
  return groups;
}

Groups group_by_overlap(const Footprints& footprints, int size) {
  Groups groups = group_in_order(footprints.items(), size);
  if (size == 1) return groups;
  Grouper grouper(footprints);
  for (int32_t place = 0; place < footprints.items(); place++) {
    if (place % size == 0) grouper.start_group();
    groups.members[place] = grouper.grow();
  }
  if (groups.count() > 1 && std::cmp_less_equal(Swapper::pass_work(footprints), kWordsCompared)) {
    Swapper(footprints, groups).run();
  }
  return groups;
}

Footprints unite_groups(const Footprints& footprints, const Groups& groups) {
  Footprints united(groups.count(), footprints.positions());
  for (int32_t group = 0; group < groups.count(); group++) {
    for (const int32_t member : groups[group]) {
      if (member >= 0) united.unite(group, footprints, member);
    }
  }
  return united;
}

}  // namespace bsgemm::schedule
