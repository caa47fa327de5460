#include "cpu/spmm/decode.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "cpu/parts/block_streamer.h"
#include "cpu/parts/epilogue.h"
#include "cpu/parts/scratch.h"
#include "cpu/runtime/thread_pool.h"

namespace bsgemm::cpu {
namespace {

constexpr int64_t kQueuedBlocks = 64;
constexpr int64_t kPrefetchBytes = 2048;  // How far ahead.
constexpr int64_t kMostLookahead = 16;

template <typename Real>
class alignas(kCacheLine) Worker {  // Aligned, as its neighbours in memory belong to other threads.
 public:
  Worker(Arena& arena, const OrientedPattern& pattern, const Product& product, const InstructionSet& set,
         int64_t most_cols)
      : pattern_(pattern),
        geometry_(pattern.geometry()),
        product_(product),
        set_(set),
        finish_(product.epilogue, set),
        weights_(pattern.weights(product, 0)),
        lookahead_(std::min(kMostLookahead, ceil_div(kPrefetchBytes, geometry_.block_rows * geometry_.block_cols *
                                                                         size_of(product.b.dtype)))),
        inputs_(arena, product.rows, spread_stride<Real>(pattern.packed_depth())),
        sums_(arena, product.rows, spread_stride<Real>(most_cols)),
        stream_(weights_.origin, product.rows, inputs_.stride(), sums_.stride(), set) {}

  void compute(int64_t entry, int32_t first_line, int32_t end_line) {
    if (first_line == end_line) return;
    first_col_ = pattern_.first_col(first_line);
    weights_ = pattern_.weights(product_, entry);
    pattern_.pack_inputs(product_, entry, 0, inputs_.tile(), product_.rows, set_);
    std::fill(sums_.row(0), sums_.row(product_.rows), Real{0});
    visit_blocks(first_line, end_line);
    std::fill_n(queue_.begin() + queued_, lookahead_, queue_[std::max<int64_t>(queued_ - 1, 0)]);
    stream_.add_whole(queue_.data(), std::exchange(queued_, 0), {geometry_.block_rows, geometry_.block_cols},
                      lookahead_);
    finish_(sums_.tile(), Destination::of(product_, entry).at(0, first_col_),
            {product_.rows, pattern_.first_col(end_line) - first_col_});
  }

 private:
  void visit_blocks(int32_t first_line, int32_t end_line) {
    const Lines& rows = pattern_.pattern().by_row();
    if (pattern_.transposed()) {
      for (int32_t line = first_line; line < end_line; line++) add_row<true>(line, rows[line]);
      return;
    }
    const bool is_last = end_line == geometry_.grid_cols();
    for (int32_t row = 0; row < rows.count(); row++) {
      const std::span<const LineEntry> entries = rows[row];
      const auto find = [&](int32_t line) { return std::ranges::lower_bound(entries, line, {}, &LineEntry::cross); };
      add_row<false>(row,
                     {first_line == 0 ? entries.begin() : find(first_line), is_last ? entries.end() : find(end_line)});
    }
  }

  /// Blocks of one of W's block rows. No weights are read meanwhile, so for small blocks every instruction here counts,
  /// and the loop works on copies that the queue cannot alias.
  template <bool Transposed>
  [[gnu::noinline]] void add_row(int32_t row, std::span<const LineEntry> entries) {
    const int64_t size = size_of(weights_.origin.dtype);
    const std::byte* const weights = weights_(0, Transposed ? BlockPosition{0, row} : BlockPosition{row, 0}).data;
    const int64_t block_bytes = weights_.block_stride * size;
    const int64_t cross_bytes = (Transposed ? weights_.grid_row_stride : weights_.grid_col_stride) * size;
    const bool is_whole_row = row < (Transposed ? whole_cols_ : whole_rows_);
    const int64_t whole_crosses = Transposed ? whole_rows_ : whole_cols_;
    const int64_t whole = is_whole_row ? whole_crosses : 0;
    const bool is_gated = product_.gate.data != nullptr;
    const int64_t block_cols = geometry_.block_cols, first_col = first_col_;
    const Real* const row_inputs = Transposed ? nullptr : inputs_.row(0) + pattern_.packed_offset(row);
    Real* const sums = sums_.row(0);
    for (const auto [cross, block] : entries) {
      const Real gate = is_gated ? gate_of<Real>(product_, block) : 1;
      if (gate == 0) continue;
      const BlockPosition position = Transposed ? BlockPosition{cross, row} : BlockPosition{row, cross};
      const StreamedBlock<Real> streamed{weights + block * block_bytes + cross * cross_bytes,
                                         Transposed ? inputs_.row(0) + pattern_.packed_offset(cross) : row_inputs,
                                         sums + (position.col * block_cols - first_col), gate};
      if (cross < whole) {
        queue_[queued_++] = streamed;
        if (queued_ == kQueuedBlocks) drain(lookahead_);
      } else {
        add_partial(streamed, position);
      }
    }
  }

