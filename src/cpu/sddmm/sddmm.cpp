#include "cpu/sddmm/sddmm.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <utility>

#include "cpu/parts/blocks.h"
#include "cpu/parts/epilogue.h"
#include "cpu/parts/scratch.h"
#include "cpu/runtime/thread_pool.h"

namespace bsgemm::cpu {
namespace {

constexpr int32_t kSliceRows = 64;
constexpr int32_t kMostBandCols = 1024;      // Room for the widest block.
constexpr int64_t kStepDepth = 128;          // Rows of x and dy that are packed at once.
constexpr int64_t kWindowCols = kSliceRows;  // Columns of x that are packed at once.
constexpr int64_t kPackedRows = 8;           // Rows of dy that are read side by side.
constexpr int64_t kPrefetchedTerms = 8;      // How far ahead.
constexpr int64_t kRegionSums = 1 << 19;     // Each region packs its operands anew, so smaller ones are slower.
constexpr int64_t kEntriesPerThread = 2;     // With this many, the batch alone keeps the threads busy.
constexpr int64_t kShareSlack = 32;          // A share takes in the rest of a band that is under this fraction of it.

/// One block of a slice. Columns count from the band's first, and end at the matrix's edge.
struct SliceBlock {
  LineEntry entry;
  int64_t col, cols;
  int64_t sums_col;
};

}  // namespace

/// Returns the number of vectors that the blocks cover. Neighbours may share one.
template <typename Visit>
int32_t Sddmm::for_each_block(const Slice& slice, const Visit& visit) const {
  const Geometry& geometry = pattern_.geometry();
  int64_t covered = 0, skipped = 0;
  for (const LineEntry& entry : std::span(pattern_.by_row().entries).subspan(slice.first_entry, slice.entries)) {
    const int64_t col = (entry.cross - slice.band * band_blocks_) * geometry.block_cols;
    const int64_t cols = inside(geometry, {slice.block_row, entry.cross}).cols;
    skipped += std::max<int64_t>((col & -lanes_) - covered, 0);
    covered = (col + cols + lanes_ - 1) & -lanes_;
    visit(SliceBlock{entry, col, cols, col - skipped});
  }
  return static_cast<int32_t>((covered - skipped) / lanes_);
}

template <typename Real>
class Sddmm::Worker {
 public:
  Worker(Arena& arena, const Sddmm& plan, const Product& product, int64_t most_sums)
      : plan_(plan),
        geometry_(plan.pattern_.geometry()),
        product_(product),
        kernels_(kernels_of<Real>(plan.set_)),
        finish_(product.epilogue, plan.set_),
        band_cols_(std::min<int64_t>(plan.band_blocks_ * geometry_.block_cols, geometry_.cols)),
        window_(arena, std::min(kStepDepth, product.rows), spread_stride<Real>(kWindowCols)),
        slabs_(arena, ceil_div(band_cols_, kSlabCols), (std::min(kStepDepth, product.rows) | 1) * kSlabCols),
        sums_(arena, 1, most_sums) {}

  /// `entry` is the first of the batch entries that are summed into one of dW's.
  void compute(int64_t entry, Region region) {
    find_used_slabs(region);
    const int64_t terms = product_.batch.summed_entries();
    for (int64_t term = 0; term < terms; term++) {
      const Tile x = Tile::of(product_.a, product_.batch, entry + term);
      const Tile dy = Tile::of(product_.b, product_.batch, entry + term);
      for (int64_t row = 0; row < product_.rows; row += kStepDepth) {
        const int64_t depth = std::min(kStepDepth, product_.rows - row);
        pack_band(dy.at(row, 0), region.front().band, depth);
        accumulate(region, x.at(row, 0), depth, term > 0 || row > 0);
      }
    }
    if (terms == 0 || product_.rows == 0) std::fill_n(sums_.row(0), plan_.sums_of(region), Real{0});
    Real* sums = sums_.row(0);
    for (const Slice& slice : region) {
      finish(slice, Tile::of(sums, slice.vectors * kernels_.lanes), entry);
      sums += plan_.sums_of(slice);
    }
  }

  /// Dense storage has absent blocks, where the product is zero.
  void finish_gaps(int64_t entry, int32_t block_row) {
    const Destination destination = Destination::of(product_.out, product_.epilogue, product_.batch, entry);
    for_each_gap(plan_.pattern_, block_row,
                 [&](int64_t row, int64_t col, Extent gap) { finish_(Tile::zeros(), destination.at(row, col), gap); });
  }

 private:
  /// dy is packed as slabs, each a cache line wide, so that the micro-kernel reads consecutive lines.
  static constexpr int64_t kSlabCols = kLineElements<Real>;

  [[nodiscard]] int64_t first_row(const Slice& slice) const {
    return int64_t{slice.block_row} * geometry_.block_rows + slice.row;
  }
  [[nodiscard]] int64_t rows_inside(const Slice& slice) const {
    return std::clamp<int64_t>(geometry_.rows - first_row(slice), 0, slice.rows);
  }

