#include "cpu/chain/chain.h"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "cpu/gemm/gemm.h"
#include "cpu/parts/blocks.h"
#include "cpu/parts/epilogue.h"
#include "cpu/parts/scratch.h"
#include "cpu/parts/strip_multiplier.h"
#include "cpu/runtime/thread_pool.h"

namespace bsgemm::cpu {
namespace {

constexpr int64_t kMostPanelVectors = 12;
constexpr int64_t kMostPanelBytes = 4 << 20;  // Of a's and e's rows together, unless one vector of rows is more.
constexpr int64_t kChunkDepth = 96;           // Terms of either product that are summed at once.
constexpr int64_t kMostInnerProductElements = 1 << 20;  // Of the b^T c that are kept at once, unless one is more.

/// Cuts the rows into panels. None crosses from one band, which is a block row of the mask, into the next.
struct Panels {
  int64_t band_rows, rows, per_band, per_entry;

  Panels(const Chain& chain, const Pattern* mask, const InstructionSet& set, int threads)
      : band_rows(mask != nullptr ? std::min<int64_t>(mask->geometry().block_rows, chain.rows) : chain.rows) {
    const int64_t lanes = lanes_of(set, chain.a.dtype);
    const int64_t bands = ceil_div(chain.rows, band_rows);
    const int64_t fitting = kMostPanelBytes / ((chain.inner + chain.width) * set.fp32.lanes * int64_t{sizeof(float)});
    const int64_t shared = ceil_div(ceil_div(band_rows, lanes), ceil_div(threads, bands * chain.batch.kept_entries()));
    rows = std::clamp<int64_t>(std::min(fitting, shared), 1, kMostPanelVectors) * lanes;
    per_band = ceil_div(band_rows, rows);
    per_entry = bands * per_band;
  }
};

template <typename Real>
class alignas(kCacheLine) Worker {  // Aligned, as its neighbours in memory belong to other threads.
 public:
  Worker(Arena& arena, const Chain& chain, const Pattern* mask, const Panels& panels, const InstructionSet& set)
      : chain_(chain),
        mask_(mask),
        panels_(panels),
        set_(set),
        kernels_(kernels_of<Real>(set)),
        scale_(chain.scale.read<Real>()),
        slope_(chain.slope.read<Real>()),
        multiply_(arena, {std::max(chain.width, kChunkDepth), kChunkDepth}, set),
        inputs_(arena, chain.inner, panels.rows),
        middle_(arena, kChunkDepth, panels.rows),
        rounded_(arena, 1, kChunkDepth * panels.rows / 2),
        sums_(arena, chain.width, panels.rows) {
    for (int32_t v = 0; v < kMostPanelVectors; v++) vector_offsets_[v] = v * kernels_.lanes;
  }

  void compute(int64_t entry, int64_t panel) {
    const int64_t band = panel / panels_.per_band;
    const int64_t row = band * panels_.band_rows + panel % panels_.per_band * panels_.rows;
    const int64_t rows = std::min({row + panels_.rows, (band + 1) * panels_.band_rows, chain_.rows}) - row;
    if (rows <= 0) return;
    b_ = Tile::of(chain_.b, chain_.batch, entry);
    c_ = Tile::of(chain_.c, chain_.batch, entry);
    vectors_ = ceil_div(rows, kernels_.lanes);
    has_sums_ = false;
    for (Scratch<Real>* matrix : {&inputs_, &middle_, &sums_}) matrix->narrow(vectors_ * kernels_.lanes);
    // Lanes past the last row are never written out, but subnormal garbage in them would be slow.
    if (rows % kernels_.lanes != 0) std::fill(inputs_.row(0), inputs_.row(chain_.inner), Real{0});
    copy(Tile::of(chain_.a, chain_.batch, entry).at(row, 0), inputs_.tile().transposed(), {rows, chain_.inner}, set_);
    if (mask_ == nullptr) {
      add_columns(0, chain_.middle);
    } else {
      add_blocks(mask_->by_row()[static_cast<int32_t>(band)]);
    }
    copy(has_sums_ ? sums_.tile().transposed() : Tile::zeros(), Tile::of(chain_.out, chain_.batch, entry).at(row, 0),
         {rows, chain_.width}, set_);
  }

 private:
  /// Neighbours are taken together.
  void add_blocks(std::span<const LineEntry> blocks) {
    const int64_t side = mask_->geometry().block_cols;
    int64_t first = 0, end = 0;
    for (const LineEntry& block : blocks) {
      if (block.cross * side != end) add_columns(std::exchange(first, block.cross * side), end);
      end = std::min((block.cross + 1) * side, chain_.middle);
    }
    add_columns(first, end);
  }

