// The forward pass for tiles of so few queries that most lanes would idle. Here a vector runs along the keys.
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
        set_(set),
        kernels_(kernels_of<Real>(set)),
        walker_(arena, attention),
        queries_(arena, tiling.most_queries(), spread_stride<Real>(attention.head_size)),
        scores_(arena, tiling.most_queries(), KeyChunk::kMostKeys),
        sums_(arena, tiling.most_queries(), spread_stride<Real>(attention.value_size)),
        keys_(arena, KeyChunk::kMostKeys, spread_stride<Real>(attention.head_size)),
        values_(arena, KeyChunk::kMostKeys, spread_stride<Real>(attention.value_size)) {}

  void compute(const QueryTile& tile) {
    if (tile.queries() == 0) return;
    start(tile);
    const StreamKernels<Real>& stream = kernels_of<Real>(set_, kDTypeOf<Real>).stream;
    for (KeyChunk chunk = walker_.next(); chunk.keys > 0; chunk = walker_.next()) {
      gather(attention_, attention_.k, attention_.head_size, chunk, keys_.tile(), set_);
      gather(attention_, attention_.v, attention_.value_size, chunk, values_.tile(), set_);
      clear(scores_, tile.queries());
      add_product(stream.along_terms, queries_, keys_, {whole(attention_.head_size), whole(chunk.keys)}, scores_);
      for (int64_t query = 0; query < tile.queries(); query++) {
        hide_keys(chunk, query);
        kernels_.advance_row_softmax({scores_.row(query), chunk.keys, &maxima_[query], &totals_[query],
                                      sums_.row(query), attention_.value_size});
      }
      add_product(stream.along_outputs, scores_, values_, {chunk.keys, whole(attention_.value_size)}, sums_);
    }
    for (int64_t query = 0; query < tile.queries(); query++) finish(query);
  }

 private:
  static void clear(const Scratch<Real>& matrix, int64_t rows) { std::fill(matrix.row(0), matrix.row(rows), Real{0}); }
  [[nodiscard]] int64_t whole(int64_t count) const { return round_up(count, kernels_.lanes); }
  [[nodiscard]] Tile row_of(const HeadView& view, int64_t query) const {
    return rows_of(view, tile_.entry, tile_.heads.first + query / tile_.height(),
                   tile_.rows.first + query % tile_.height());
  }

  void start(const QueryTile& tile) {
    if (tile_.queries() == 0) {  // The first tile: whole vectors are read, past what is ever copied in.
      clear(keys_, KeyChunk::kMostKeys);
      clear(values_, KeyChunk::kMostKeys);
    }
    tile_ = tile;
    clear(queries_, tile.queries());
    clear(sums_, tile.queries());
    for (int64_t query = 0; query < tile.queries(); query++) {
      copy(row_of(attention_.q, query), queries_.tile().at(query, 0), {1, attention_.head_size}, set_);
      scale(queries_.tile().at(query, 0), {1, attention_.head_size}, attention_.scale.read<Real>());
    }
    maxima_.fill(-kInfinity<Real>);
    totals_.fill(0);
    walker_.start(tile, {0, attention_.keys});
  }

  /// `extent` is the terms and the outputs.
  void add_product(void (*kernel)(const Stream<Real>&), const Scratch<Real>& inputs, const Scratch<Real>& weights,
                   Extent extent, const Scratch<Real>& sums) const {
    const StreamedBlock<Real> block{weights.tile().data, inputs.row(0), sums.row(0), 1};
    kernel({&block, 1, 0, extent.rows, extent.cols, weights.stride(), tile_.queries(), inputs.stride(), sums.stride()});
  }

  void hide_keys(const KeyChunk& chunk, int64_t query) const {
    const int64_t row = tile_.rows.first + query % tile_.height();
    const Range seen = attention_.keys_seen({row, row + 1}, attention_.length(tile_.entry));
    Real* scores = scores_.row(query);
    for (const auto [first, last] : chunk.runs) {
      std::fill(scores, scores + (std::clamp(seen.first, first, last) - first), -kInfinity<Real>);
      std::fill(scores + (std::clamp(seen.last, first, last) - first), scores + (last - first), -kInfinity<Real>);
      scores += last - first;
    }
    std::fill(scores, scores_.row(query + 1), -kInfinity<Real>);
  }

  void finish(int64_t query) const {
    const Real total = totals_[query];
    Real* sums = sums_.row(query);
    for (int64_t col = 0; col < attention_.value_size; col++) sums[col] = total == 0 ? 0 : sums[col] / total;
    copy(sums_.tile().at(query, 0), row_of(attention_.out, query), {1, attention_.value_size}, set_);
    if (attention_.lse.data == nullptr) return;
    *reinterpret_cast<Real*>(row_of(attention_.lse, query).data) = maxima_[query] + (total == 0 ? 0 : std::log(total));
  }

  const Attention& attention_;
  const InstructionSet& set_;
  const Kernels<Real>& kernels_;
  KeyWalker walker_;
  Scratch<Real> queries_, scores_, sums_, keys_, values_;  ///< With a row for each query or key.
  std::array<Real, kLineElements<Real>> maxima_{}, totals_{};
  QueryTile tile_;
};

}  // namespace

void run_attention_decode(const Attention& attention, const InstructionSet& set, int threads) {
  with_real(attention.q.dtype, [&]<typename Real>(Real) { compute_tiles<Worker<Real>>(attention, set, threads); });
}

}  // namespace bsgemm::cpu
