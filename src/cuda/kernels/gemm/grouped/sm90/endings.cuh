// What a consumer warpgroup of the grouped kernel does with a tile's sums. take() gets them. But for the general
// ending, it only rounds them into other registers, and the rest is done a *chore* at a time between the next tile's
// steps, while the tensor cores work. A chore must be short: the other warpgroup can only get a step or two ahead.
#pragma once

#include <cstdint>

#include "cuda/kernels/gemm/grouped/derivative.cuh"
#include "cuda/kernels/gemm/grouped/sm90/results.cuh"
#include "cuda/kernels/gemm/grouped/writer.cuh"

namespace bsgemm::cuda::sm90 {

/// How many of a tile's `most` boxes of the output have a column that exists.
__device__ __forceinline__ int boxes_inside(const GroupedParams& params, const grouped::GroupedTile& tile, int most) {
  return min(most, (params.out_cols - tile.col + kBoxSide - 1) / kBoxSide);
}

/// Applies the scales and the bias of the tile's columns, whose rows are contiguous and aligned. The bias has the sums'
/// type once they are rounded.
template <typename Half>
__device__ __forceinline__ void adjust_columns(const GroupedParams& params, const grouped::GroupedTile& tile,
                                               TileSums& sums) {
  const grouped::GroupedGemm& gemm = params.gemm;
  const auto for_each_pair = [&]<typename Pair>(const View& view, Pair /*type*/, auto apply) BSGEMM_INLINED {
    if (view.data == nullptr) return;
    const auto* pairs =
        static_cast<const Pair*>(view.data) + tile.group * view.batch_strides[0] / 2 + current_lane() % 4;
#pragma unroll
    for (int box = 0; box < kGroupedBoxesAcross; box++) {
      const grouped::TileColumn first = grouped::TileColumn::at<kBoxSide>(gemm, tile.col, box * kBoxSide);
      const auto cols = static_cast<int32_t>(params.out_cols - first.in_out);
#pragma unroll
      for (int col = 0; col < kBoxSide; col += 8) {
        const Pair pair = col < cols ? pairs[first.in_b / 2 + col / 2] : Pair{};
#pragma unroll
        for (int i = 0; i < 4; i++) apply(sums[(box * kBoxSide + col) / 2 + i], pair, i % 2);
      }
    }
  };
  for_each_pair(gemm.scale, float2{}, [](float& sum, float2 pair, int i) { sum *= i == 0 ? pair.x : pair.y; });
  for_each_pair(gemm.epilogue.bias, uint32_t{},
                [](float& sum, uint32_t pair, int i) { sum += widen<Half>({pair}, i); });
}

template <typename Half, bool kSumsRows>
class RoundEnding {
 public:
  __device__ RoundEnding(const GroupedParams& params, const ResultBuffers& buffers)
      : params_(params), buffers_(buffers) {}

  [[nodiscard]] __device__ int most_chores() const { return kGroupedBoxesAcross; }
  [[nodiscard]] __device__ bool has_chores() const { return box_ < boxes_; }

  __device__ __forceinline__ void take(const grouped::GroupedTile& tile, TileSums& sums) {
    if (!kSumsRows) adjust_columns<Half>(params_, tile, sums);
    held_.take(sums);
    box_ = 0;
    boxes_ = boxes_inside(params_, tile, kGroupedBoxesAcross);
  }

  __device__ __forceinline__ void do_chore(const grouped::GroupedTile& tile) {
    if (kSumsRows && params_.out.map.column_major) {
      held_.template put<true>(box_, buffers_, buffer_);
    } else {
      held_.put(box_, buffers_, buffer_);
    }
    const int32_t col = tile.col + box_++ * kBoxSide;
    buffers_.sync();
    if constexpr (kSumsRows) {
      buffers_.store_whole(buffer_, params_.out.map, buffers_.corner(tile, col, tile.group));
    } else {
      buffers_.store_rows(buffer_, params_.out, tile, col);
    }
    buffer_ ^= 1;
  }

 private:
  const GroupedParams& params_;
  ResultBuffers buffers_;
  HeldSums<Half> held_;
  int box_ = 0, boxes_ = 0, buffer_ = 0;
};

/// For each box of the output, a chore stores the gates and one the values, if they are kept. Then a chore activates
/// each fragment, and the last stores the box.
template <typename Half>
class GateEnding {
 public:
  __device__ GateEnding(const GroupedParams& params, const ResultBuffers& buffers)
      : params_(params), buffers_(buffers) {}

  [[nodiscard]] __device__ int most_chores() const { return kBoxes * (kBoxFragments - first_phase()); }
  [[nodiscard]] __device__ bool has_chores() const { return box_ < boxes_; }

