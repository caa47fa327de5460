// The choice of attention's blocks from pooled queries and keys, as the back ends see it.
#pragma once

#include <cstdint>
#include <limits>

#include "core/attention.h"

namespace bsgemm {

/// The key blocks that one query block chooses among.
struct Candidates {
  Range queries;
  Range blocks;          ///< Those with a key that some query may see. If there are none, it is {0, 0}.
  Range near;            ///< Blocks that are always kept, where they are candidates.
  int64_t last_key = 0;  ///< The keys from here on, which can cut the last candidate short, are not pooled.
  int64_t quota = 0;     ///< How many to keep, unless fewer hold the mass.
  int64_t forced = 0;    ///< How many to keep even then. They are the first by rank.
};

/// A candidate's score is scale * (mean query . mean key) + log(keys pooled), or minus infinity with no keys, and
/// exp(score) is its estimated attention. Candidates are taken by descending rank(), the later of equals first, until
/// there are `quota`, or at least `forced` that hold `mass` of the estimate. They are listed in ascending order.
struct Selection {
  Attention attention;  ///< Its v, out, lse and pattern have no meaning.
  int64_t heads = 0;    ///< Of the lists: the attention's heads, or its kv_heads, which pools a group's queries.
  int64_t most = 0;     ///< The places in a list, which may be 0. Those left over get -1.
  double density = 1;   ///< Above 0, up to 1.
  double mass = 1;      ///< Likewise. At 1 it never ends a list.
  int64_t nearby = 0;   ///< Keys on each side of a query block's positions whose blocks are `near`; 0 to 2^32.
  bool keeps_first = false;
  HeadView indices;  ///< [batch, heads, query blocks, most] of integers.
  HeadView counts;   ///< Optional: [batch, heads, query blocks] of integers.

  [[nodiscard]] BSGEMM_PORTABLE Candidates candidates(int64_t query_block, int64_t length) const {
    const Attention& a = attention;
    const Range queries{query_block * a.block_q, lesser((query_block + 1) * a.block_q, a.queries)};
    const Range keys = a.keys_seen(queries, length);
    if (keys.first >= keys.last) return {.queries = queries};
    const Range blocks = blocks_of(keys);
    const int64_t shift = length - a.queries;
    const Range close{greater(queries.first + shift - nearby, keys.first),
                      lesser(queries.last + shift + nearby, keys.last)};
    const Range near = close.first < close.last ? blocks_of(close) : Range{};
    const bool adds_first = keeps_first && blocks.first == 0 && !near.contains(0);
    const int64_t forced = near.last - near.first + (adds_first ? 1 : 0);
    // Rounded up, but not from an error in the last place, as in 0.1 * 30.
    const auto share = static_cast<int64_t>(density * static_cast<double>(blocks.last - blocks.first) * (1 - 0x1p-40));
    return {queries, blocks, near, keys.last, lesser(greater(share + 1, forced), most), lesser(forced, most)};
  }

  /// Infinity for a block that is always kept. NaN comes next, so that it reaches the result as in dense attention.
  template <typename Real>
  [[nodiscard]] BSGEMM_PORTABLE Real rank(const Candidates& row, int64_t block, Real score) const {
    if (row.near.contains(block) || (keeps_first && block == 0)) return std::numeric_limits<Real>::infinity();
    return score < std::numeric_limits<Real>::max() ? score : std::numeric_limits<Real>::max();
  }

 private:
  [[nodiscard]] BSGEMM_PORTABLE Range blocks_of(Range keys) const {
    return {keys.first / attention.block_k, ceil_div(keys.last, attention.block_k)};
  }
  BSGEMM_PORTABLE static int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
  BSGEMM_PORTABLE static int64_t greater(int64_t a, int64_t b) { return a < b ? b : a; }
};

}  // namespace bsgemm
