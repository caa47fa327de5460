// Writes fragments of dW, whose epilogue has a gate, but no bias or activation.
#pragma once

#include <cstdint>

#include "cuda/kernels/sddmm/params.h"
#include "cuda/parts/element.cuh"
#include "cuda/parts/fragment_io.cuh"
#include "cuda/parts/split_k.cuh"
#include "cuda/parts/static_switch.cuh"

namespace bsgemm::cuda {

/// Fragments are numbered tile by tile, and row by row in a tile.
BSGEMM_PORTABLE int64_t fragment_count(const SddmmOutput& target) {
  return int64_t{target.tile_count} << 2 * (target.tile_shift - 4);
}

struct FragmentPlace {
  int32_t block;  ///< Negative for an absent subblock.
  int32_t row, col;

  __device__ static FragmentPlace find(const SddmmOutput& target, int64_t fragment) {
    const int span_shift = target.tile_shift - 4;
    const int subblocks_shift = target.tile_shift - target.subblock_shift;
    const int64_t tile = fragment >> 2 * span_shift;
    const int row = (static_cast<int>(fragment >> span_shift) & ((1 << span_shift) - 1)) * kFragmentSide;
    const int col = (static_cast<int>(fragment) & ((1 << span_shift) - 1)) * kFragmentSide;
    const int64_t subblock_row = (tile << subblocks_shift) + (row >> target.subblock_shift);
    return {__ldg(target.blocks + (subblock_row << subblocks_shift) + (col >> target.subblock_shift)),
            __ldg(&target.tiles[tile].row) + row, __ldg(&target.tiles[tile].col) + col};
  }

  [[nodiscard]] __device__ FragmentPlace of_lane(int lane) const {
    return {shuffle(block, lane), shuffle(row, lane), shuffle(col, lane)};
  }
};

__device__ __forceinline__ PartialSums* partial_sums(const SddmmOutput& target, int32_t entry, uint32_t split,
                                                     int64_t fragment) {
  const int64_t part = int64_t{entry} * target.splits.value() + split;
  return target.partials + (part * fragment_count(target) + fragment);
}

class SddmmEpilogue {
 public:
  __device__ SddmmEpilogue(const SddmmOutput& target, int32_t entry)
      : target_(target),
        entry_(entry),
        alpha_(target.epilogue.alpha.read<float>()),
        beta_(read_beta<float>(target.epilogue)) {}

  __device__ void write(const FragmentPlace& place, FloatFragment& values) const {
    if (target_.covered_blocks != nullptr) {
      store_quarters(quarter_corner(place), values);
    } else {
      write_own(place, values);
    }
  }

  /// A warp's first `count` fragments. Lane j has the place of fragment j, or else that of the last.
  __device__ void write_all(const FragmentPlace& places, int count, const Accumulators& acc) const {
    if (target_.covered_blocks != nullptr) [[unlikely]] {
      const int64_t corners = quarter_corner(places.of_lane(lane_index() / 4));
#pragma unroll
      for (int j = 0; j < kWarpFragments; j++) {
        if (j < count) store_quarters(shuffle(corners, 4 * j + lane_index() % 4), &acc[8 * j]);
      }
      return;
    }
    const bool is_whole = target_.rows - places.row >= kFragmentSide && target_.cols - places.col >= kFragmentSide;
    if (target_.store == FragmentStore::kHalfRows && target_.gate.data == nullptr && alpha_ == 1 &&
        ballot(places.block >= 0 && !is_whole) == 0) {
      switch_half_type(target_.out.dtype, [&](auto half) { only_round<decltype(half)>(places, count, acc); });
      return;
    }
#pragma unroll 1
    for (int j = 0; j < count; j++) {
      FloatFragment values;
      pick<0, kWarpFragments>(acc, j, values);
      write_own(places.of_lane(j), values);
    }
  }

 private:
  __device__ void write_own(const FragmentPlace& place, FloatFragment& values) const {
    if (place.block < 0) return;
    const auto gate = load_gate<float>(target_.gate, place.block);
    const int rows = target_.rows - place.row;
    const int cols = target_.cols - place.col;
    const bool whole = rows >= kFragmentSide && cols >= kFragmentSide;
    if (gate == 0 || !whole) {
#pragma unroll
      for (int i = 0; i < 8; i++) {
        if (gate == 0 || fragment_row(i) >= rows || fragment_col(i) >= cols) values[i] = 0;
      }
    }
#pragma unroll
    for (float& value : values) value = alpha_ * (gate * value);

    const FragmentTarget at{entry_, corner_of(place), target_.packed ? kFragmentSide : rows,
                            target_.packed ? kFragmentSide : cols};
    if (target_.store == FragmentStore::kElements || !(whole || target_.packed)) {
      const FragmentElements<false> elements{at};
      if (beta_ != 0) elements.add(target_.epilogue.addend, beta_, values);
      elements.store(target_.out, values);
    } else if (target_.store == FragmentStore::kFloatRows) {
      store_floats(offset_in(target_.out, entry_, at.corner), values);
    } else {
      store_halves(offset_in(target_.out, entry_, at.corner), values);
    }
  }

