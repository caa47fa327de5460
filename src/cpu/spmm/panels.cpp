#include "cpu/spmm/panels.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <utility>

#include "cpu/parts/epilogue.h"
#include "cpu/parts/scratch.h"
#include "cpu/runtime/thread_pool.h"
#include "cpu/spmm/paired_operands.h"

namespace bsgemm::cpu {
namespace {

constexpr int64_t kUsualPanelVectors = 12, kMostPanelVectors = 18;
constexpr int64_t kMostPanelBytes = 16 << 20;  // Beyond this a panel is one vector wide.
constexpr int64_t kStripCols = 128;            // Of the output, summed before they are written.
// Terms, or pairs of them, that are summed at once, from the first-level cache. Only a block that is that deep gets
// more than the usual.
constexpr int64_t kUsualChunkDepth = 96, kMostChunkDepth = 128;
constexpr int64_t kItemsPerThread = 4;
constexpr int64_t kPrefetchedEntries = 32;  // How far ahead in the lines.

/// How many terms one number of a panel holds.
int64_t packing_of(const OrientedPattern& pattern, const Product& product, const InstructionSet& set) {
  return PairedOperands::serves(pattern, product, set) ? 2 : 1;
}

/// A whole number of vectors, and of register tiles where it can be.
int64_t panel_rows(const OrientedPattern& pattern, const Product& product, const InstructionSet& set) {
  const int64_t lanes = lanes_of(set, product.a.dtype);
  const int64_t tile = set.fp32.tile_vectors;
  const int64_t packing = packing_of(pattern, product, set);
  const int64_t depth = ceil_div(pattern.packed_depth(), packing);
  const int64_t vector_bytes = std::max<int64_t>(depth, 1) * set.fp32.lanes * int64_t{sizeof(float)};
  // Each panel pairs the weights anew, which costs more than reading some of it from the third-level cache.
  const int64_t fitting = core_cache_bytes() * 3 / 4 * packing / vector_bytes / tile * tile;
  const int64_t most = packing > 1 ? kMostPanelVectors : kUsualPanelVectors;
  const int64_t vectors = tile * vector_bytes > kMostPanelBytes ? 1 : std::clamp(fitting, tile, most);
  return std::min(vectors, ceil_div(product.rows, lanes)) * lanes;
}

template <typename Real>
class alignas(kCacheLine) Worker {  // Aligned, as its neighbours in memory belong to other threads.
 public:
  Worker(Arena& arena, const OrientedPattern& pattern, const Product& product, const InstructionSet& set)
      : pattern_(pattern),
        geometry_(pattern.geometry()),
        product_(product),
        set_(set),
        kernels_(kernels_of<Real>(set)),
        finish_(product.epilogue, set),
        weights_(pattern.weights(product, 0)),
        by_terms_(std::abs(weights_.origin.row_stride) < std::abs(weights_.origin.col_stride)),
        in_place_(can_read_in_place()),
        packing_(packing_of(pattern, product, set)),
        chunk_depth_(std::clamp<int64_t>(geometry_.block_rows / packing_, kUsualChunkDepth, kMostChunkDepth)),
        panel_(arena, ceil_div(pattern.packed_depth(), packing_), panel_rows(pattern, product, set)),
        chunk_(arena, in_place_ || packing_ > 1 ? 0 : chunk_cols(), spread_stride<Real>(chunk_depth_)),
        sums_(arena, kStripCols, panel_.stride()) {
    for (int32_t v = 0; v < kMostPanelVectors; v++) vector_offsets_[v] = v * kernels_.lanes;
    if (packing_ > 1) pairs_.emplace(arena, pattern, product, set, Extent{chunk_depth_, chunk_cols()});
  }

  /// Panels are numbered through the whole batch.
  void compute(int64_t panel, int32_t first_line, int32_t end_line) {
    if (first_line == end_line) return;
    if (panel != packed_panel_) pack_panel(panel);
    int64_t written = pattern_.first_col(first_line);
    int64_t summed = 0;
    const auto write = [&] {
      finish_(sums_.tile().transposed(), destination_.at(0, written), {rows_, summed});
      written += std::exchange(summed, 0);
    };
    for (int32_t line = first_line; line < end_line; line++) {
      const int64_t line_cols = inside(geometry_, {0, line}).cols;
      for (int64_t col = 0; col < line_cols; col += kStripCols) {
        const int64_t cols = std::min(kStripCols, line_cols - col);
        if (summed + cols > kStripCols) write();
        if (in_place_ && geometry_.block_rows <= chunk_depth_) {
          sum_line<true>(line, col, cols, sums_.row(summed));
        } else {
          sum_line<false>(line, col, cols, sums_.row(summed));
        }
        summed += cols;
      }
    }
    write();
  }

