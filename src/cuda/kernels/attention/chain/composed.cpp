#include <algorithm>
#include <cstddef>
#include <utility>

#include "cuda/kernels/attention/chain/families.h"
#include "cuda/kernels/attention/chain/middle.h"
#include "cuda/kernels/attention/chain/sub_batches.h"
#include "cuda/runtime/status.h"

namespace bsgemm::cuda {
namespace {

constexpr std::string_view kFamily = "composed";
/// Of any one buffer. Those of a 16-bit tile then stay in L2 together.
constexpr int64_t kTileElements = int64_t{1} << 22;
/// A tile's columns, unless there are too few rows to fill it.
constexpr int64_t kTileSide = 4096;

View moved(View view, int64_t rows, int64_t cols) {
  view.data = static_cast<std::byte*>(view.data) + place_offset(view, {0, rows, cols}) * size_of(view.dtype);
  return view;
}

/// Goes through a chain's launches in order, and queues them if it has a stream to queue them on.
class Composer {
 public:
  Composer(const DenseFamilies& dense, const ChainProblem& problem, const Launch* launch)
      : dense_(dense), problem_(problem), launch_(launch) {}

  CallInfo run() {
    const Chain& chain = problem_.chain;
    const Tile tile = chain.reassociated ? tile_of(chain.inner, chain.width) : tile_of(chain.rows, chain.middle);
    for_each_sub_batch(chain.batch, tile.entries, [&](const SubBatch& sub_batch) {
      Chain part = chain;
      part.batch = sub_batch.batch;
      for (View* view : {&part.a, &part.b, &part.c, &part.out}) *view = sub_batch.of(*view, chain.batch);
      if (chain.reassociated) {
        run_right(part, tile);
      } else {
        run_left(part, tile);
      }
    });
    info_.family = kFamily;
    info_.variant = {};
    return info_;
  }

 private:
  /// The most that is computed at once of the intermediate matrices.
  struct Tile {
    int64_t entries, rows, cols;
  };

  [[nodiscard]] Tile tile_of(int64_t rows, int64_t cols) const {
    const Chain& chain = problem_.chain;
    rows = std::max<int64_t>(rows, 1);
    cols = std::max<int64_t>(cols, 1);
    // Reassociated, the rows are summed over, so they are kept whole.
    if (chain.reassociated) {
      const int64_t tile_cols = std::min(cols, std::max<int64_t>(kTileElements / rows, 8) / 8 * 8);
      return {std::max<int64_t>(kTileElements / (rows * round_up(tile_cols, 8)), 1), rows, tile_cols};
    }
    const int64_t tile_cols = std::min(cols, std::max(kTileElements / rows, kTileSide) / 8 * 8);
    const int64_t widest = round_up(tile_cols < cols ? std::max(tile_cols, chain.width) : cols, 8);
    const int64_t tile_rows = std::clamp<int64_t>(kTileElements / widest, 1, rows);
    return {std::max<int64_t>(kTileElements / (tile_rows * widest), 1), tile_rows, tile_cols};
  }

  /// A row-major buffer, with a matrix for each entry along the dimensions for which `moves` holds.
  template <typename Moves>
  View add_buffer(DType dtype, const Batch& batch, int64_t rows, int64_t cols, Moves moves) {
    std::byte* workspace = launch_ != nullptr ? launch_->workspace : stand_in_workspace();
    View view{.data = workspace + buffer_bytes_, .dtype = dtype, .row_stride = round_up(cols, 8), .col_stride = 1};
    int64_t elements = rows * view.row_stride;
    for (int d = batch.ndim - 1; d >= 0; d--) {
      if (!moves(d)) continue;
      view.batch_strides[d] = elements;
      elements *= batch.shape[d];
    }
    buffer_bytes_ += round_up(static_cast<size_t>(elements) * size_of(dtype), 256);
    return view;
  }

  /// One that a product reads, with zeros after each row: compute-sanitizer's initcheck takes a cp.async of part of a
  /// vector to read all of it. No later sub-batch is larger than the first, so the zeros are written once.
  template <typename Moves>
  View add_operand_buffer(const Chain& chain, const Tile& tile, Moves moves) {
    const size_t start = buffer_bytes_;
    const View view = add_buffer(chain.a.dtype, chain.batch, tile.rows, tile.cols, moves);
    if (tile.cols == view.row_stride || std::exchange(has_padding_, true)) return view;
    info_.launches++;
    if (launch_ == nullptr) return view;
    const size_t element = size_of(view.dtype), pitch = view.row_stride * element;
    check(cudaMemset2DAsync(moved(view, 0, tile.cols).data, pitch, 0, pitch - tile.cols * element,
                            (buffer_bytes_ - start) / pitch, launch_->stream),
          "clearing the padding of a chain's buffer");
    return view;
  }

