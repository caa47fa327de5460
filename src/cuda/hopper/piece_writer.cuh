// The dense kernels' epilogue: each warp writes its own 16 rows, and waits for no other.
#pragma once

#include <cstdint>

#include "cuda/activations.cuh"
#include "cuda/hopper/copy.cuh"
#include "cuda/hopper/multiply.cuh"
#include "cuda/hopper/piece_target.h"
#include "cuda/hopper/scalar_epilogue.cuh"

namespace bsgemm::cuda::hopper {

inline constexpr int kPieceFragments = kPieceCols / kFragmentSide;

/// Its fragments, from left to right.
using Piece = FloatFragment[kPieceFragments];

/// Moves a piece between registers and memory: two neighbours at a time where the view allows, else one.
struct PieceElements {
  FragmentTarget target;

  /// piece += factor * view.
  __device__ void add(const View& view, float factor, Piece& piece) const {
    if (view.col_stride == 0) {
      add_down_rows(view, factor, piece);
    } else if (!has_pairs(view)) {
#pragma unroll
      for (int j = 0; j < kPieceFragments; j++) fragment(j).add(view, factor, piece[j]);
    } else if (view.dtype == DType::kF32) {
      add_pairs<float2>(view, factor, piece, [](float2 pair) { return pair; });
    } else if (view.dtype == DType::kF16) {
      add_pairs<__half2>(view, factor, piece, [](const __half2& pair) { return __half22float2(pair); });
    } else {
      add_pairs<__nv_bfloat162>(view, factor, piece,
                                [](const __nv_bfloat162& pair) { return __bfloat1622float2(pair); });
    }
  }

  __device__ void store(const View& view, const Piece& piece) const {
    if (view.dtype == DType::kF32 && has_pairs(view)) {
      for_each_pair<float2>(view, [&](int j, int i, float2& pair) { pair = {piece[j][i], piece[j][i + 1]}; });
      return;
    }
#pragma unroll
    for (int j = 0; j < kPieceFragments; j++) fragment(j).store(view, piece[j]);
  }

 private:
  [[nodiscard]] __device__ FragmentElements<false> fragment(int j) const {
    const Place& corner = target.corner;
    const int skipped = j * kFragmentSide;
    return {{target.entry, {corner.block, corner.row, corner.col + skipped}, target.rows, target.cols - skipped}};
  }

  [[nodiscard]] __device__ bool has_pairs(const View& view) const {
    const auto first =
        static_cast<int64_t>(reinterpret_cast<uintptr_t>(view.data) >> (view.dtype == DType::kF32 ? 2 : 1)) +
        offset_in(view, target.entry, target.corner);
    return view.col_stride == 1 && ((first | view.row_stride | min(target.cols, kPieceCols)) & 1) == 0;
  }

  /// Calls `visit(j, i, pair)` for each pair that exists, of values i and i + 1 of fragment j.
  template <typename Pair, typename Visit>
  __device__ void for_each_pair(const View& view, Visit visit) const {
    const int64_t corner = offset_in(view, target.entry, target.corner) + fragment_col(0);
    const int cols = target.cols - fragment_col(0);
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      auto* row = reinterpret_cast<Pair*>(static_cast<char*>(view.data) +
                                          (corner + fragment_row(i) * view.row_stride) * int64_t{sizeof(Pair) / 2});
#pragma unroll
      for (int col = 0; col < kPieceCols; col += 8) {
        if (fragment_row(i) < target.rows && col < cols) visit(col / kFragmentSide, i + col / 8 % 2 * 4, row[col / 2]);
      }
    }
  }

  template <typename Pair, typename Widen>
  __device__ void add_pairs(const View& view, float factor, Piece& piece, Widen widen_pair) const {
    Pair loaded[kPieceFragments][4] = {};
    for_each_pair<Pair>(view, [&](int j, int i, const Pair& pair) { loaded[j][i / 2] = pair; });
#pragma unroll
    for (int n = 0; n < kPieceFragments * 4; n++) {
      const float2 pair = widen_pair(loaded[n / 4][n % 4]);
      piece[n / 4][n % 4 * 2] += factor * pair.x;
      piece[n / 4][n % 4 * 2 + 1] += factor * pair.y;
    }
  }

