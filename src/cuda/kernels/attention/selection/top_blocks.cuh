// Cuts one list, in a warp. It bisects for the lowest rank that is kept, which needs no sort and no room to sort in.
#pragma once

#include <cmath>
#include <cstdint>
#include <cuda/std/bit>
#include <type_traits>

#include "core/selection.h"
#include "cuda/ptx/sm80/warp.cuh"

namespace bsgemm::cuda::selection {

template <typename Real>
class TopBlocks {
 public:
  /// A rank as an integer of the same order, above 0.
  using Key = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;

  /// `scores` has one for each key block, and is overwritten. `keys` has as much room.
  __device__ TopBlocks(const Selection& selection, const Candidates& row, Real* scores, Key* keys)
      : row_(row),
        count_(static_cast<int32_t>(row.blocks.last - row.blocks.first)),
        by_mass_(selection.mass < 1),
        weights_(scores + row.blocks.first),
        keys_(keys) {
    const auto key_at = [&](int32_t at, Real score) {
      return key_of(selection.rank(row, row.blocks.first + at, score));
    };
#pragma unroll
    for (int i = 0, at = lane_index(); i < kHeld; i++, at += 32) {
      const Key key = key_at(at, weights_[min(at, count_ - 1)]);
      held_[i] = at < count_ ? key : 0;
    }
    for (int32_t at = 32 * kHeld + lane_index(); at < count_; at += 32) keys_[at] = key_at(at, weights_[at]);
    if (!by_mass_) return;
    Real top = -INFINITY;
    for (int32_t at = lane_index(); at < count_; at += 32) top = fmax(top, weights_[at]);
    top = reduce_lanes(32, top, [](Real a, Real b) { return fmax(a, b); });
    Real all = 0;
    for (int32_t at = lane_index(); at < count_; at += 32) all += weights_[at] = exp(weights_[at] - top);
    wanted_mass_ = static_cast<Real>(selection.mass) * warp_sum(all);
  }

  /// Calls `keep(place, block)` for the chosen blocks in ascending order, and returns how many they are.
  template <typename Keep>
  __device__ int32_t choose(Keep keep) {
    enough_ = count_;
    Key lowest = 0;
    for (Key bit = Key{1} << (8 * sizeof(Key) - 1); bit != 0 && !is_settled(); bit /= 2) {
      if (is_enough([&](Key key, int32_t /*at*/) { return key >= (lowest | bit); })) lowest |= bit;
    }
    int32_t earliest = 0;  // Of those whose rank is the lowest.
    const auto from = [&](int32_t first) {
      return [&, first](Key key, int32_t at) { return key > lowest || (key == lowest && at >= first); };
    };
    for (int32_t bit = 1 << (31 - __clz(count_)); bit != 0 && !is_settled(); bit /= 2) {
      if (is_enough(from(earliest | bit))) earliest |= bit;
    }
    int32_t places = 0;
    for_each([&](Key key, int32_t at) {
      const bool is_kept = key != 0 && from(earliest)(key, at);
      const uint32_t lanes = ballot(is_kept);
      if (is_kept) keep(places + __popc(lanes & ((1U << lane_index()) - 1)), row_.blocks.first + at);
      places += __popc(lanes);
    });
    return places;
  }

 private:
  static constexpr int kHeld = 16;  ///< A lane's first keys stay in registers.

  __device__ static Key key_of(Real rank) {
    constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
    const auto bits = ::cuda::std::bit_cast<Key>(rank == 0 ? Real{0} : rank);
    return (bits & kSign) != 0 ? ~bits : bits | kSign;
  }
  __device__ static Real warp_sum(Real value) {
    return reduce_lanes(32, value, [](Real a, Real b) { return a + b; });
  }

  /// The whole warp calls `visit(key, at)` together. Past the last candidate, the key is 0.
  template <typename Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kHeld; i++) visit(held_[i], 32 * i + lane_index());
#pragma unroll 2
    for (int32_t first = 32 * kHeld; first < count_; first += 32)
      visit(first + lane_index() < count_ ? keys_[first + lane_index()] : 0, first + lane_index());
  }

  /// Whether the smallest set found to be enough is the answer.
  [[nodiscard]] __device__ bool is_settled() const {
    return enough_ == too_few_ + 1 || (!by_mass_ && enough_ == row_.quota);
  }

  template <typename Includes>
  __device__ __forceinline__ bool is_enough(Includes includes) {
    int32_t count = 0;
    Real mass = 0;
    for_each([&](Key key, int32_t at) { count += includes(key, at) ? 1 : 0; });
    if (by_mass_) for_each([&](Key key, int32_t at) { mass += includes(key, at) ? weights_[at] : 0; });
    count = __reduce_add_sync(kAllLanes, count);
    const bool suffices = count >= row_.quota || (by_mass_ && count >= row_.forced && warp_sum(mass) >= wanted_mass_);
    (suffices ? enough_ : too_few_) = count;
    return suffices;
  }

  const Candidates& row_;
  int32_t count_, enough_ = 0, too_few_ = 0;
  bool by_mass_;
  Real wanted_mass_ = 0;
  Real* weights_;
  Key* keys_;
  Key held_[kHeld];
};

}  // namespace bsgemm::cuda::selection
