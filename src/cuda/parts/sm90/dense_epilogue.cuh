// How the dense kernels' epilogue meets memory: each warp writes its own 16 rows, and waits for no other.
#pragma once

#include <cstdint>

#include "cuda/parts/epilogue.cuh"
#include "cuda/parts/fragment_io.cuh"
#include "cuda/parts/sm90/dense_params.h"
#include "cuda/parts/sm90/pipeline.cuh"
#include "cuda/ptx/sm90/tma.cuh"
#include "cuda/ptx/sm90/wgmma.cuh"

namespace bsgemm::cuda::sm90 {

inline constexpr int kSubtileFragments = kSubtileCols / kFragmentSide;

/// Its fragments, from left to right.
using Subtile = FloatFragment[kSubtileFragments];

/// Moves a subtile between registers and memory: two neighbours at a time where the view allows, else one.
struct SubtileElements {
  FragmentTarget target;

  /// subtile += factor * view.
  __device__ void add(const View& view, float factor, Subtile& subtile) const {
    if (view.col_stride == 0) {
      add_down_rows(view, factor, subtile);
    } else if (!has_pairs(view)) {
#pragma unroll
      for (int j = 0; j < kSubtileFragments; j++) fragment(j).add(view, factor, subtile[j]);
    } else if (view.dtype == DType::kF32) {
      add_pairs<float2>(view, factor, subtile, [](float2 pair) { return pair; });
    } else if (view.dtype == DType::kF16) {
      add_pairs<__half2>(view, factor, subtile, [](const __half2& pair) { return __half22float2(pair); });
    } else {
      add_pairs<__nv_bfloat162>(view, factor, subtile,
                                [](const __nv_bfloat162& pair) { return __bfloat1622float2(pair); });
    }
  }

  __device__ void store(const View& view, const Subtile& subtile) const {
    if (view.dtype == DType::kF32 && has_pairs(view)) {
      for_each_pair<float2>(view, [&](int j, int i, float2& pair) { pair = {subtile[j][i], subtile[j][i + 1]}; });
      return;
    }
#pragma unroll
    for (int j = 0; j < kSubtileFragments; j++) fragment(j).store(view, subtile[j]);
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
    return view.col_stride == 1 && ((first | view.row_stride | min(target.cols, kSubtileCols)) & 1) == 0;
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
      for (int col = 0; col < kSubtileCols; col += 8) {
        if (fragment_row(i) < target.rows && col < cols) visit(col / kFragmentSide, i + col / 8 % 2 * 4, row[col / 2]);
      }
    }
  }

  template <typename Pair, typename Widen>
  __device__ void add_pairs(const View& view, float factor, Subtile& subtile, Widen widen_pair) const {
    Pair loaded[kSubtileFragments][4] = {};
    for_each_pair<Pair>(view, [&](int j, int i, const Pair& pair) { loaded[j][i / 2] = pair; });
#pragma unroll
    for (int n = 0; n < kSubtileFragments * 4; n++) {
      const float2 pair = widen_pair(loaded[n / 4][n % 4]);
      subtile[n / 4][n % 4 * 2] += factor * pair.x;
      subtile[n / 4][n % 4 * 2 + 1] += factor * pair.y;
    }
  }

  __device__ void add_down_rows(const View& view, float factor, Subtile& subtile) const {
    FloatFragment added = {};
    fragment(0).add(view, factor, added);
    // The first column exists, and the first lane of each four has it.
    const float by_row[] = {__shfl_sync(kAllLanes, added[0], 0, 4), __shfl_sync(kAllLanes, added[2], 0, 4)};
#pragma unroll
    for (int n = 0; n < kSubtileFragments * 8; n++) subtile[n / 8][n % 8] += by_row[n / 2 % 2];
  }
};