  /// out = a b, where `a` is rows x depth.
  void multiply(const Batch& batch, int64_t rows, int64_t depth, int64_t cols, const View& a, const View& b,
                const View& out, const Epilogue& epilogue) {
    const Product product{
        .storage = Storage::kDense, .rows = rows, .batch = batch, .a = a, .b = b, .out = out, .epilogue = epilogue};
    const DenseProduct dense = as_dense_product({depth, cols, problem_.preferences}, product);
    const auto [family, choice] = dense_.choose(dense, problem_.preferences.kernel_hint, product.kind);
    if (launch_ != nullptr) {
      family->launch(dense, choice, {.stream = launch_->stream, .workspace = launch_->workspace + buffer_bytes_});
    }
    const CallInfo before = std::exchange(info_, choice.info);
    info_.workspace_bytes = std::max(before.workspace_bytes, buffer_bytes_ + choice.info.workspace_bytes);
    info_.launches += before.launches;
    info_.splits = std::max(before.splits, info_.splits);
  }

  /// a (scale b^T c), some columns at a time.
  void run_right(const Chain& chain, const Tile& tile) {
    const auto moves = [&](int d) { return chain.b.batch_strides[d] != 0 || chain.c.batch_strides[d] != 0; };
    buffer_bytes_ = 0;
    const View core = add_operand_buffer(chain, tile, moves);
    Batch core_batch = chain.batch;
    for (int d = 0; d < core_batch.ndim; d++) core_batch.shape[d] = moves(d) ? core_batch.shape[d] : 1;
    for (int64_t col = 0; col < chain.width; col += tile.cols) {
      const int64_t cols = std::min(tile.cols, chain.width - col);
      if (chain.inner > 0) {
        multiply(core_batch, chain.inner, chain.middle, cols, transposed(chain.b), moved(chain.c, 0, col), core,
                 {.alpha = chain.middle > 0 ? chain.scale : Scalar{1}});
      }
      multiply(chain.batch, chain.rows, chain.inner, cols, chain.a, core, moved(chain.out, 0, col), {});
    }
  }

  void run_left(const Chain& chain, const Tile& tile) {
    const auto moves = [](int) { return true; };
    const auto buffer = [&](DType dtype, int64_t cols) {
      return add_buffer(dtype, chain.batch, tile.rows, cols, moves);
    };
    const DType dtype = chain.a.dtype;
    const bool is_plain = !problem_.mask && chain.activation == Activation::kNone;
    buffer_bytes_ = 0;
    const View middle = add_operand_buffer(chain, tile, moves);
    const View scaled = is_plain || !is_16_bit_float(dtype) ? middle : buffer(DType::kF32, tile.cols);
    const View sums = tile.cols < chain.middle ? buffer(compute_type(dtype), chain.width) : View{};
    for (int64_t row = 0; row < chain.rows; row += tile.rows) {
      const int64_t rows = std::min(tile.rows, chain.rows - row);
      for (int64_t col = 0; col == 0 || col < chain.middle; col += tile.cols) {
        const int64_t cols = std::min(tile.cols, chain.middle - col);
        if (cols > 0) {
          multiply(chain.batch, rows, chain.inner, cols, moved(chain.a, row, 0), transposed(moved(chain.b, col, 0)),
                   scaled, {.alpha = chain.scale});
        }
        if (cols > 0 && !is_plain) {
          finish_middle({chain.batch, rows, cols, row, col, scaled, middle, chain.activation, chain.slope,
                         problem_.mask.has_value(), problem_.mask.value_or(DevicePattern{})});
        }
        multiply(chain.batch, rows, cols, chain.width, middle, moved(chain.c, col, 0),
                 col + cols < chain.middle ? sums : moved(chain.out, row, 0),
                 col > 0 ? Epilogue{.beta = {1}, .addend = sums} : Epilogue{});
      }
    }
  }

  void finish_middle(const MiddleTile& tile) {
    if (launch_ != nullptr) launch_middle(tile, launch_->stream);
    info_.launches++;
  }

  const DenseFamilies& dense_;
  const ChainProblem& problem_;
  const Launch* launch_;
  size_t buffer_bytes_ = 0;  ///< The dense products' own workspace follows the buffers.
  bool has_padding_ = false;
  CallInfo info_;
};

class ComposedChain final : public ChainFamily {
 public:
  explicit ComposedChain(const DenseFamilies& dense) : dense_(dense) {}

  [[nodiscard]] std::optional<Choice> choose(const ChainProblem& problem) const override {
    return Choice{Composer(dense_, problem, nullptr).run()};
  }
  void launch(const ChainProblem& problem, const Choice& /*choice*/, const Launch& launch) const override {
    Composer(dense_, problem, &launch).run();
  }

 private:
  const DenseFamilies& dense_;
};

}  // namespace

std::unique_ptr<ChainFamily> make_composed_chain(const DenseFamilies& dense) {
  return std::make_unique<ComposedChain>(dense);
}

}  // namespace bsgemm::cuda