 private:
  [[nodiscard]] int64_t chunk_cols() const { return std::min<int64_t>(kStripCols, geometry_.block_cols); }

  /// Weights with longer strides would evict each other, so they are copied, as are those that need arithmetic.
  [[nodiscard]] bool can_read_in_place() const {
    const Tile& weights = weights_.origin;
    return weights.dtype == kDTypeOf<Real> && product_.gate.data == nullptr &&
           std::max(std::abs(weights.row_stride), std::abs(weights.col_stride)) <= kStripCols;
  }

  /// Only a block that is used up in one chunk gains from being prefetched.
  [[nodiscard]] bool prefetches() const {
    return geometry_.block_rows <= kMostChunkDepth * packing_ && geometry_.block_cols <= kStripCols;
  }

  [[nodiscard]] int64_t prefetch_bytes(int64_t cols) const {
    if (!prefetches()) return 0;
    return cols * size_of(product_.b.dtype) * (product_.storage == Storage::kPacked ? packing_ : 1);
  }

  [[nodiscard]] int64_t prefetch_stride() const {
    if (product_.storage == Storage::kPacked || !prefetches()) return 0;
    return (by_terms_ ? weights_.origin.col_stride : weights_.origin.row_stride) * size_of(product_.b.dtype);
  }

  void pack_panel(int64_t panel) {
    const int64_t panels = ceil_div(product_.rows, panel_.stride());
    const int64_t entry = panel / panels;
    const int64_t row = panel % panels * panel_.stride();
    packed_panel_ = panel;
    rows_ = std::min(panel_.stride(), product_.rows - row);
    vectors_ = ceil_div(rows_, kernels_.lanes);
    weights_ = pattern_.weights(product_, entry);
    destination_ = Destination::of(product_, entry).at(row, 0);
    if (pairs_)
      return pairs_->pack_inputs(Tile::of(product_.a, product_.batch, entry).at(row, 0), rows_, panel_.tile());
    // Lanes past the last row are never written out, but subnormal garbage in them would be slow.
    if (rows_ % kernels_.lanes != 0) std::fill(panel_.row(0), panel_.row(pattern_.packed_depth()), Real{0});
    pattern_.pack_inputs(product_, entry, row, panel_.tile().transposed(), rows_, set_);
  }

  /// Sums columns [col, col + cols) of a line, for the rows of the panel. `Plain` blocks are each one run, read in
  /// place. Nothing is multiplied while the runs are listed, so for small blocks every instruction here counts.
  template <bool Plain>
  void sum_line(int32_t line, int64_t col, int64_t cols, Real* sums) {
    BlockTiles weights = weights_;
    if constexpr (Plain) weights.origin.dtype = kDTypeOf<Real>;
    Accumulation<Real> work{.runs = runs_.data(),
                            .height = cols,
                            .scalar_step = weights.origin.row_stride,
                            .scalar_stride = weights.origin.col_stride,
                            .vector_offsets = vector_offsets_.data(),
                            .vector_count = vectors_,
                            .vector_step = panel_.stride(),
                            .sums = sums,
                            .sums_stride = sums_.stride(),
                            .upcoming_bytes = prefetch_bytes(cols),
                            .upcoming_stride = prefetch_stride()};
    Run<Real>* run = runs_.data();
    int64_t depth = 0;
    const auto flush = [&] {
      work.run_count = std::exchange(run, runs_.data()) - runs_.data();
      accumulate(work, depth);
      work.adds = true;
      depth = 0;
    };
    // Adds `count` rows of a block, which meet the packed inputs from `first` on.
    const auto add = [&](Tile part, int32_t block_row, int64_t first, int64_t count, Real gate,
                         const std::byte* upcoming) {
      const bool is_paired = !Plain && pairs_;
      const int64_t terms = is_paired ? ceil_div(count, 2) : count;
      const Real* inputs = panel_.row(is_paired ? first / 2 : first);
      if (depth + terms > chunk_depth_) flush();
      if (!Plain && !in_place_) {
        part = is_paired ? pairs_->pack_weights(part, {count, cols}, block_row, depth)
                         : pack_weights(part, {count, cols}, depth, gate);
        work.scalar_step = part.row_stride;
        work.scalar_stride = part.col_stride;
      }
      if (depth > 0) run[-1].vectors_ahead = inputs - run[-1].vectors;
      *run++ = {reinterpret_cast<const Real*>(part.data), inputs, terms, upcoming, 0};
      depth += terms;
    };
    const Lines& lines = pattern_.lines();
    const int32_t next_line = std::min(line + 1, lines.count() - 1);
    const LineEntry* const entries = lines.entries.data();
    const int64_t last = std::ssize(lines.entries) - 1;
    for (int64_t index = lines.offsets[line], end = lines.offsets[line + 1]; index < end; index++) {
      const auto [block_row, block] = entries[index];
      __builtin_prefetch(entries + std::min(index + kPrefetchedEntries, last));
      const Real gate = Plain ? 1 : gate_of<Real>(product_, block);
      if (gate == 0) continue;
      const int64_t first = pattern_.packed_offset(block_row);
      const int64_t terms = pattern_.packed_offset(block_row + 1) - first;
      const LineEntry later = entries[std::min(index + chunk_blocks_, last)];
      const int32_t later_line = index + chunk_blocks_ < end ? line : next_line;
      const std::byte* upcoming = weights(later.block, {later.cross, later_line}).data;
      const Tile whole = weights(block, {block_row, line}).at(0, col);
      if constexpr (Plain) {
        add(whole, block_row, first, terms, gate, upcoming);
      } else {
        for (int64_t done = 0, step = chunk_depth_ * packing_; done < terms; done += step) {
          add(whole.at(done, 0), block_row, first + done, std::min(terms - done, step), gate, upcoming);
        }
      }
    }
    flush();
  }