  void find_used_slabs(Region region) {
    is_used_.fill(false);
    for (const Slice& slice : region) {
      plan_.for_each_block(slice, [&](const SliceBlock& block) {
        std::fill(is_used_.begin() + block.col / kSlabCols,
                  is_used_.begin() + ceil_div(block.col + block.cols, kSlabCols), true);
      });
    }
  }

  void pack_band(const Tile& dy, int64_t band, int64_t depth) {
    const int64_t first = band * band_cols_;
    const int64_t cols = std::min(band_cols_, geometry_.cols - first);
    // Lanes past the last column are never written out, but subnormal garbage in them would be slow.
    if (cols % kSlabCols != 0) std::fill_n(slabs_.row(cols / kSlabCols), slabs_.stride(), Real{0});
    for (int64_t row = 0; row < depth; row += kPackedRows) {
      for (int64_t col = 0; col < cols; col += kSlabCols) {
        if (!is_used_[col / kSlabCols]) continue;
        copy(dy.at(row, first + col), Tile::of(slabs_.row(col / kSlabCols), kSlabCols).at(row, 0),
             {std::min(kPackedRows, depth - row), std::min(kSlabCols, cols - col)}, plan_.set_);
      }
    }
  }

  /// Packs the columns of x for as many of the slices as fit, and returns the column after the last.
  int64_t pack_window(Region slices, const Tile& x, int64_t depth) {
    const int64_t first = first_row(slices.front());
    int64_t end = first;
    for (const Slice& slice : slices) {
      if (first_row(slice) + slice.rows > first + kWindowCols) break;
      end = std::min(first_row(slice) + slice.rows, geometry_.rows);
    }
    copy(x.at(0, first), window_.tile(), {depth, end - first}, plan_.set_);
    return end;
  }

  void list_vectors(const Slice& slice) {
    const int64_t lanes = kernels_.lanes;
    int32_t* offset = vector_offsets_.data();
    int64_t col = 0;
    plan_.for_each_block(slice, [&](const SliceBlock& block) {
      for (col = std::max(col, block.col & -lanes); col < block.col + block.cols; col += lanes) {
        *offset++ = static_cast<int32_t>(col / kSlabCols * slabs_.stride() + col % kSlabCols);
      }
    });
  }

  void accumulate(Region region, const Tile& x, int64_t depth, bool adds) {
    int64_t window_first = 0, window_end = 0;
    Real* next_sums = sums_.row(0);
    for (size_t index = 0; index < region.size(); index++) {
      const Slice& slice = region[index];
      Real* sums = std::exchange(next_sums, next_sums + plan_.sums_of(slice));
      const int64_t height = rows_inside(slice);
      if (height == 0) continue;
      if (first_row(slice) >= window_end) {
        window_first = first_row(slice);
        window_end = pack_window(region.subspan(index), x, depth);
      }
      list_vectors(slice);
      const Run<Real> run{window_.row(0) + (first_row(slice) - window_first), slabs_.row(0), depth,
                          reinterpret_cast<const std::byte*>(next_sums), kPrefetchedTerms * kSlabCols};
      kernels_.accumulate({.runs = &run,
                           .run_count = 1,
                           .height = height,
                           .scalar_step = window_.stride(),
                           .scalar_stride = 1,
                           .vector_offsets = vector_offsets_.data(),
                           .vector_count = slice.vectors,
                           .vector_step = kSlabCols,
                           .sums = sums,
                           .sums_stride = slice.vectors * kernels_.lanes,
                           .adds = adds,
                           .sums_are_far = true,
                           .upcoming_bytes = plan_.sums_of(slice) * int64_t{sizeof(Real)} / kStepDepth});
    }
  }

  void finish(const Slice& slice, const Tile& sums, int64_t entry) {
    const auto blocks_of = [&](const View& view) {
      return BlockTiles::of(view, product_.storage, geometry_, product_.batch, entry);
    };
    const BlockTiles out = blocks_of(product_.out);
    const BlockTiles addend = blocks_of(product_.epilogue.addend);
    plan_.for_each_block(slice, [&](const SliceBlock& block) {
      const BlockPosition position{slice.block_row, block.entry.cross};
      const Destination whole{out(block.entry.block, position), addend(block.entry.block, position)};
      const auto write = [&](const Tile& from, int64_t row, int64_t col, Extent extent) {
        if (extent.rows > 0 && extent.cols > 0) finish_(from, whole.at(slice.row + row, col), extent);
      };
      const Extent filled{rows_inside(slice), block.cols};
      const Real gate = gate_of<Real>(product_, block.entry.block);
      if (gate != 1) scale(sums.at(0, block.sums_col), filled, gate);
      // A zero gate must remove a NaN too.
      write(gate == 0 ? Tile::zeros() : sums.at(0, block.sums_col), 0, 0, filled);
      if (product_.storage == Storage::kDense) return;
      write(Tile::zeros(), 0, filled.cols, {filled.rows, geometry_.block_cols - filled.cols});
      write(Tile::zeros(), filled.rows, 0, {slice.rows - filled.rows, geometry_.block_cols});
    });
  }

