// Fills the ring of the sm_80 kernel for grouped products. Every thread copies a few vectors of each operand.
#pragma once

#include <cstdint>

#include "cuda/kernels/gemm/grouped/gather.cuh"
#include "cuda/kernels/gemm/grouped/tiles.cuh"
#include "cuda/parts/sm80/ring.cuh"
#include "cuda/parts/sm80/warp_mma.cuh"

namespace bsgemm::cuda::sm80 {

/// A stage holds a's tile, and then b's.
struct GroupedTiles {
  static constexpr int kRows = 128, kCols = 256, kDepthBytes = 64;
  /// A warp computes a square, whose two halves are the runs of a TileColumn.
  static constexpr int kWarpSide = 64, kRun = kWarpSide / 2;
  static constexpr int kThreads = 32 * (kRows / kWarpSide) * (kCols / kWarpSide);
  static constexpr int kRightAt = kRows * kDepthBytes, kStageBytes = (kRows + kCols) * kDepthBytes;

  TileLayout left, right;

  __device__ explicit GroupedTiles(const OperandForms& forms)
      : left(TileLayout::of(forms.element_bytes, forms.left_k_major, kRows, kDepthBytes)),
        right(TileLayout::of(forms.element_bytes, forms.right_k_major, kCols, kDepthBytes)) {}

  /// The sum of an empty group is one step of zeros.
  [[nodiscard]] __device__ int steps(const grouped::GroupedTile& tile) const {
    return static_cast<int>(ceil_div(int64_t{max(tile.terms, 1)} * left.element_bytes, kDepthBytes));
  }
};

using GroupedWalk = grouped::TileWalk<GroupedTiles::kRows, GroupedTiles::kCols, uint32_t>;

/// Which operand of a sum over rows is gathered, if any, in a form that costs a step no branch.
struct GatheredOperand {
  Integers list;
  uint32_t rows;
  bool is_a, is_b;

  explicit GatheredOperand(const grouped::GroupedGemm& gemm)
      : list(gemm.a.gather.data != nullptr ? gemm.a.gather : gemm.b.gather),
        rows(gemm.a.gather.data != nullptr ? gemm.a.rows : gemm.b.rows),
        is_a(gemm.a.gather.data != nullptr),
        is_b(gemm.b.gather.data != nullptr) {}
};

/// A run is a tile.
class GroupedLoader {
 public:
  int steps = 0;

  __device__ GroupedLoader(const grouped::GroupedGemm& gemm, const GatheredOperand& gathered, const OperandForms& forms)
      : gemm_(gemm), gathered_(gathered), forms_(forms) {}

  __device__ __forceinline__ void open() {
    grouped::GroupedTile tile{};
    if (!walk_.next(gemm_, tile)) {
      steps = Ring::kEndless;
      terms_left_ = 0;
      index_ = {};
      return;
    }
    const GroupedTiles tiles(forms_);
    const Share<kOfA> a(tiles.left);
    const Share<kOfB> b(tiles.right);
    const auto address = [&](const View& view, int64_t offset) {
      return static_cast<const std::byte*>(view.data) + offset * forms_.element_bytes;
    };
    steps = tiles.steps(tile);
    terms_left_ = tile.terms;
    const View& weights = gemm_.b.view;
    const grouped::TileColumn column = grouped::TileColumn::at<GroupedTiles::kRun>(gemm_, tile.col, b.side());
    b_cols_left_ = gemm_.out_cols() - static_cast<int32_t>(column.in_out);
    if (gemm_.sums_rows) {
      a_ = address(gemm_.a.view, tile.row + a.side());
      b_ = address(weights, column.in_b);
      a_rows_[0] = tile.first_term + lane_index();
      a_rows_[1] = tile.rows - a.side();
      load_index();
    } else {
      a_ = address(gemm_.a.view, a.k());
      b_ = address(weights, tile.group * weights.batch_strides[0] + place_offset(weights, {0, b.k(), column.in_b}));
#pragma unroll
      for (int i = 0; i < kOfA; i++) {
        const int row = a.side() + i * GroupedTiles::kRows / kOfA;
        a_rows_[i] = row < tile.rows ? gemm_.a.source_of(tile.row + row) : -1;
      }
    }
  }

