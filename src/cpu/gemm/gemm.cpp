#include "cpu/gemm/gemm.h"

#include <algorithm>
#include <utility>

#include "cpu/gemm/tiles.h"
#include "cpu/runtime/thread_pool.h"

namespace bsgemm::cpu {
namespace {

constexpr int64_t kLeastTileSide = 48;
constexpr int64_t kRowMultiple = 8;  // Of every register tile.
/// The streaming kernels' widest tile. Their narrower ones sum in another order, so only the matrix may end in those.
constexpr int64_t kStreamedVectors = 8;
constexpr int64_t kMostStreamedCols = 2048;
constexpr double kLeastRowsOfWork = 4;  // Reading a matrix takes as long as multiplying this many rows by it.

bool streams(const GemmProblem& problem, const InstructionSet& set) {
  return is_worth_streaming(problem.rows, problem.locate(0, 0).right, set);
}

/// Turns a product with a few columns into one with a few rows, if that can be streamed.
GemmProblem oriented(GemmProblem problem, const InstructionSet& set) {
  if (problem.cols >= problem.rows || !is_worth_streaming(problem.cols, problem.locate(0, 0).left.transposed(), set)) {
    return problem;
  }
  std::swap(problem.rows, problem.cols);
  problem.locate = [locate = std::move(problem.locate)](int64_t output, int64_t term) {
    const auto [left, right, destination, term_scales] = locate(output, term);
    return GemmOperands{right.transposed(), left.transposed(), destination.transposed(), term_scales};
  };
  return problem;
}

/// The largest tile within `most` that gives the threads about equal shares. Its sides are multiples of `unit`'s, or
/// the whole.
Extent share_out(const GemmProblem& problem, Extent most, Extent unit, int threads) {
  const auto side = [](int64_t whole, int64_t parts, int64_t multiple) {
    return std::min(round_up(ceil_div(whole, parts), multiple), whole);
  };
  Extent grid{ceil_div(problem.rows, most.rows), ceil_div(problem.cols, most.cols)};
  while (true) {
    const Extent tile{side(problem.rows, grid.rows, unit.rows), side(problem.cols, grid.cols, unit.cols)};
    const int64_t tiles = problem.outputs * ceil_div(problem.rows, tile.rows) * ceil_div(problem.cols, tile.cols);
    const int64_t idle = round_up(tiles, threads) - tiles;
    if (idle <= tiles / 8 || std::max(tile.rows, tile.cols) <= std::max(kLeastTileSide, unit.cols)) return tile;
    (tile.rows > tile.cols ? grid.rows : grid.cols)++;
  }
}

Extent choose_tile(const GemmProblem& problem, const InstructionSet& set, int threads) {
  const int64_t lanes = lanes_of(set, problem.locate(0, 0).right.dtype);
  if (streams(problem, set)) {
    return share_out(problem, {problem.rows, kMostStreamedCols}, {problem.rows, kStreamedVectors * lanes}, threads);
  }
  // A short sum gains more from staying in the cache until it is written than from packing less often.
  const int64_t terms = std::min(problem.terms * problem.depth, kMostPackedSide);
  const int64_t most_rows = std::clamp(4 * terms, kLeastTileSide, kMostPackedSide);
  return share_out(problem, {most_rows, kMostPackedSide}, {kRowMultiple, lanes * set.fp32.tile_vectors}, threads);
}

template <typename TileSummer>
class TiledProduct final : public Gemm {
 public:
  TiledProduct(GemmProblem problem, const InstructionSet& set, int threads)
      : problem_(std::move(problem)),
        finish_(problem_.epilogue, set),
        tile_(choose_tile(problem_, set, threads)),
        tiles_down_(ceil_div(problem_.rows, tile_.rows)),
        tiles_(tiles_down_ * ceil_div(problem_.cols, tile_.cols)),
        workers_(static_cast<int>(std::min<int64_t>(threads, problem_.outputs * tiles_)), problem_.depth, tile_, set) {}

  void run(int64_t outputs) override {
    workers_.share(outputs * tiles_, [&](TileSummer& worker, int64_t item) {
      compute(worker, item / tiles_, item % tiles_down_ * tile_.rows, item % tiles_ / tiles_down_ * tile_.cols);
    });
  }

 private:
  void compute(TileSummer& worker, int64_t output, int64_t row, int64_t col) const {
    const Extent tile{std::min(tile_.rows, problem_.rows - row), std::min(tile_.cols, problem_.cols - col)};
    GemmOperands operands;
    for (int64_t term = 0; term < problem_.terms; term++) {
      operands = problem_.locate(output, term);
      worker.sum(operands.left.at(row, 0), operands.right.at(0, col), tile, problem_.depth, term > 0,
                 operands.term_scales);
    }
    finish_(problem_.depth > 0 ? worker.sums() : Tile::zeros(), operands.destination.at(row, col), tile);
  }

  GemmProblem problem_;
  Finisher<typename TileSummer::Real> finish_;
  Extent tile_;
  int64_t tiles_down_, tiles_;  ///< In one output.
  Workers<TileSummer> workers_;
};

}  // namespace

GemmProblem GemmProblem::of(const DenseLayer& layer, const Product& product) {
  GemmProblem problem{product.rows, layer.cols, layer.rows, product.batch.kept_entries(),
                      product.batch.summed_entries()};
  if (product.kind == ProductKind::kBackwardInput) std::swap(problem.cols, problem.depth);
  if (product.kind == ProductKind::kBackwardWeights) std::swap(problem.rows, problem.depth);
  problem.locate = [&product, terms = problem.terms](int64_t output, int64_t term) {
    const int64_t entry = output * terms + term;
    const Tile a = Tile::of(product.a, product.batch, entry);
    const Tile b = Tile::of(product.b, product.batch, entry);
    const bool by_transpose = product.kind == ProductKind::kBackwardInput;
    return GemmOperands{product.kind == ProductKind::kBackwardWeights ? a.transposed() : a,
                        by_transpose ? b.transposed() : b, Destination::of(product, entry),
                        by_transpose ? Tile::of(product.w_scale, product.batch, entry) : Tile{}};
  };
  problem.epilogue = product.epilogue;
  return problem;
}

std::unique_ptr<Gemm> Gemm::prepare(GemmProblem problem, const InstructionSet& set, int threads) {
  problem = oriented(std::move(problem), set);
  const double rows = std::max(static_cast<double>(problem.rows), kLeastRowsOfWork);
  threads = threads_for(threads, rows * static_cast<double>(problem.outputs * problem.cols) *
                                     (static_cast<double>(problem.terms * problem.depth) + 1));
  std::unique_ptr<Gemm> product;
  with_real(problem.locate(0, 0).right.dtype, [&]<typename Real>(Real) {
    if (streams(problem, set)) {
      product = std::make_unique<TiledProduct<StreamedTile<Real>>>(std::move(problem), set, threads);
    } else {
      product = std::make_unique<TiledProduct<PackedTile<Real>>>(std::move(problem), set, threads);
    }
  });
  return product;
}

CallInfo describe_gemm(GemmProblem problem, const InstructionSet& set) {
  const int64_t rows = problem.rows;
  problem = oriented(std::move(problem), set);
  Extent tile = choose_tile(problem, set, 1);
  if (problem.rows != rows) std::swap(tile.rows, tile.cols);
  return {.tile_rows = static_cast<int32_t>(tile.rows), .tile_cols = static_cast<int32_t>(tile.cols)};
}

}  // namespace bsgemm::cpu