  void accumulate(const Accumulation<Real>& work, int64_t depth) {
    if constexpr (std::is_same_v<Real, float>) {
      if (pairs_) return pairs_->accumulate(work, depth);
    }
    kernels_.accumulate(work);
  }

  /// Keeps the order that the weights have in memory, so that the copy need not transpose.
  Tile pack_weights(const Tile& from, Extent extent, int64_t depth, Real gate) {
    const Tile to = (by_terms_ ? chunk_.tile().transposed() : Tile::of(chunk_.row(0), extent.cols)).at(depth, 0);
    copy(from, to, extent, set_);
    if (gate != 1) scale(to, extent, gate);
    return to;
  }

  const OrientedPattern& pattern_;
  const Geometry& geometry_;
  const Product& product_;
  const InstructionSet& set_;
  const Kernels<Real>& kernels_;
  Finisher<Real> finish_;
  BlockTiles weights_;
  bool by_terms_;  ///< Whether a column's weights are closer together than a row's.
  bool in_place_;
  int64_t packing_, chunk_depth_;
  int64_t chunk_blocks_ =
      ceil_div(chunk_depth_ * packing_, geometry_.block_rows);  ///< How far ahead weights are prefetched.
  Scratch<Real> panel_, chunk_, sums_;
  std::optional<PairedOperands> pairs_;
  std::array<int32_t, kMostPanelVectors> vector_offsets_{};
  std::array<Run<Real>, kMostChunkDepth> runs_{};

  // The panel that is packed.
  int64_t packed_panel_ = -1, rows_ = 0, vectors_ = 0;
  Destination destination_;
};

}  // namespace

CallInfo describe_panels(const OrientedPattern& pattern, const Product& product, const InstructionSet& set) {
  return {.tile_rows = static_cast<int32_t>(panel_rows(pattern, product, set)), .tile_cols = kStripCols};
}

void run_panels(const OrientedPattern& pattern, const Product& product, const InstructionSet& set, int threads) {
  const int64_t rows = panel_rows(pattern, product, set);
  const int64_t panels = product.batch.kept_entries() * ceil_div(product.rows, rows);
  threads = threads_for(threads, pattern.row_operations() * static_cast<double>(panels) * static_cast<double>(rows));
  // The last panels' lines are shared out, so that threads finish together, at the price of packing them repeatedly.
  const int64_t shared = threads == 1 ? 0 : std::min<int64_t>(panels, threads);
  const int64_t groups =
      shared == 0 ? 1 : std::min<int64_t>(ceil_div(kItemsPerThread * threads, shared), pattern.lines().count());
  const int64_t whole = panels - shared;
  const int64_t items = whole + shared * groups;
  threads = static_cast<int>(std::min<int64_t>(threads, items));

  with_real(product.a.dtype, [&]<typename Real>(Real) {
    Workers<Worker<Real>> workers(threads, pattern, product, set);
    workers.share(items, [&](Worker<Real>& worker, int64_t item) {
      if (item < whole) return worker.compute(item, 0, pattern.lines().count());
      const int64_t group = (item - whole) / shared;
      worker.compute(whole + (item - whole) % shared, pattern.first_line(group, groups),
                     pattern.first_line(group + 1, groups));
    });
  });
}

}  // namespace bsgemm::cpu
