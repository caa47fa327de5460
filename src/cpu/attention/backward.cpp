// The backward pass, which computes the scores again.
//
// A worker that has a whole group makes dq, dk and dv in one sweep of five products. Where the groups are too few for
// the threads, or their keys too many to sum at once, dq comes from tiles of queries and dk and dv from spans of keys,
// in seven. Each sum has the same terms in the same order either way, so the bits do not depend on the threads.
#include <algorithm>

#include "cpu/attention/attention.h"
#include "cpu/attention/scorer.h"

namespace bsgemm::cpu {
namespace {

constexpr int64_t kMostSumBytes = 32 << 20;  // Of one worker's dk and dv.
constexpr int64_t kLeastSpanKeys = 128, kMostSpanKeys = 2048;

template <typename Real>
class alignas(kCacheLine) Worker {  // Aligned, as its neighbours in memory belong to other threads.
 public:
  Worker(Arena& arena, const AttentionBackward& backward, const QueryTiling& tiling, int64_t span_keys,
         const InstructionSet& set)
      : backward_(backward),
        attention_(backward.forward),
        tiling_(tiling),
        set_(set),
        walker_(arena, attention_),
        scorer_(arena, attention_, tiling, set),
        lse_(scorer_.by_lane(arena, 1)),
        delta_(scorer_.by_lane(arena, 1)),
        out_(scorer_.by_lane(arena, attention_.value_size)),
        dout_(scorer_.by_lane(arena, attention_.value_size)),
        dscores_(scorer_.by_lane(arena, KeyChunk::kMostKeys)),
        dq_(scorer_.by_lane(arena, attention_.head_size)),
        q_rows_(arena, tiling.most_queries(), spread_stride<Real>(attention_.head_size)),
        dout_rows_(arena, tiling.most_queries(), spread_stride<Real>(attention_.value_size)),
        dk_(arena, span_keys, round_up(attention_.head_size, kLineElements<Real>)),
        dv_(arena, span_keys, round_up(attention_.value_size, kLineElements<Real>)) {}

  void compute_dq(const QueryTile& tile) { sweep(tile, {0, attention_.keys}, {.dq = true}); }

  /// With `with_dq`, the span is all of the keys.
  void compute_dk_dv(int64_t group, Range span, bool with_dq) {
    const int64_t keys = span.last - span.first;
    std::fill(dk_.row(0), dk_.row(keys), Real{0});
    std::fill(dv_.row(0), dv_.row(keys), Real{0});
    for (int64_t index = 0; index < tiling_.tiles_per_group(); index++) {
      sweep(tiling_.tile(group, index), span, {.dq = with_dq, .dk_dv = true});
    }
    const int64_t entry = group / attention_.kv_heads, head = group % attention_.kv_heads;
    copy(dk_.tile(), rows_of(backward_.dk, entry, head, span.first), {keys, attention_.head_size}, set_);
    copy(dv_.tile(), rows_of(backward_.dv, entry, head, span.first), {keys, attention_.value_size}, set_);
  }

 private:
  struct Wanted {
    bool dq = false, dk_dv = false;
  };

  void sweep(const QueryTile& tile, Range span, Wanted wanted) {
    const int64_t queries = tile.queries(), size = attention_.head_size;
    if (queries == 0) return;
    walker_.start(tile, span);
    KeyChunk chunk = walker_.next();
    if (chunk.keys == 0 && !wanted.dq) return;
    load(tile, wanted);
    for (; chunk.keys > 0; chunk = walker_.next()) {
      const ScoreTile<Real> scores = scorer_.score(chunk);
      scorer_.multiply(scorer_.values().tile(), {chunk.keys, attention_.value_size}, dout_, queries, dscores_.tile(),
                       false);
      scorer_.kernels().differentiate_softmax({scores, dscores_.row(0), lse_.row(0), delta_.row(0)});
      if (wanted.dq) {
        scorer_.multiply(scorer_.keys().tile().transposed(), {size, chunk.keys}, dscores_, queries, dq_.tile(), true);
      }
      if (wanted.dk_dv) add_dk_dv(chunk, queries, span.first);
    }
    if (!wanted.dq) return;
    scorer_.kernels().scale(dq_.row(0), scorer_.scale(), size * dq_.stride());
    for (int64_t query = 0; query < queries; query++) {
      if (lse_.row(0)[query] == kInfinity<Real>) clear_lane(dq_, size, query);
    }
    scorer_.store(dq_, size, backward_.dq);
  }

  void load(const QueryTile& tile, Wanted wanted) {
    const int64_t queries = tile.queries(), head_size = attention_.head_size, value_size = attention_.value_size;
    scorer_.start(tile);
    scorer_.load(attention_.lse, 1, lse_);
    scorer_.load(backward_.dout, value_size, dout_);
    find_delta(queries);
    // A query that sees no key gets probabilities of 0, and nothing that it holds may spoil them.
    for (int64_t query = 0; query < queries; query++) {
      if (lse_.row(0)[query] != -kInfinity<Real>) continue;
      lse_.row(0)[query] = kInfinity<Real>;
      clear_lane(delta_, 1, query);
      clear_lane(scorer_.queries(), head_size, query);
      clear_lane(dout_, value_size, query);
    }
    if (wanted.dq) std::fill(dq_.row(0), dq_.row(head_size), Real{0});
    if (!wanted.dk_dv) return;
    to_rows(scorer_.queries(), {queries, head_size}, q_rows_);
    to_rows(dout_, {queries, value_size}, dout_rows_);
  }