  __device__ __forceinline__ void take(const grouped::GroupedTile& tile, TileSums& sums) {
    adjust_columns<Half>(params_, tile, sums);
    held_.take(sums);
    box_ = 0;
    boxes_ = boxes_inside(params_, tile, kBoxes);
  }

  __device__ __forceinline__ void do_chore(const grouped::GroupedTile& tile) {
    const int box = box_, phase = phase_++;
    if (phase < 0) {
      held_.put(2 * box + phase + 2, buffers_, buffer_);
    } else {
      activate_fragment(phase);
      if (phase_ < kBoxFragments) return;
      phase_ = first_phase();
      box_++;
    }
    buffers_.sync();
    buffers_.store_rows(buffer_, phase < 0 ? params_.z : params_.out, tile, tile.col + box * kBoxSide,
                        phase == -1 ? 1 : 0);
    buffer_ ^= 1;
  }

 private:
  static constexpr int kBoxes = kGroupedBoxesAcross / 2;

  [[nodiscard]] __device__ int first_phase() const { return params_.z.data != nullptr ? -2 : 0; }

  __device__ __forceinline__ void activate_fragment(int j) const {
    const Epilogue& epilogue = params_.gemm.epilogue;
    HalfFragment gates, factors, rounded;
    held_.get_gated(box_ * kBoxFragments + j, gates, factors);
    FloatFragment values;
#pragma unroll
    for (int i = 0; i < 8; i++) values[i] = widen<Half>(gates, i);
    if (epilogue.activation == Activation::kSilu) {
#pragma unroll
      for (float& value : values) value = grouped::QuickSilu(value).value;
    } else {
      activate_all(epilogue.activation, epilogue.slope, DType::kF16, values);
    }
#pragma unroll
    for (int i = 0; i < 8; i++) values[i] *= widen<Half>(factors, i);
    round_fragment<Half>(values, rounded);
    SmemFragments<false>::store(rounded, buffers_.fragment(buffer_, j));
  }

  const GroupedParams& params_;
  ResultBuffers buffers_;
  HeldSums<Half> held_;
  int box_ = 0, boxes_ = 0, phase_ = first_phase(), buffer_ = 0;
};

/// For each box of the sums, a chore loads the gates and values into the two buffers. Then a chore for each fragment
/// turns them into their gradients there, and the last stores those. Another stores the weighted activation, which has
/// meanwhile taken the sums' place.
template <typename Half>
class GradientEnding {
 public:
  __device__ GradientEnding(const GroupedParams& params, const ResultBuffers& buffers)
      : params_(params), buffers_(buffers) {}

  [[nodiscard]] __device__ int most_chores() const { return kGroupedBoxesAcross * (kBoxFragments + 2); }
  [[nodiscard]] __device__ bool has_chores() const { return box_ < boxes_; }

  __device__ __forceinline__ void take(const grouped::GroupedTile& tile, const TileSums& sums) {
    held_.take(sums);
    box_ = 0;
    boxes_ = boxes_inside(params_, tile, kGroupedBoxesAcross);
    prefetch_z(tile, tile.col);
  }

  __device__ __forceinline__ void do_chore(const grouped::GroupedTile& tile) {
    const int phase = phase_++;
    if (phase >= 0 && phase < kBoxFragments) {
      if (phase == 0) loaded().wait(parity_);
      differentiate(phase);
      if (phase_ < kBoxFragments) return;
    }
    buffers_.sync();
    const int32_t col = tile.col + box_ * kBoxSide;
    if (phase < 0) {
      if (box_ == 0) start_rows(tile);
      load_z(tile, col);
    } else if (phase < kBoxFragments) {
      parity_ ^= 1;
#pragma unroll 1
      for (int half = 0; half < 2; half++) buffers_.store_rows(half, params_.dz, tile, col, half);
    } else {
      held_.put(0, buffers_, 0);
      held_.drop_first_box();
      box_++;
      phase_ = -1;
      buffers_.sync();
      buffers_.store_rows(0, params_.out, tile, col);
      if (!has_chores()) finish_rows(tile);
    }
  }

 private:
  [[nodiscard]] __device__ Mbarrier loaded() const {
    return {buffers_.base + GroupedSmem::kBufferBarriers + 8 * buffers_.warpgroup()};
  }
  /// In the tile, of the two that this lane has.
  [[nodiscard]] __device__ int own_row(int i) const {
    return buffers_.warp * kFragmentSide + fragment_row(2 * i, current_lane());
  }

  __device__ __forceinline__ void start_rows(const grouped::GroupedTile& tile) {
#pragma unroll
    for (int i = 0; i < 2; i++) {
      weights_[i] = params_.gradient.weight_of_row[tile.row + min(own_row(i), tile.rows - 1)];
      dots_[i] = 0;
    }
  }

