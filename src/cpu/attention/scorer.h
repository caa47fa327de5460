// What the forward and backward passes share: a tile's queries, a chunk's keys and values, and their masked scores.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "cpu/attention/cache.h"
#include "cpu/attention/tiling.h"
#include "cpu/parts/scratch.h"

namespace bsgemm::cpu {

template <typename Real>
inline constexpr Real kInfinity = std::numeric_limits<Real>::infinity();

/// Has a worker's compute() take each tile of queries.
template <typename Worker>
void compute_tiles(const Attention& attention, const InstructionSet& set, int threads) {
  const QueryTiling tiling(attention);
  const int64_t tiles = tiling.tiles_per_group(), items = tiling.groups() * tiles;
  threads = static_cast<int>(std::min<int64_t>(threads_for(threads, tiling.operations()), items));
  Workers<Worker>(threads, attention, tiling, set).share(items, [&](Worker& worker, int64_t item) {
    worker.compute(tiling.tile(item / tiles, item % tiles));
  });
}

/// Matrices over a tile's queries are kept transposed, so that each query has a lane.
template <typename Real>
class Scorer {
 public:
  Scorer(Arena& arena, const Attention& attention, const QueryTiling& tiling, const InstructionSet& set)
      : attention_(attention),
        set_(set),
        kernels_(kernels_of<Real>(set)),
        scale_(attention.scale.read<Real>()),
        stride_(spread_stride<Real>(tiling.most_queries())),
        queries_(by_lane(arena, attention.head_size)),
        scores_(by_lane(arena, KeyChunk::kMostKeys)),
        keys_(arena, KeyChunk::kMostKeys, spread_stride<Real>(attention.head_size)),
        values_(arena, KeyChunk::kMostKeys, spread_stride<Real>(attention.value_size)) {
    for (size_t v = 0; v < vector_offsets_.size(); v++) vector_offsets_[v] = static_cast<int32_t>(v * kernels_.lanes);
  }

  /// A matrix with a column for each query of a tile.
  [[nodiscard]] Scratch<Real> by_lane(Arena& arena, int64_t rows) const { return {arena, rows, stride_}; }

  [[nodiscard]] const Kernels<Real>& kernels() const { return kernels_; }
  [[nodiscard]] Real scale() const { return scale_; }
  [[nodiscard]] const Scratch<Real>& queries() const { return queries_; }  ///< Times the scale.
  [[nodiscard]] const Scratch<Real>& scores() const { return scores_; }
  [[nodiscard]] const Scratch<Real>& keys() const { return keys_; }
  [[nodiscard]] const Scratch<Real>& values() const { return values_; }

  void start(const QueryTile& tile) {
    tile_ = tile;
    load(attention_.q, attention_.head_size, queries_);
    kernels_.scale(queries_.row(0), scale_, attention_.head_size * stride_);
  }

  /// Reads the tile's rows of a view into lanes. The other lanes get zeros: subnormal garbage in them would be slow.
  void load(const HeadView& view, int64_t cols, const Scratch<Real>& to) const {
    std::fill(to.row(0), to.row(cols), Real{0});
    for_each_head(view, cols, to.tile().transposed(),
                  [&](const Tile& rows, const Tile& lanes) { copy(rows, lanes, {tile_.height(), cols}, set_); });
  }

  void store(const Scratch<Real>& from, int64_t cols, const HeadView& view) const {
    for_each_head(view, cols, from.tile().transposed(),
                  [&](const Tile& rows, const Tile& lanes) { copy(lanes, rows, {tile_.height(), cols}, set_); });
  }

  /// Gathers the chunk's keys and values, and leaves its scores with minus infinity where a key is hidden.
  ScoreTile<Real> score(const KeyChunk& chunk) {
    gather(attention_, attention_.k, attention_.head_size, chunk, keys_.tile(), set_);
    gather(attention_, attention_.v, attention_.value_size, chunk, values_.tile(), set_);
    multiply(keys_.tile(), {chunk.keys, attention_.head_size}, queries_, tile_.queries(), scores_.tile(), false);
    hide_keys(chunk);
    return {scores_.row(0), chunk.keys, tile_.queries(), stride_};
  }

  /// sums = left * right, or += if `adds`, where `extent` is left's and right has `cols` columns. All are scratch.
  void multiply(const Tile& left, Extent extent, const Scratch<Real>& right, int64_t cols, const Tile& sums,
                bool adds) const {
    const Run<Real> run{reinterpret_cast<const Real*>(left.data), right.row(0), extent.cols, left.data, 0};
    if (extent.rows == 0 || cols == 0) return;
    kernels_.accumulate({.runs = &run,
                         .run_count = extent.cols > 0 ? 1 : 0,
                         .height = extent.rows,
                         .scalar_step = left.col_stride,
                         .scalar_stride = left.row_stride,
                         .vector_offsets = vector_offsets_.data(),
                         .vector_count = ceil_div(cols, kernels_.lanes),
                         .vector_step = right.stride(),
                         .sums = reinterpret_cast<Real*>(sums.data),
                         .sums_stride = sums.row_stride,
                         .adds = adds});
  }

 private:
  template <typename Visit>
  void for_each_head(const HeadView& view, int64_t cols, const Tile& lanes, const Visit& visit) const {
    for (int64_t head = tile_.heads.first; cols > 0 && head < tile_.heads.last; head++) {
      visit(rows_of(view, tile_.entry, head, tile_.rows.first),
            lanes.at((head - tile_.heads.first) * tile_.height(), 0));
    }
  }

  void hide_keys(const KeyChunk& chunk) {
    const int64_t length = attention_.length(tile_.entry);
    const auto rows_seeing = [&](int64_t key) {
      const Range rows = attention_.queries_seeing({key, key + 1}, length);
      return Range{std::clamp<int64_t>(rows.first - tile_.rows.first, 0, tile_.height()),
                   std::clamp<int64_t>(rows.last - tile_.rows.first, 0, tile_.height())};
    };
    if (rows_seeing(chunk.runs.back().last - 1).first == 0 &&
        rows_seeing(chunk.runs.front().first).last == tile_.height()) {
      return;
    }
    Real* scores = scores_.row(0);
    for (const Range run : chunk.runs) {
      for (int64_t key = run.first; key < run.last; key++, scores += stride_) {
        const Range seeing = rows_seeing(key);
        for (Real* head = scores; head != scores + tile_.queries(); head += tile_.height()) {
          std::fill(head, head + seeing.first, -kInfinity<Real>);
          std::fill(head + seeing.last, head + tile_.height(), -kInfinity<Real>);
        }
      }
    }
  }

  const Attention& attention_;
  const InstructionSet& set_;
  const Kernels<Real>& kernels_;
  Real scale_;
  int64_t stride_;
  Scratch<Real> queries_, scores_, keys_, values_;
  std::array<int32_t, kMaxHeadSize / 2> vector_offsets_{};  ///< A vector has at least two lanes.
  QueryTile tile_;
};

}  // namespace bsgemm::cpu