  const Sddmm& plan_;
  const Geometry& geometry_;
  const Product& product_;
  const Kernels<Real>& kernels_;
  Finisher<Real> finish_;
  int64_t band_cols_;
  Scratch<Real> window_, slabs_, sums_;
  std::array<bool, kMostBandCols / kSlabCols> is_used_{};
  std::array<int32_t, kMostBandCols / 2> vector_offsets_{};  ///< A vector has two lanes at least.
};

Sddmm::Sddmm(const Pattern& pattern, DType dtype, const InstructionSet& set)
    : pattern_(pattern), set_(set), lanes_(lanes_of(set, dtype)) {
  const Geometry& geometry = pattern.geometry();
  band_blocks_ = std::max((dtype == DType::kF64 ? kMostBandCols / 2 : kMostBandCols) / geometry.block_cols, 1);
  const Lines& rows = pattern.by_row();
  for (int32_t block_row = 0; block_row < rows.count(); block_row++) {
    for (int32_t first = rows.offsets[block_row], end = first; first < rows.offsets[block_row + 1]; first = end) {
      const int32_t band = rows.entries[first].cross / band_blocks_;
      while (end < rows.offsets[block_row + 1] && rows.entries[end].cross < (band + 1) * band_blocks_) end++;
      Slice slice{.band = band, .block_row = block_row, .first_entry = first, .entries = end - first};
      slice.vectors = for_each_block(slice, [](const SliceBlock& /*block*/) {});
      for (; slice.row < geometry.block_rows; slice.row += kSliceRows) {
        slice.rows = std::min(kSliceRows, geometry.block_rows - slice.row);
        slices_.push_back(slice);
      }
    }
  }
  std::ranges::sort(slices_, {}, [](const Slice& slice) { return std::array{slice.band, slice.block_row, slice.row}; });
}

int64_t Sddmm::sums_of(Region region) const {
  int64_t sums = 0;
  for (const Slice& slice : region) sums += sums_of(slice);
  return sums;
}

/// Cuts the slices into `shares` of about equal work, and those into regions. No sum's order depends on the cuts.
std::vector<Sddmm::Region> Sddmm::cut_regions(int64_t shares) const {
  const int64_t share = ceil_div(sums_of(slices_), shares);
  const int64_t slack = share / kShareSlack;
  std::vector<Region> regions;
  int64_t done = 0;
  for (auto first = slices_.begin(); first != slices_.end();) {
    const auto band_end = std::ranges::upper_bound(first, slices_.end(), first->band, {}, &Slice::band);
    for (int64_t in_band = sums_of({first, band_end}); first != band_end;) {
      const int64_t in_share = share - (done + slack) % share + slack;
      const int64_t stretch = in_band <= in_share + slack ? in_band : in_share;
      const int64_t wanted = ceil_div(stretch, std::max<int64_t>((stretch + kRegionSums / 2) / kRegionSums, 1));
      auto end = first;
      int64_t sums = 0;
      while (sums < wanted) sums += sums_of(*end++);
      regions.emplace_back(std::exchange(first, end), end);
      done += sums;
      in_band -= sums;
    }
  }
  // The largest go first, so that the threads finish together.
  std::ranges::sort(regions, std::greater(), [&](Region region) { return sums_of(region); });
  return regions;
}

CallInfo Sddmm::describe() const {
  const Geometry& geometry = pattern_.geometry();
  return {.tile_rows = std::min(kSliceRows, geometry.block_rows), .tile_cols = band_blocks_ * geometry.block_cols};
}

void Sddmm::run(const Product& product, int threads) const {
  const Batch& batch = product.batch;
  const double rows = static_cast<double>(batch.entries(0, batch.ndim)) * (static_cast<double>(product.rows) + 1);
  threads = threads_for(threads, rows * stored_elements(pattern_));
  const int64_t entries = batch.kept_entries();
  const int64_t shares = entries >= kEntriesPerThread * threads ? 1 : threads / std::gcd(entries, threads);
  const std::vector<Region> regions = cut_regions(shares);
  const int64_t most_sums = regions.empty() ? 0 : sums_of(regions.front());
  const int64_t items = std::ssize(regions) + (product.storage == Storage::kDense ? pattern_.by_row().count() : 0);
  threads = static_cast<int>(std::min<int64_t>(threads, entries * items));

  with_real(product.a.dtype, [&]<typename Real>(Real) {
    Workers<Worker<Real>> workers(threads, *this, product, most_sums);
    workers.share(entries * items, [&](Worker<Real>& worker, int64_t item) {
      const int64_t entry = item / items * batch.summed_entries();
      const int64_t number = item % items;
      if (number < std::ssize(regions)) {
        worker.compute(entry, regions[number]);
      } else {
        worker.finish_gaps(entry, static_cast<int32_t>(number - std::ssize(regions)));
      }
    });
  });
}

}  // namespace bsgemm::cpu