/// One warp's, for the whole kernel, which ends with tma_store_drain(). kEpilogue says whether the target may have one.
template <bool kEpilogue>
class DenseEpilogue {
 public:
  /// `buffers` is where the first warp's are. The prior grid must be complete.
  __device__ DenseEpilogue(const DenseOutput& target, uint32_t buffers, int warp)
      : target_(target),
        buffers_(buffers + warp * target.buffers * kSubtileBytes),
        alpha_(kEpilogue ? target.epilogue.alpha.read<float>() : 1),
        beta_(kEpilogue ? read_beta<float>(target.epilogue) : 0) {}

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
    const int row = corner.row + lane_index() % kSubtileRows;
    if (beta_ == 0 || target_.boxed_addend || addend.col_stride != 1 || row >= target_.rows) return;
    const int line = addend.dtype == DType::kF32 ? 32 : 64;
#pragma unroll 1
    for (int col = lane_index() / kSubtileRows * line; col < cols; col += 2 * line) {
      prefetch_to_l2(address(addend, row, col));
    }
  }

  /// Starts to copy a boxed addend into the buffers, once the stores from them have ended.
  template <int kCols>
  __device__ void fetch_addend(const BoxCorner& corner) {
    if (!adds_from_buffers()) return;
    const View& addend = target_.epilogue.addend;
    const int col = lane_index() % 8 * 8;
    tma_store_wait<0>();
    boxes_ = 0;
#pragma unroll 1
    for (int row = lane_index() / 8; row < min(kSubtileRows, target_.rows - corner.row); row += 4) {
      const uint16_t* from = static_cast<const uint16_t*>(addend.data) +
                             offset_in(addend, corner.entry, {corner.block, corner.row + row, corner.col + col});
      const uint32_t to = buffers_ + swizzled(row * kPitch + 2 * col, kPitch);
#pragma unroll
      for (int index = 0; index < kCols / kSubtileCols; index++) {
        cp_async_if(col + index * kSubtileCols < target_.cols - corner.col, to + index * kSubtileBytes,
                    from + index * kSubtileCols);
      }
    }
    __syncwarp();
  }

  /// `corner` is that of the warp's rows.
  template <int kCount>
  __device__ void write(BoxCorner corner, const float (&acc)[kCount]) {
    constexpr int kSubtiles = kCount / (8 * kSubtileFragments);
    if (corner.row >= target_.rows) return;
    if (target_.only_rounds && target_.cols - corner.col >= kSubtiles * kSubtileCols) {
#pragma unroll
      for (int index = 0; index < kSubtiles; index++, corner.col += kSubtileCols) {
        store_boxed(target_.out_boxes.map, target_.out.dtype, corner, acc + index * 8 * kSubtileFragments);
      }
      return;
    }
#pragma unroll 1
    for (int index = 0; index < kSubtiles; index++) {
      Subtile subtile;
      pick<0, kSubtiles>(acc, index, flat(subtile));
      write_subtile(corner, subtile);
      if (target_.cols - corner.col <= kSubtileCols) return;
      corner.col += kSubtileCols;
    }
  }

 private:
  using Box = SmemFragments<false>;
  static constexpr uint32_t kPitch = 2 * kSubtileCols;

  [[nodiscard]] __device__ bool adds_from_buffers() const { return beta_ != 0 && target_.boxed_addend; }
  [[nodiscard]] __device__ uint32_t next_buffer() const {
    return buffers_ + (boxes_ & (target_.buffers - 1)) * kSubtileBytes;
  }
  [[nodiscard]] __device__ uint32_t next_fragment(int j) const {
    return Box::right(next_buffer() + Box::offset(kPitch, 0, 0), kPitch, j);
  }

  __device__ void add_from_buffer(Subtile& subtile) const {
    cp_async_wait_all();
    __syncwarp();
    switch_half_type(target_.out.dtype, [&](auto half) {
#pragma unroll
      for (int j = 0; j < kSubtileFragments; j++) {
        HalfFragment addend;
        Box::load(addend, next_fragment(j));
#pragma unroll
        for (int i = 0; i < 8; i++) subtile[j][i] += beta_ * widen<decltype(half)>(addend, i);
      }
    });
  }

  __device__ static auto& flat(Subtile& subtile) { return reinterpret_cast<float (&)[8 * kSubtileFragments]>(subtile); }

  __device__ void write_subtile(const BoxCorner& corner, Subtile& subtile) {
    const SubtileElements elements{
        {corner.entry, {corner.block, corner.row, corner.col}, target_.rows - corner.row, target_.cols - corner.col}};
    const Epilogue& epilogue = target_.epilogue;
    const auto finish = [&](bool is_output) BSGEMM_INLINED {
      if (!is_output) return store(target_.preactivation_boxes, epilogue.preactivation, corner, elements, subtile);
      if (adds_from_buffers()) {
        add_from_buffer(subtile);
      } else if (beta_ != 0) {
        elements.add(epilogue.addend, beta_, subtile);
      }
      store(target_.out_boxes, target_.out, corner, elements, subtile);
    };
    if constexpr (kEpilogue) {
      const auto add_bias = [&]() BSGEMM_INLINED { elements.add(epilogue.bias, 1, subtile); };
      run_epilogue(epilogue, target_.out, flat(subtile), [&] { return alpha_; }, add_bias, finish);
    } else {
      store(target_.out_boxes, target_.out, corner, elements, subtile);
    }
  }

  __device__ void store(const SubtileMap& output, const View& view, const BoxCorner& corner,
                        const SubtileElements& elements, const Subtile& subtile) {
    if (output.boxed) {
      store_boxed(output.map, view.dtype, corner, subtile[0]);
    } else {
      elements.store(view, subtile);
    }
  }

  __device__ __forceinline__ void store_boxed(const TensorMap& map, DType dtype, const BoxCorner& corner,
                                              const float* subtile) {
    HalfFragment rounded[kSubtileFragments];
    switch_half_type(dtype, [&](auto half) {
#pragma unroll
      for (int j = 0; j < kSubtileFragments; j++) round_fragment<decltype(half)>(subtile + 8 * j, rounded[j]);
    });
    if (target_.buffers == 4) {
      tma_store_wait<3>();
    } else {
      tma_store_wait<1>();
    }
#pragma unroll
    for (int j = 0; j < kSubtileFragments; j++) Box::store(rounded[j], next_fragment(j));
    fence_proxy_async();
    __syncwarp();
    if (lane_index() == 0) tma_store(next_buffer(), map.descriptor, {map, corner});
    tma_store_commit();
    boxes_++;
  }

  const DenseOutput& target_;
  uint32_t buffers_, boxes_ = 0;
  float alpha_, beta_;
};

}  // namespace bsgemm::cuda::sm90