  __device__ void add_down_rows(const View& view, float factor, Piece& piece) const {
    FloatFragment added = {};
    fragment(0).add(view, factor, added);
    // The first column exists, and the first lane of each four has it.
    const float by_row[] = {__shfl_sync(kAllLanes, added[0], 0, 4), __shfl_sync(kAllLanes, added[2], 0, 4)};
#pragma unroll
    for (int n = 0; n < kPieceFragments * 8; n++) piece[n / 8][n % 8] += by_row[n / 2 % 2];
  }
};

/// One warp's, for the whole kernel, which ends with drain_stores(). kEpilogue says whether the target may have one.
template <bool kEpilogue>
class PieceWriter {
 public:
  /// `buffers` is where the first warp's are. The prior grid must be complete.
  __device__ PieceWriter(const PieceTarget& target, uint32_t buffers, int warp)
      : target_(target),
        buffers_(buffers + warp * target.buffers * kPieceBytes),
        alpha_(kEpilogue ? target.epilogue.alpha.read<float>() : 1),
        beta_(kEpilogue ? read_beta(target.epilogue) : 0) {}

  /// Asks the caches for the bias and addend of the warp's rows, which hides their latency behind the main loop.
  template <int kCols>
  __device__ void prefetch(const BoxCorner& corner) const {
    if (target_.only_rounds) return;
    const int cols = min(kCols, target_.cols - corner.col);
    const auto address = [&](const View& view, int row, int col) {
      return static_cast<const char*>(view.data) +
             offset_in(view, corner.entry, {corner.block, row, corner.col + col}) * size_of(view.dtype);
    };
    const View &bias = target_.epilogue.bias, &addend = target_.epilogue.addend;
    if (bias.col_stride == 1 && 8 * lane_index() < cols) prefetch_to_l1(address(bias, 0, 8 * lane_index()));
    const int row = corner.row + lane_index() % kPieceRows;
    if (beta_ == 0 || target_.boxed_addend || addend.col_stride != 1 || row >= target_.rows) return;
    const int line = addend.dtype == DType::kF32 ? 32 : 64;
#pragma unroll 1
    for (int col = lane_index() / kPieceRows * line; col < cols; col += 2 * line) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(address(addend, row, col)));
    }
  }

  /// Starts to copy a boxed addend into the buffers, once the stores from them have ended.
  template <int kCols>
  __device__ void fetch_addend(const BoxCorner& corner) {
    if (!adds_from_buffers()) return;
    const View& addend = target_.epilogue.addend;
    const int col = lane_index() % 8 * 8;
    await_stores<0>();
    boxes_ = 0;
#pragma unroll 1
    for (int row = lane_index() / 8; row < min(kPieceRows, target_.rows - corner.row); row += 4) {
      const uint16_t* from = static_cast<const uint16_t*>(addend.data) +
                             offset_in(addend, corner.entry, {corner.block, corner.row + row, corner.col + col});
      const uint32_t to = buffers_ + swizzled(row * kPitch + 2 * col, kPitch);
#pragma unroll
      for (int index = 0; index < kCols / kPieceCols; index++) {
        copy_16_bytes_if(col + index * kPieceCols < target_.cols - corner.col, to + index * kPieceBytes,
                         from + index * kPieceCols);
      }
    }
    __syncwarp();
  }

  /// `corner` is that of the warp's rows.
  template <int kCount>
  __device__ void write(BoxCorner corner, const float (&sums)[kCount]) {
    constexpr int kPieces = kCount / (8 * kPieceFragments);
    if (corner.row >= target_.rows) return;
    if (target_.only_rounds && target_.cols - corner.col >= kPieces * kPieceCols) {
#pragma unroll
      for (int index = 0; index < kPieces; index++, corner.col += kPieceCols) {
        store_boxed(target_.out_boxes.map, target_.out.dtype, corner, sums + index * 8 * kPieceFragments);
      }
      return;
    }
#pragma unroll 1
    for (int index = 0; index < kPieces; index++) {
      Piece piece;
      pick<0, kPieces>(sums, index, flat(piece));
      write_piece(corner, piece);
      if (target_.cols - corner.col <= kPieceCols) return;
      corner.col += kPieceCols;
    }
  }

 private:
  using Box = BoxFragments<false>;
  static constexpr uint32_t kPitch = 2 * kPieceCols;

  [[nodiscard]] __device__ bool adds_from_buffers() const { return beta_ != 0 && target_.boxed_addend; }
  [[nodiscard]] __device__ uint32_t next_buffer() const {
    return buffers_ + (boxes_ & (target_.buffers - 1)) * kPieceBytes;
  }
  [[nodiscard]] __device__ uint32_t next_fragment(int j) const {
    return Box::right(next_buffer() + Box::offset(kPitch, 0, 0), kPitch, j);
  }

  __device__ void add_from_buffer(Piece& piece) const {
    await_16_byte_copies();
    __syncwarp();
    with_half_type(target_.out.dtype, [&](auto half) {
#pragma unroll
      for (int j = 0; j < kPieceFragments; j++) {
        HalfFragment addend;
        Box::load(addend, next_fragment(j));
#pragma unroll
        for (int i = 0; i < 8; i++) piece[j][i] += beta_ * widen<decltype(half)>(addend, i);
      }
    });
  }

  __device__ static auto& flat(Piece& piece) { return reinterpret_cast<float (&)[8 * kPieceFragments]>(piece); }

  __device__ void write_piece(const BoxCorner& corner, Piece& piece) {
    const PieceElements elements{
        {corner.entry, {corner.block, corner.row, corner.col}, target_.rows - corner.row, target_.cols - corner.col}};
    const Epilogue& epilogue = target_.epilogue;
    if constexpr (kEpilogue) {
      if (epilogue.bias.data != nullptr) elements.add(epilogue.bias, 1, piece);
      if (epilogue.preactivation.data != nullptr) {
        store(target_.preactivation_boxes, epilogue.preactivation, corner, elements, piece);
      }
      activate_all(epilogue.activation, epilogue.slope, target_.out.dtype, flat(piece));
      scale_all(alpha_, flat(piece));
      if (adds_from_buffers()) {
        add_from_buffer(piece);
      } else if (beta_ != 0) {
        elements.add(epilogue.addend, beta_, piece);
      }
    }
    store(target_.out_boxes, target_.out, corner, elements, piece);
  }

  __device__ void store(const PieceOutput& output, const View& view, const BoxCorner& corner,
                        const PieceElements& elements, const Piece& piece) {
    if (output.boxed) {
      store_boxed(output.map, view.dtype, corner, piece[0]);
    } else {
      elements.store(view, piece);
    }
  }

  __device__ __forceinline__ void store_boxed(const TileMap& map, DType dtype, const BoxCorner& corner,
                                              const float* piece) {
    HalfFragment rounded[kPieceFragments];
    with_half_type(dtype, [&](auto half) {
#pragma unroll
      for (int j = 0; j < kPieceFragments; j++) round_fragment<decltype(half)>(piece + 8 * j, rounded[j]);
    });
    if (target_.buffers == 4) {
      await_stores<3>();
    } else {
      await_stores<1>();
    }
#pragma unroll
    for (int j = 0; j < kPieceFragments; j++) Box::store(rounded[j], next_fragment(j));
    fence_for_copy_engine();
    __syncwarp();
    if (lane_index() == 0) store_box(next_buffer(), map.descriptor, {map, corner});
    end_stores();
    boxes_++;
  }

  const PieceTarget& target_;
  uint32_t buffers_, boxes_ = 0;
  float alpha_, beta_;
};

}  // namespace bsgemm::cuda::hopper
