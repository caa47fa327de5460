// Grouping of items that touch the same data, so that a group loads it once.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace bsgemm::schedule {

/// For each item, the set of positions that it touches. Positions past 1024 fold onto earlier ones, which keeps the
/// work linear. Footprints therefore steer choices and estimates, and never decide what is computed.
class Footprints {
 public:
  static constexpr size_t kMostWords = 16;

  Footprints(int32_t items, int32_t positions);

  void add(int32_t item, int32_t position) {
    const size_t folded = static_cast<size_t>(position) % (kMostWords * 64);
    bits_[item * words_ + folded / 64] |= uint64_t{1} << (folded % 64);
  }
  void clear(int32_t item);
  /// Adds an item of another set over the same positions.
  void unite(int32_t item, const Footprints& other, int32_t other_item);

  [[nodiscard]] int32_t items() const { return items_; }
  [[nodiscard]] int32_t positions() const { return positions_; }
  [[nodiscard]] int size(int32_t item) const;
  [[nodiscard]] std::span<const uint64_t> operator[](int32_t item) const { return {&bits_[item * words_], words_}; }

 private:
  int32_t items_, positions_;
  size_t words_;
  std::vector<uint64_t> bits_;
};

/// Hands out every item once, a group at a time. A group starts with the largest item left, and grows by the one
/// that shares the most with it among a bounded number of the next largest.
class Grouper {
 public:
  explicit Grouper(const Footprints& footprints);

  [[nodiscard]] bool done() const { return next_ == order_.size(); }
  void start_group();
  /// Adds an item to the group and returns it.
  int32_t grow();
  /// Takes back the latest `count` items. The group cannot grow after this.
  void give_back(size_t count) { next_ -= count; }
  /// The size of the group's footprint.
  [[nodiscard]] int united_size() const;

 private:
  const Footprints& footprints_;
  std::vector<int32_t> order_;
  size_t next_ = 0, window_;
  std::array<uint64_t, Footprints::kMostWords> united_{};
};

/// Groups of one size, stored one after another. The last is padded with -1.
struct Groups {
  int size = 1;
  std::vector<int32_t> members;

  [[nodiscard]] int32_t count() const { return static_cast<int32_t>(members.size() / size); }
  [[nodiscard]] std::span<const int32_t> operator[](int32_t group) const {
    return std::span(members).subspan(static_cast<size_t>(group) * size, size);
  }
};

Groups group_in_order(int32_t items, int size);
/// The Grouper's groups, improved by swaps if the items are few enough.
Groups group_by_overlap(const Footprints& footprints, int size);

/// Each group's footprint.
Footprints unite_groups(const Footprints& footprints, const Groups& groups);

}  // namespace bsgemm::schedule
