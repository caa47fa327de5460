#include "cpu/experts/grouped.h"

#include <algorithm>
#include <vector>

#include "cpu/gemm/tiles.h"
#include "cpu/parts/epilogue.h"

namespace bsgemm::cpu {
namespace {

constexpr int64_t kRowMultiple = 8;  // Of every register tile.
/// Both are multiples of the streaming kernels' widest tile, so the sums do not depend on which is chosen.
constexpr int64_t kWideTile = 384, kNarrowTile = 128;
/// How many terms are gathered at once: few enough to stay in the cache until they are multiplied.
constexpr int64_t kPackedDepth = 384, kStreamedDepth = 2048;
constexpr int64_t kMostStreamedRows = 16;
constexpr double kLeastRowsOfWork = 4;  // Reading a matrix takes as long as multiplying this many rows by it.

bool is_weight_gradient(const GroupedProduct& grouped) { return grouped.product.kind == ProductKind::kBackwardWeights; }

/// Of one group's dw, or else of the whole output.
Extent output_extent(const GroupedProduct& grouped) {
  if (is_weight_gradient(grouped)) return {grouped.inner, grouped.cols};
  if (grouped.product.kind == ProductKind::kBackwardInput) return {grouped.product.rows, grouped.inner};
  return {grouped.product.rows, grouped.gated ? grouped.cols / 2 : grouped.cols};
}

int64_t most_depth(const GroupedProduct& grouped) {
  if (is_weight_gradient(grouped)) return grouped.product.rows;
  return grouped.product.kind == ProductKind::kForward ? grouped.inner : grouped.cols;
}

/// How many groups can have rows.
int64_t most_used(const GroupedProduct& grouped) { return std::min(grouped.groups(), grouped.product.rows); }

Extent choose_tile(const GroupedProduct& grouped, int threads) {
  const Extent out = output_extent(grouped);
  const int64_t strips = ceil_div(out.rows, kMostPackedSide);
  const int64_t down = is_weight_gradient(grouped) ? strips * grouped.groups() : std::max(strips, most_used(grouped));
  const bool few = threads > 1 && down < ceil_div(4 * int64_t{threads}, ceil_div(out.cols, kWideTile));
  return {std::min(out.rows, kMostPackedSide), std::min(out.cols, few ? kNarrowTile : kWideTile)};
}

/// A tile of the output. The rows past the last group count as one more.
struct Item {
  int64_t group, start, end;  ///< The group, and its rows.
  int64_t row, col;
  Extent extent;
};

template <typename Real>
class alignas(kCacheLine) Worker {  // Aligned, as its neighbours in memory belong to other threads.
 public:
  Worker(Arena& arena, const GroupedProduct& grouped, Extent tile, const InstructionSet& set)
      : grouped_(grouped),
        product_(grouped.product),
        set_(set),
        packed_(arena, std::max<int64_t>(most_depth(grouped), 1), tile, set),
        streamed_(arena, most_depth(grouped), {std::min(tile.rows, kMostStreamedRows), tile.cols}, set),
        gathered_(arena, 1, grouped.gather.data != nullptr ? gathered_elements(tile) : 0),
        gates_(arena, grouped.gated ? tile.rows : 0, spread_stride<Real>(tile.cols)),
        values_(arena, grouped.gated ? tile.rows : 0, spread_stride<Real>(tile.cols)) {}

  void compute(const Item& item) {
    const Epilogue& epilogue = product_.epilogue;
    const int64_t half = grouped_.cols / 2;
    if (!grouped_.gated) {
      Finisher<Real>(epilogue, set_)(sum(item, item.col), destination_of(item, item.col), item.extent);
      return;
    }
    finish_half(item, item.col, {.slope = epilogue.slope, .activation = epilogue.activation}, gates_);
    finish_half(item, half + item.col, {}, values_);
    for (int64_t row = 0; row < item.extent.rows; row++) {
      const Real* gates = gates_.row(row);
      Real* values = values_.row(row);
      for (int64_t col = 0; col < item.extent.cols; col++) values[col] *= gates[col];
    }
    const Destination whole = destination_of(item, item.col);
    Finisher<Real>({.alpha = epilogue.alpha, .beta = epilogue.beta}, set_)(
        values_.tile(), {.out = whole.out, .addend = whole.addend}, item.extent);
  }

 private:
  [[nodiscard]] static int64_t gathered_elements(Extent tile) {
    return std::max(tile.rows * kPackedDepth, std::min(tile.rows, kMostStreamedRows) * kStreamedDepth);
  }

  [[nodiscard]] Destination destination_of(const Item& item, int64_t col) const {
    if (item.group < grouped_.groups()) {
      Destination own = Destination::of(product_, item.group);
      own.bias = Tile::of(product_.epilogue.bias, product_.batch, item.group);
      return own.at(item.row, col);
    }
    const Destination any = Destination::of(product_.out, product_.epilogue).at(item.row, col);
    return {.out = any.out, .addend = any.addend, .preactivation = any.preactivation};
  }

  /// Leaves the gates or the values of a gated tile in scratch memory.
  void finish_half(const Item& item, int64_t col, const Epilogue& epilogue, const Scratch<Real>& half) {
    Destination destination = destination_of(item, col);
    destination.out = half.tile();
    Finisher<Real>(epilogue, set_)(sum(item, col), destination, item.extent);
  }