  __device__ __forceinline__ void fetch(uint32_t stage, const GroupedTiles& tiles) {
    const auto depth = static_cast<int32_t>(tiles.left.depth);
    const auto element_bytes = static_cast<int32_t>(tiles.left.element_bytes);
    const auto a_pitch = static_cast<int32_t>(gemm_.a.view.row_stride) * element_bytes;
    const Share<kOfA> a(tiles.left);
    const Share<kOfB> b(tiles.right);
    const uint32_t right = stage + GroupedTiles::kRightAt;
    if (!tiles.left.k_major) {
      // Lane l knows where the step's l-th row of each operand is.
      const int32_t plain = lane_index() < terms_left_ ? a_rows_[0] : -1;
      const int32_t listed = index_.source(gathered_.rows);
      const int32_t a_source = gathered_.is_a ? listed : plain, b_source = gathered_.is_b ? listed : plain;
      const auto b_pitch = static_cast<int32_t>(gemm_.b.view.row_stride) * element_bytes;
      a.for_each(stage, [&](int /*i*/, int line, uint32_t to) {
        grouped::copy_from_row(to, a_, a_pitch, shuffle(a_source, a.k() + line), a_rows_[1] > 0);
      });
      b.for_each(right, [&](int /*i*/, int line, uint32_t to) {
        grouped::copy_from_row(to, b_, b_pitch, shuffle(b_source, b.k() + line), b_cols_left_ > 0);
      });
      a_rows_[0] += depth;
      terms_left_ -= depth;
      load_index();
      return;
    }
    a.for_each(stage, [&](int i, int /*line*/, uint32_t to) {
      grouped::copy_from_row(to, a_, a_pitch, a_rows_[i], a.k() < terms_left_);
    });
    a_ += GroupedTiles::kDepthBytes;
    const View& weights = gemm_.b.view;
    b.for_each(right, [&](int /*i*/, int line, uint32_t to) {
      if (tiles.right.k_major) {
        const int32_t cols = gemm_.out_cols_of(line);
        grouped::copy_vector(to, b_ + cols * weights.col_stride * element_bytes,
                             cols < b_cols_left_ && b.k() < terms_left_);
      } else {
        grouped::copy_vector(to, b_ + line * weights.row_stride * element_bytes,
                             b_cols_left_ > 0 && b.k() + line < terms_left_);
      }
    });
    b_ += tiles.right.k_major ? GroupedTiles::kDepthBytes : weights.row_stride * GroupedTiles::kDepthBytes;
    terms_left_ -= depth;
  }

 private:
  static constexpr int kSidesAtOnce = GroupedTiles::kThreads * kVectorBytes / GroupedTiles::kDepthBytes;
  static constexpr int kOfA = GroupedTiles::kRows / kSidesAtOnce, kOfB = GroupedTiles::kCols / kSidesAtOnce;
  static_assert(kOfA == 2 && kSidesAtOnce % GroupedTiles::kWarpSide == 0);

  template <int kVectors>
  struct Share : TileCopy<kVectors> {
    TileLayout layout;

    __device__ explicit Share(const TileLayout& tile) : TileCopy<kVectors>(tile, threadIdx.x), layout(tile) {}

    /// Calls `copy(i, line, to)` for each of the thread's vectors, with lines counted from its first.
    template <typename Copy>
    __device__ __forceinline__ void for_each(uint32_t tile, Copy copy) const {
      const uint32_t first = tile + layout.offset(this->side(), this->k());
#pragma unroll
      for (int i = 0; i < kVectors; i++) {
        const uint32_t line = i * (layout.lines() / kVectors);
        copy(i, static_cast<int>(line), moved(first, layout.in_line(line, 0)));
      }
    }
  };

  __device__ __forceinline__ void load_index() {
    // A step is shorter than a load from L2.
    constexpr int kRowsAhead = 64;
    const int32_t listed = gathered_.list.data != nullptr ? terms_left_ - lane_index() : 0;
    index_.load(gathered_.list, a_rows_[0], listed > 0);
    if (listed > kRowsAhead) prefetch_to_l1(grouped::GatherIndex::address(gathered_.list, a_rows_[0] + kRowsAhead));
  }

  const grouped::GroupedGemm& gemm_;
  const GatheredOperand& gathered_;
  OperandForms forms_;
  GroupedWalk walk_;
  /// This thread's first vectors of the next step: in row 0 if the operand is found by rows, and otherwise in their
  /// own.
  const std::byte *a_ = nullptr, *b_ = nullptr;
  /// The rows of a that it copies. If rows are summed: this lane's row of the step, and a's columns from its own on.
  int32_t a_rows_[kOfA] = {};
  int32_t b_cols_left_ = 0, terms_left_ = 0;
  grouped::GatherIndex index_;
};

}  // namespace bsgemm::cuda::sm80