  __device__ __forceinline__ void finish_rows(const grouped::GroupedTile& tile) const {
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const float dot = reduce_lanes(4, dots_[i], [](float a, float b) { return a + b; });
      if (lane_index() % 4 != 0 || own_row(i) >= tile.rows) continue;
      params_.gradient.dots[int64_t{tile.row + own_row(i)} * params_.tiles_across + tile.col / kGroupedCols] = dot;
    }
    __syncwarp();  // Or the compiler takes the whole main loop for divergent.
  }

  __device__ __forceinline__ void prefetch_z(const grouped::GroupedTile& tile, int32_t col) const {
    if (buffers_.leads()) {
      for (const int half : {0, 1})
        tma_prefetch(params_.z.map.descriptor, {false, true, buffers_.corner(tile, col, half)});
    }
    __syncwarp();
  }

  /// Rows past the group's end come along, and reach nothing that is written.
  __device__ __forceinline__ void load_z(const grouped::GroupedTile& tile, int32_t col) const {
    if (buffers_.leads()) {
      loaded().arrive_and_expect_tx(2 * kBoxBytes);
      for (const int half : {0, 1}) {
        tma_load(buffers_.box(half), params_.z.map.descriptor, {false, true, buffers_.corner(tile, col, half)},
                 loaded());
      }
    }
    __syncwarp();
    if (box_ + 1 < boxes_) prefetch_z(tile, col + kBoxSide);
  }

  __device__ __forceinline__ void differentiate(int j) {
    HalfFragment gates, values;
    SmemFragments<false>::load(gates, buffers_.fragment(0, j));
    SmemFragments<false>::load(values, buffers_.fragment(1, j));
    held_.rotate_first_box([&](HalfFragment& sums) BSGEMM_INLINED {
      if (params_.gradient.activation == Activation::kSilu) {
        differentiate<4>(sums, gates, values,
                         [](auto& z, auto& derivative) { grouped::quick_silu_with_derivative(z, derivative); });
      } else {
        differentiate<2>(sums, gates, values, [&](auto& z, auto& derivative) BSGEMM_INLINED {
          grouped::activate_with_derivative(params_.gradient.activation, params_.gradient.slope.read<float>(), z,
                                            derivative);
        });
      }
    });
    SmemFragments<false>::store(gates, buffers_.fragment(0, j));
    SmemFragments<false>::store(values, buffers_.fragment(1, j));
  }

  /// Replaces the sums by the weighted activation, and the others by their gradients: a few at a time, for want of
  /// registers.
  template <int kAtOnce, typename Activate>
  __device__ __forceinline__ void differentiate(HalfFragment& sums, HalfFragment& gates, HalfFragment& values,
                                                Activate activate) {
#pragma unroll
    for (int first = 0; first < 8; first += kAtOnce) {
      float activated[kAtOnce], dgate[kAtOnce], dvalue[kAtOnce], weighted[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; i++) activated[i] = widen<Half>(gates, first + i);
      activate(activated, dgate);
#pragma unroll
      for (int i = 0; i < kAtOnce; i++) {
        const float gradient = widen<Half>(sums, first + i), value = widen<Half>(values, first + i);
        const float weight = weights_[(first + i) / 2 % 2], product = activated[i] * value;
        dots_[(first + i) / 2 % 2] = fmaf(gradient, product, dots_[(first + i) / 2 % 2]);
        dgate[i] *= weight * gradient * value;
        dvalue[i] = weight * gradient * activated[i];
        weighted[i] = weight * product;
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; i += 2) {
        gates[(first + i) / 2] = round_pair<Half>(dgate[i], dgate[i + 1]);
        values[(first + i) / 2] = round_pair<Half>(dvalue[i], dvalue[i + 1]);
        sums[(first + i) / 2] = round_pair<Half>(weighted[i], weighted[i + 1]);
      }
    }
  }

  const GroupedParams& params_;
  ResultBuffers buffers_;
  HeldSums<Half> held_;
  float weights_[2] = {}, dots_[2] = {};
  int box_ = 0, boxes_ = 0, phase_ = -1;
  uint32_t parity_ = 0;
};

/// Writes the tile at once.
class GeneralEnding {
 public:
  __device__ GeneralEnding(const GroupedParams& params, const ResultBuffers& buffers)
      : gemm_(params.gemm), warp_(buffers.warp) {}

  [[nodiscard]] __device__ static int most_chores() { return 0; }
  [[nodiscard]] __device__ static bool has_chores() { return false; }
  __device__ void do_chore(const grouped::GroupedTile& /*tile*/) const {}

  __device__ __forceinline__ void take(const grouped::GroupedTile& tile, const TileSums& sums) const {
    grouped::write_fragments<kTileFragments, kBoxFragments>(gemm_, tile, warp_ * kFragmentSide, tile.col, sums);
  }

 private:
  const grouped::GroupedGemm& gemm_;
  int warp_;
};

}  // namespace bsgemm::cuda::sm90