  /// The item's rows of the product, from column `col`.
  Tile sum(const Item& item, int64_t col) {
    const int64_t rows = item.end - item.start;
    if (item.group == grouped_.groups() || rows == 0 || most_depth(grouped_) == 0) return Tile::zeros();
    if (is_weight_gradient(grouped_)) return sum_over_rows(item);
    const Tile w = Tile::of(product_.b, product_.batch, item.group);
    const Tile right = (product_.kind == ProductKind::kForward ? w : w.transposed()).at(0, col);
    if (rows <= kMostStreamedRows && is_worth_streaming(rows, right, set_)) {
      return sum_over_features(streamed_, kStreamedDepth, item, right);
    }
    return sum_over_features(packed_, kPackedDepth, item, right);
  }

  template <typename TileSummer>
  Tile sum_over_features(TileSummer& summer, int64_t step, const Item& item, const Tile& right) {
    const int64_t whole = most_depth(grouped_);
    for (int64_t done = 0; done < whole; done += step) {
      const int64_t depth = std::min(step, whole - done);
      summer.sum(first_operand(item.row, done, {item.extent.rows, depth}), right.at(done, 0), item.extent, depth,
                 done > 0);
    }
    return summer.sums();
  }

  Tile sum_over_rows(const Item& item) {
    for (int64_t row = item.start; row < item.end; row += kPackedDepth) {
      const int64_t depth = std::min(kPackedDepth, item.end - row);
      packed_.sum(first_operand(row, item.row, {depth, item.extent.rows}).transposed(),
                  Tile::of(product_.b).at(row, item.col), item.extent, depth, row > item.start);
    }
    return packed_.sums();
  }

  /// A rectangle of it, gathered if need be.
  Tile first_operand(int64_t row, int64_t col, Extent extent) {
    const Tile a = Tile::of(product_.a);
    if (grouped_.gather.data == nullptr) return a.at(row, col);
    const Tile rows{gathered_.tile().data, a.dtype, extent.cols, 1};
    for (int64_t i = 0; i < extent.rows; i++) {
      const int64_t source = grouped_.gather.index(grouped_.source_rows, row + i);
      copy(source < 0 ? Tile::zeros() : a.at(source, col), rows.at(i, 0), {1, extent.cols}, set_);
    }
    return rows;
  }

  const GroupedProduct& grouped_;
  const Product& product_;
  const InstructionSet& set_;
  PackedTile<Real> packed_;
  StreamedTile<Real> streamed_;
  Scratch<Real> gathered_, gates_, values_;
};

template <typename Real>
class TiledGroups final : public Grouped {
 public:
  TiledGroups(const GroupedProduct& grouped, const InstructionSet& set, int threads)
      : grouped_(grouped),
        out_(output_extent(grouped)),
        tile_(choose_tile(grouped, threads)),
        starts_(grouped.groups() + 2),
        first_strips_(grouped.groups() + 2),
        workers_(threads, grouped_, tile_, set) {}

  void run() override {
    const int64_t groups = grouped_.groups();
    for (int64_t group = 0; group < groups; group++) starts_[group + 1] = grouped_.end_of(group, starts_[group]);
    starts_.back() = grouped_.product.rows;
    for (int64_t group = 0; group <= groups; group++) {
      first_strips_[group + 1] = first_strips_[group] + ceil_div(output_rows(group), tile_.rows);
    }
    const int64_t across = ceil_div(out_.cols, tile_.cols);
    workers_.share(first_strips_.back() * across, [&](Worker<Real>& worker, int64_t index) {
      const Item item = item_of(index / across, index % across * tile_.cols);
      if (item.extent.rows > 0) worker.compute(item);
    });
  }

 private:
  [[nodiscard]] int64_t output_rows(int64_t group) const {
    const bool is_rest = group == grouped_.groups();
    if (is_weight_gradient(grouped_)) return is_rest ? 0 : out_.rows;
    return is_rest && !grouped_.fills_rest ? 0 : starts_[group + 1] - starts_[group];
  }

  /// A group's output is cut into strips of about equal height.
  [[nodiscard]] Item item_of(int64_t strip, int64_t col) const {
    const int64_t group = std::ranges::upper_bound(first_strips_, strip) - first_strips_.begin() - 1;
    const int64_t rows = output_rows(group);
    const int64_t strips = first_strips_[group + 1] - first_strips_[group];
    const int64_t height = std::min(round_up(ceil_div(rows, strips), kRowMultiple), tile_.rows);
    const int64_t row = (strip - first_strips_[group]) * height;
    return {.group = group,
            .start = starts_[group],
            .end = starts_[group + 1],
            .row = is_weight_gradient(grouped_) ? row : starts_[group] + row,
            .col = col,
            .extent = {std::min(height, rows - row), std::min(tile_.cols, out_.cols - col)}};
  }

  GroupedProduct grouped_;
  Extent out_, tile_;
  std::vector<int64_t> starts_, first_strips_;  ///< For each group, the rest, and the end.
  Workers<Worker<Real>> workers_;
};

}  // namespace

std::unique_ptr<Grouped> Grouped::prepare(const GroupedProduct& grouped, const InstructionSet& set, int threads) {
  const int64_t matrices = is_weight_gradient(grouped) ? grouped.groups() : most_used(grouped);
  const double rows = static_cast<double>(grouped.product.rows) + kLeastRowsOfWork * static_cast<double>(matrices);
  threads = threads_for(threads, rows * static_cast<double>((grouped.inner + 1) * (grouped.cols + 1)));
  std::unique_ptr<Grouped> prepared;
  with_real(grouped.product.a.dtype,
            [&]<typename Real>(Real) { prepared = std::make_unique<TiledGroups<Real>>(grouped, set, threads); });
  return prepared;
}

CallInfo describe_grouped(const GroupedProduct& grouped) {
  const Extent tile = choose_tile(grouped, 1);
  return {.tile_rows = static_cast<int32_t>(tile.rows), .tile_cols = static_cast<int32_t>(tile.cols)};
}

}  // namespace bsgemm::cpu