  [[nodiscard]] __device__ Place corner_of(const FragmentPlace& place) const {
    if (!target_.packed) return {0, place.row, place.col};
    return {place.block, target_.block_rows.remainder(place.row), target_.block_cols.remainder(place.col)};
  }

  /// Among a covered layer's blocks, the offset of the fragment's quarter numbered lane % 4, or -1 if it is absent.
  [[nodiscard]] __device__ int64_t quarter_corner(const FragmentPlace& place) const {
    if (place.block < 0) return -1;
    const int row = place.row + lane_index() % 2 * 8, col = place.col + lane_index() / 2 % 2 * 8;
    const int shift = target_.cover_shift - 3, last = (1 << shift) - 1;
    const int32_t block = __ldg(target_.covered_blocks + (int64_t{place.block} << 2 * shift) +
                                ((row / 8 & last) << shift) + (col / 8 & last));
    return block < 0 ? -1 : offset_in(target_.out, entry_, corner_of({block, row, col}));
  }

  /// Each lane writes a row of the quarter whose corner it has.
  __device__ void store_quarters(int64_t corner, const float* values) const {
    HalfFragment words;
    switch_half_type(target_.out.dtype, [&](auto half) { round_fragment<decltype(half)>(values, words); });
#pragma unroll
    for (int distance = 1; distance <= 2; distance *= 2) {
      shuffle_swap(distance, words[0], words[distance]);
      shuffle_swap(distance, words[3 - distance], words[3]);
    }
    if (corner < 0) return;
    store_global(static_cast<uint16_t*>(target_.out.data) + corner + lane_index() / 4 * target_.out.row_stride, words);
  }

  /// The usual case, unrolled, and with the addresses worked out side by side: nothing overlaps this epilogue.
  template <typename Half>
  __device__ void only_round(const FragmentPlace& places, int count, const Accumulators& acc) const {
    const uint32_t present = ballot(places.block >= 0 && lane_index() < count);
    const int64_t corners = offset_in(target_.out, entry_, corner_of(places));
    const int64_t stride = target_.out.row_stride;
    const auto store_all = [&](auto width) BSGEMM_INLINED {
#pragma unroll
      for (int j = 0; j < kWarpFragments; j += width) {
        if ((present >> j & 1) == 0) continue;
        HalfFragment fragments[width];
#pragma unroll
        for (int i = 0; i < width; i++) round_fragment<Half>(&acc[8 * (j + i)], fragments[i]);
        store_lines(static_cast<uint16_t*>(target_.out.data) + shuffle(corners, j), stride, fragments);
      }
    };
    if (target_.store_width == 4) {
      store_all(std::integral_constant<int, 4>{});
    } else if (target_.store_width == 2) {
      store_all(std::integral_constant<int, 2>{});
    } else {
      store_all(std::integral_constant<int, 1>{});
    }
  }

  /// An addend has the output's type and strides here.
  __device__ void store_floats(int64_t corner, FloatFragment& values) const {
    const auto offset = [&](int i) { return corner + fragment_row(i) * target_.out.row_stride + fragment_col(i); };
    if (beta_ != 0) {
      const auto* addend = static_cast<const float*>(target_.epilogue.addend.data);
#pragma unroll
      for (int i = 0; i < 8; i += 2) {
        const float2 pair = *reinterpret_cast<const float2*>(addend + offset(i));
        values[i] += beta_ * pair.x;
        values[i + 1] += beta_ * pair.y;
      }
    }
#pragma unroll
    for (int i = 0; i < 8; i += 2) {
      *reinterpret_cast<float2*>(static_cast<float*>(target_.out.data) + offset(i)) = {values[i], values[i + 1]};
    }
  }

  /// There is no addend here.
  __device__ void store_halves(int64_t corner, const FloatFragment& values) const {
    HalfFragment fragment[1];
    round_to_type(values, target_.out.dtype, fragment[0]);
    int64_t line_stride = target_.out.row_stride;
    if (target_.store == FragmentStore::kHalfColumns) {
      transpose(fragment[0]);
      line_stride = target_.out.col_stride;
    }
    store_lines(static_cast<uint16_t*>(target_.out.data) + corner, line_stride, fragment);
  }

  const SddmmOutput& target_;
  int32_t entry_;
  float alpha_, beta_;
};

}  // namespace bsgemm::cuda