  /// delta = dout . out - dlse, so that a score's gradient is its probability times (dout . v - delta).
  void find_delta(int64_t queries) {
    Real* delta = delta_.row(0);
    std::fill(delta, delta_.row(1), Real{0});
    scorer_.load(attention_.out, attention_.value_size, out_);
    for (int64_t row = 0; row < attention_.value_size; row++) {
      const Real *out = out_.row(row), *dout = dout_.row(row);
      for (int64_t query = 0; query < queries; query++) delta[query] += out[query] * dout[query];
    }
    if (backward_.dlse.data == nullptr) return;
    scorer_.load(backward_.dlse, 1, dscores_);
    scorer_.kernels().add_scaled(delta, dscores_.row(0), -1, queries);
  }

  void add_dk_dv(const KeyChunk& chunk, int64_t queries, int64_t first_key) {
    int64_t row = 0;
    for (const auto [first, last] : chunk.runs) {
      const Extent extent{last - first, queries};
      scorer_.multiply(scorer_.scores().tile().at(row, 0), extent, dout_rows_, attention_.value_size,
                       dv_.tile().at(first - first_key, 0), true);
      scorer_.multiply(dscores_.tile().at(row, 0), extent, q_rows_, attention_.head_size,
                       dk_.tile().at(first - first_key, 0), true);
      row += extent.rows;
    }
  }

  static void clear_lane(const Scratch<Real>& matrix, int64_t rows, int64_t lane) {
    for (int64_t row = 0; row < rows; row++) matrix.row(row)[lane] = 0;
  }

  void to_rows(const Scratch<Real>& lanes, Extent extent, const Scratch<Real>& rows) const {
    if (extent.cols % kLineElements<Real> != 0) std::fill(rows.row(0), rows.row(extent.rows), Real{0});
    copy(lanes.tile().transposed(), rows.tile(), extent, set_);
  }

  const AttentionBackward& backward_;
  const Attention& attention_;
  const QueryTiling& tiling_;
  const InstructionSet& set_;
  KeyWalker walker_;
  Scorer<Real> scorer_;
  Scratch<Real> lse_, delta_, out_, dout_, dscores_, dq_;  ///< With a lane for each query.
  Scratch<Real> q_rows_, dout_rows_, dk_, dv_;             ///< With a row for each query or key.
};

template <typename Real>
void run_by_group(const AttentionBackward& backward, const QueryTiling& tiling, const InstructionSet& set,
                  int threads) {
  const int64_t keys = backward.forward.keys;
  Workers<Worker<Real>> workers(static_cast<int>(std::min<int64_t>(threads, tiling.groups())), backward, tiling, keys,
                                set);
  workers.share(tiling.groups(),
                [&](Worker<Real>& worker, int64_t group) { worker.compute_dk_dv(group, {0, keys}, true); });
}

template <typename Real>
void run_split(const AttentionBackward& backward, const QueryTiling& tiling, const InstructionSet& set, int threads) {
  const int64_t keys = backward.forward.keys, tiles = tiling.tiles_per_group();
  const int64_t even_span = ceil_div(keys, ceil_div(int64_t{2} * threads, tiling.groups()));
  const int64_t span = std::clamp(round_up(even_span, kLeastSpanKeys), kLeastSpanKeys, kMostSpanKeys);
  const int64_t spans = ceil_div(keys, span), key_items = tiling.groups() * spans;
  Workers<Worker<Real>> workers(threads, backward, tiling, span, set);
  // The spans take longer, so they go first.
  workers.share(key_items + tiling.groups() * tiles, [&](Worker<Real>& worker, int64_t item) {
    if (item < key_items) {
      const int64_t first = item % spans * span;
      worker.compute_dk_dv(item / spans, {first, std::min(first + span, keys)}, false);
    } else {
      worker.compute_dq(tiling.tile((item - key_items) / tiles, (item - key_items) % tiles));
    }
  });
}

}  // namespace

void run_attention_backward(const AttentionBackward& backward, const InstructionSet& set, int threads) {
  const Attention& attention = backward.forward;
  const QueryTiling tiling(attention);
  threads = threads_for(threads, 2.5 * tiling.operations());
  with_real(attention.q.dtype, [&]<typename Real>(Real) {
    const int64_t row =
        round_up(attention.head_size, kLineElements<Real>) + round_up(attention.value_size, kLineElements<Real>);
    const bool fits = attention.keys * row * int64_t{sizeof(Real)} <= kMostSumBytes;
    if (fits && 5 * round_up(tiling.groups(), threads) <= 7 * tiling.groups()) {
      run_by_group<Real>(backward, tiling, set, threads);
    } else {
      run_split<Real>(backward, tiling, set, threads);
    }
  });
}

}  // namespace bsgemm::cpu
