// The forward pass: an online softmax over the chunks of keys that a tile of queries sees.
#include <algorithm>
#include <cmath>

#include "cpu/attention/attention.h"
#include "cpu/attention/scorer.h"

namespace bsgemm::cpu {
namespace {

template <typename Real>
class alignas(kCacheLine) Worker {  // Aligned, as its neighbours in memory belong to other threads.
 public:
  Worker(Arena& arena, const Attention& attention, const QueryTiling& tiling, const InstructionSet& set)
      : attention_(attention),
        walker_(arena, attention),
        scorer_(arena, attention, tiling, set),
        maxima_(scorer_.by_lane(arena, 1)),
        totals_(scorer_.by_lane(arena, 1)),
        sums_(scorer_.by_lane(arena, attention.value_size)) {}

  void compute(const QueryTile& tile) {
    if (tile.queries() == 0) return;
    const int64_t size = attention_.value_size;
    scorer_.start(tile);
    std::fill(maxima_.row(0), maxima_.row(1), -kInfinity<Real>);
    std::fill(totals_.row(0), totals_.row(1), Real{0});
    std::fill(sums_.row(0), sums_.row(size), Real{0});
    walker_.start(tile, {0, attention_.keys});
    for (KeyChunk chunk = walker_.next(); chunk.keys > 0; chunk = walker_.next()) {
      scorer_.kernels().advance_softmax({scorer_.score(chunk), maxima_.row(0), totals_.row(0), sums_.row(0), size});
      scorer_.multiply(scorer_.values().tile().transposed(), {size, chunk.keys}, scorer_.scores(), tile.queries(),
                       sums_.tile(), true);
    }
    finish(tile.queries());
  }

 private:
  void finish(int64_t queries) {
    const Real* totals = totals_.row(0);
    for (int64_t row = 0; row < attention_.value_size; row++) {
      Real* sums = sums_.row(row);
      for (int64_t i = 0; i < queries; i++) sums[i] = totals[i] == 0 ? 0 : sums[i] / totals[i];
    }
    scorer_.store(sums_, attention_.value_size, attention_.out);
    if (attention_.lse.data == nullptr) return;
    for (int64_t i = 0; i < queries; i++) maxima_.row(0)[i] += totals[i] == 0 ? 0 : std::log(totals[i]);
    scorer_.store(maxima_, 1, attention_.lse);
  }

  const Attention& attention_;
  KeyWalker walker_;
  Scorer<Real> scorer_;
  Scratch<Real> maxima_, totals_, sums_;
};

}  // namespace

CallInfo describe_attention(const Attention& attention) {
  return {.tile_rows = static_cast<int32_t>(QueryTiling(attention).most_queries()),
          .tile_cols = static_cast<int32_t>(attention.value_size)};
}

void run_attention(const Attention& attention, const InstructionSet& set, int threads) {
  if (QueryTiling(attention).most_queries() <= lanes_of(set, attention.q.dtype) / 2) {
    run_attention_decode(attention, set, threads);
  } else {
    with_real(attention.q.dtype, [&]<typename Real>(Real) { compute_tiles<Worker<Real>>(attention, set, threads); });
  }
}

}  // namespace bsgemm::cpu
