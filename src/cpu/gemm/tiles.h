// The two ways to sum a tile of a dense product. Each adds one product to its sums, or replaces them with it.
// `term_scales`, if given, is a row with a factor for each term.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "cpu/parts/block_streamer.h"
#include "cpu/parts/scratch.h"
#include "cpu/parts/strip_multiplier.h"

namespace bsgemm::cpu {

/// Each tile packs its factors anew, so smaller ones are slower.
inline constexpr int64_t kMostPackedSide = 576;

/// Packs both factors, a chunk of the depth at a time.
template <typename RealType>
class PackedTile {
 public:
  using Real = RealType;

  PackedTile(Arena& arena, int64_t most_depth, Extent tile, const InstructionSet& set)
      : set_(set),
        lanes_(kernels_of<Real>(set).lanes),
        slab_cols_(lanes_ * kernels_of<Real>(set).tile_vectors),
        chunk_depth_(std::min({most_depth, kMostChunkDepth, kMostSlabBytes / (slab_cols_ * int64_t{sizeof(Real)})})),
        multiply_(arena, {tile.rows, chunk_depth_}, set),
        slabs_(arena, ceil_div(tile.cols, slab_cols_), spread_stride<Real>(chunk_depth_ * slab_cols_)),
        sums_(arena, tile.rows, spread_stride<Real>(tile.cols)) {
    for (int64_t col = 0; col < tile.cols; col += lanes_) {
      vector_offsets_[col / lanes_] = static_cast<int32_t>(col / slab_cols_ * slabs_.stride() + col % slab_cols_);
    }
  }

  void sum(const Tile& left, const Tile& right, Extent tile, int64_t depth, bool adds, const Tile& term_scales = {}) {
    const VectorRows<Real> vectors{slabs_.row(0), vector_offsets_.data(), ceil_div(tile.cols, lanes_), slab_cols_};
    for (int64_t done = 0; done < depth; done += chunk_depth_) {
      const int64_t terms = std::min(chunk_depth_, depth - done);
      pack_slabs(right.at(done, 0), {terms, tile.cols});
      if (term_scales) scale_slabs(term_scales.at(0, done), {terms, tile.cols});
      multiply_(left.at(0, done), {tile.rows, terms}, vectors, sums_.row(0), sums_.stride(), adds || done > 0);
    }
  }
  [[nodiscard]] Tile sums() const { return sums_.tile(); }

 private:
  static constexpr int64_t kMostChunkDepth = 192;
  static constexpr int64_t kMostSlabBytes = 24 << 10;  // It stays in the first-level cache.
  static constexpr int64_t kPackedRows = 8;            // Rows of the right factor that are read side by side.

  /// A slab is as wide as the register tile, so that the micro-kernel reads consecutive memory.
  void pack_slabs(const Tile& right, Extent extent) {
    // Lanes past the last column are never written out, but subnormal garbage in them would be slow.
    if (extent.cols % lanes_ != 0) std::fill_n(slabs_.row(extent.cols / slab_cols_), slabs_.stride(), Real{0});
    const int64_t step = right.col_stride == 1 ? kPackedRows : extent.rows;
    for (int64_t row = 0; row < extent.rows; row += step) {
      for (int64_t slab = 0, col = 0; col < extent.cols; slab++, col += slab_cols_) {
        copy(right.at(row, col), Tile::of(slabs_.row(slab), slab_cols_).at(row, 0),
             {std::min(step, extent.rows - row), std::min(slab_cols_, extent.cols - col)}, set_);
      }
    }
  }

  void scale_slabs(const Tile& term_scales, Extent extent) {
    for (int64_t slab = 0, col = 0; col < extent.cols; slab++, col += slab_cols_) {
      scale_rows<Real>(Tile::of(slabs_.row(slab), slab_cols_), {extent.rows, std::min(slab_cols_, extent.cols - col)},
                       term_scales.transposed());
    }
  }

  const InstructionSet& set_;
  int64_t lanes_, slab_cols_, chunk_depth_;
  StripMultiplier<Real> multiply_;
  Scratch<Real> slabs_, sums_;
  std::array<int32_t, kMostPackedSide / 2> vector_offsets_{};  ///< A vector has two lanes at least.
};

/// For a few rows, where packing the right factor would take longer than multiplying by it.
template <typename RealType>
class StreamedTile {
 public:
  using Real = RealType;

  StreamedTile(Arena& arena, int64_t most_depth, Extent tile, const InstructionSet& set)
      : set_(set),
        inputs_(arena, tile.rows, spread_stride<Real>(std::min(kStepDepth, most_depth))),
        sums_(arena, tile.rows, spread_stride<Real>(tile.cols)) {}

  void sum(const Tile& left, const Tile& right, Extent tile, int64_t depth, bool adds, const Tile& term_scales = {}) {
    if (!adds) std::fill(sums_.row(0), sums_.row(tile.rows), Real{0});
    const BlockStreamer<Real> stream(right, tile.rows, inputs_.stride(), sums_.stride(), set_);
    const int64_t step = runs_along_outputs(right) ? kSideBySide : kStepDepth;
    for (int64_t done = 0; done < depth; done += step) {
      if (done % kStepDepth == 0) {
        const Extent packed{tile.rows, std::min(kStepDepth, depth - done)};
        copy(left.at(0, done), inputs_.tile(), packed, set_);
        if (term_scales) scale_columns<Real>(inputs_.tile(), packed, term_scales.at(0, done));
      }
      const std::byte* weights = right.at(done, 0).data;
      const StreamedBlock<Real> blocks[]{{weights, inputs_.row(0) + done % kStepDepth, sums_.row(0), 1},
                                         {weights + kPrefetchBytes}};
      stream.add(blocks, {std::min(step, depth - done), tile.cols}, 1);
    }
  }
  [[nodiscard]] Tile sums() const { return sums_.tile(); }

 private:
  static constexpr int64_t kStepDepth = 2048;
  static constexpr int64_t kSideBySide = 8;       // Contiguous rows of the right factor.
  static constexpr int64_t kPrefetchBytes = 256;  // How far ahead in each.

  const InstructionSet& set_;
  Scratch<Real> inputs_, sums_;
};

}  // namespace bsgemm::cpu