  /// Adds what columns [first, end) of the middle matrix give to the output.
  void add_columns(int64_t first, int64_t end) {
    for (; first < end; first += kChunkDepth) {
      const int64_t cols = std::min(kChunkDepth, end - first);
      if (chain_.inner == 0) std::fill(middle_.row(0), middle_.row(cols), Real{0});
      for (int64_t done = 0; done < chain_.inner; done += kChunkDepth) {
        multiply_(b_.at(first, done), {cols, std::min(kChunkDepth, chain_.inner - done)}, vectors_of(inputs_.row(done)),
                  middle_.row(0), middle_.stride(), done > 0);
      }
      finish_middle(cols * middle_.stride());
      multiply_(c_.at(first, 0).transposed(), {chain_.width, cols}, vectors_of(middle_.row(0)), sums_.row(0),
                sums_.stride(), std::exchange(has_sums_, true));
    }
  }

  void finish_middle(int64_t count) {
    if (scale_ != 1) kernels_.scale(middle_.row(0), scale_, count);
    activate_all(middle_.row(0), chain_.activation, slope_, count, set_);
    if (chain_.a.dtype == kDTypeOf<Real>) return;
    const Tile rounded{rounded_.tile().data, chain_.a.dtype, 0, 1};
    copy(middle_.tile(), rounded, {1, count}, set_);
    copy(rounded, middle_.tile(), {1, count}, set_);
  }

  VectorRows<Real> vectors_of(const Real* rows) const {
    return {rows, vector_offsets_.data(), vectors_, middle_.stride()};
  }

  const Chain& chain_;
  const Pattern* mask_;
  const Panels& panels_;
  const InstructionSet& set_;
  const Kernels<Real>& kernels_;
  Real scale_, slope_;
  StripMultiplier<Real> multiply_;
  Scratch<Real> inputs_, middle_, rounded_, sums_;  ///< All transposed.
  std::array<int32_t, kMostPanelVectors> vector_offsets_{};

  // The panel in hand.
  Tile b_, c_;
  int64_t vectors_ = 0;
  bool has_sums_ = false;
};

template <typename Real>
void run_fused(const Chain& chain, const Pattern* mask, const InstructionSet& set, int threads) {
  const int64_t entries = chain.batch.kept_entries();
  const double middle = mask != nullptr ? stored_elements(*mask) : static_cast<double>(chain.rows * chain.middle);
  threads = threads_for(threads, static_cast<double>(entries) * (middle + static_cast<double>(chain.rows)) *
                                     static_cast<double>(chain.inner + chain.width));
  const Panels panels(chain, mask, set, threads);
  const int64_t items = entries * panels.per_entry;
  threads = static_cast<int>(std::min<int64_t>(threads, items));
  Workers<Worker<Real>> workers(threads, chain, mask, panels, set);
  workers.share(items, [&](Worker<Real>& worker, int64_t item) {
    worker.compute(item / panels.per_entry, item % panels.per_entry);
  });
}

/// b^T c stays in the type of the sums, for one group of batch entries at a time.
template <typename Real>
void run_reassociated(const Chain& chain, const InstructionSet& set, int threads) {
  const int64_t entries = chain.batch.kept_entries();
  const int64_t elements = chain.inner * chain.width;
  const int64_t group = std::clamp<int64_t>(kMostInnerProductElements / elements, 1, entries);
  const auto inner_products = std::make_unique_for_overwrite<Real[]>(group * elements);
  int64_t first = 0;
  const auto operand = [&](const View& view, int64_t member) { return Tile::of(view, chain.batch, first + member); };
  const auto inner_product = [&](int64_t member) { return Tile::of(&inner_products[member * elements], chain.width); };
  const auto locate_inner = [&](int64_t member, int64_t /*term*/) {
    return GemmOperands{operand(chain.b, member).transposed(), operand(chain.c, member), {inner_product(member)}};
  };
  const auto locate_outer = [&](int64_t member, int64_t /*term*/) {
    return GemmOperands{operand(chain.a, member), inner_product(member), {operand(chain.out, member)}};
  };
  const auto inner = Gemm::prepare(
      {chain.inner, chain.width, chain.middle, group, 1, locate_inner, {.alpha = chain.scale}}, set, threads);
  const auto outer = Gemm::prepare({chain.rows, chain.width, chain.inner, group, 1, locate_outer}, set, threads);
  for (; first < entries; first += group) {
    inner->run(std::min(group, entries - first));
    outer->run(std::min(group, entries - first));
  }
}

/// With an empty sum there is nothing to save.
bool reassociates(const Chain& chain) { return chain.reassociated && chain.inner > 0 && chain.middle > 0; }

}  // namespace

CallInfo describe_chain(const Chain& chain, const Pattern* mask, const InstructionSet& set) {
  if (reassociates(chain)) return {};  // Each of its two products has its own tile.
  return {.tile_rows = static_cast<int32_t>(Panels(chain, mask, set, 1).rows),
          .tile_cols = static_cast<int32_t>(chain.width)};
}

void run_chain(const Chain& chain, const Pattern* mask, const InstructionSet& set, int threads) {
  with_real(chain.a.dtype, [&]<typename Real>(Real) {
    if (reassociates(chain)) {
      run_reassociated<Real>(chain, set, threads);
    } else {
      run_fused<Real>(chain, mask, set, threads);
    }
  });
}

}  // namespace bsgemm::cpu