  [[gnu::noinline]] void add_partial(StreamedBlock<Real> block, BlockPosition position) {
    // It must not overtake its line's whole blocks, or the order of a sum would depend on the worker's other lines.
    if (position.col < whole_cols_) drain(0);
    stream_.add(&block, inside(geometry_, position), 0);
  }

  /// Runs all but the last `kept` blocks of the queue, which are prefetched.
  [[gnu::noinline]] void drain(int64_t kept) {
    stream_.add_whole(queue_.data(), queued_ - kept, {geometry_.block_rows, geometry_.block_cols}, kept);
    std::copy_n(queue_.begin() + (queued_ - kept), kept, queue_.begin());
    queued_ = kept;
  }

  const OrientedPattern& pattern_;
  const Geometry& geometry_;
  const Product& product_;
  const InstructionSet& set_;
  Finisher<Real> finish_;
  BlockTiles weights_;
  int64_t lookahead_;
  int64_t whole_rows_ = geometry_.rows / geometry_.block_rows, whole_cols_ = geometry_.cols / geometry_.block_cols;
  Scratch<Real> inputs_, sums_;
  BlockStreamer<Real> stream_;
  std::array<StreamedBlock<Real>, kQueuedBlocks + kMostLookahead> queue_{};
  int64_t queued_ = 0, first_col_ = 0;
};

}  // namespace

bool is_decode(const OrientedPattern& pattern, const Product& product, const InstructionSet& set) {
  const int64_t lanes = lanes_of(set, product.a.dtype);
  const Tile weights = pattern.weights(product, 0).origin;
  const Geometry& geometry = pattern.geometry();
  return is_worth_streaming(product.rows, weights, set) && geometry.block_cols % lanes == 0 &&
         (runs_along_outputs(weights) || geometry.block_rows % lanes == 0);
}

CallInfo describe_decode(const OrientedPattern& pattern, const Product& product) {
  return {.tile_rows = static_cast<int32_t>(product.rows), .tile_cols = pattern.geometry().block_cols};
}

void run_decode(const OrientedPattern& pattern, const Product& product, const InstructionSet& set, int threads) {
  const int64_t entries = product.batch.kept_entries();
  threads = threads_for(threads, pattern.row_operations() * static_cast<double>(entries * product.rows));
  // As few groups as keep the threads busy, since each group's blocks lie in longer stretches then.
  const int64_t groups = std::min<int64_t>(threads / std::gcd(entries, threads), pattern.lines().count());
  threads = static_cast<int>(std::min<int64_t>(threads, entries * groups));
  const auto first_line = [&](int64_t group) { return pattern.first_line(group, groups); };
  int64_t most_cols = 0;
  for (int64_t group = 0; group < groups; group++) {
    most_cols = std::max(most_cols, pattern.first_col(first_line(group + 1)) - pattern.first_col(first_line(group)));
  }

  with_real(product.a.dtype, [&]<typename Real>(Real) {
    Workers<Worker<Real>> workers(threads, pattern, product, set, most_cols);
    workers.share(entries * groups, [&](Worker<Real>& worker, int64_t item) {
      worker.compute(item / groups, first_line(item % groups), first_line(item % groups + 1));
    });
  });
}

}  // namespace bsgemm::cpu
