// What a consumer warpgroup of the grouped kernel does with a tile's sums. take() gets them. But for the general
// ending, it only rounds them into other registers, and the rest is done a *chore* at a time between the next tile's
// steps, while the tensor cores work.
#pragma once

#include <cstdint>

#include "cuda/kernels/gemm/grouped/derivative.cuh"
#include "cuda/kernels/gemm/grouped/sm90/tile_ring.cuh"
#include "cuda/kernels/gemm/grouped/writer.cuh"

namespace bsgemm::cuda::sm90 {

inline constexpr int kBoxFragments = kBoxSide / kFragmentSide;
inline constexpr int kTileFragments = kGroupedBoxesAcross * kBoxFragments;
using TileSums = float[8 * kTileFragments];

/// The warpgroup's two boxes of shared memory.
struct ResultBuffers {
  uint32_t base;
  int warp;  ///< Among the consumers.

  [[nodiscard]] __device__ int warpgroup() const { return warp / 4; }
  [[nodiscard]] __device__ bool leads() const { return warp % 4 == 0 && lane_index() == 0; }
  [[nodiscard]] __device__ uint32_t box(int index) const {
    return base + GroupedSmem::kBuffers + (2 * warpgroup() + index) * kBoxBytes;
  }
  /// This lane's address for the warp's fragment j of a box.
  template <bool kTransposed = false>
  [[nodiscard]] __device__ uint32_t fragment(int index, int j) const {
    using Box = SmemFragments<kTransposed>;
    return Box::right(box(index) + Box::offset(kBoxPitch, warp % 4 * kFragmentSide, 0), kBoxPitch, j);
  }
  /// After this, the warpgroup's earlier stores have left their buffers, and TMA sees what has been written since.
  __device__ __forceinline__ void sync() const {
    fence_proxy_async();
    tma_store_wait<0>();
    warpgroup_sync(warpgroup());
  }
  __device__ __forceinline__ void store(int index, const TensorMap& map, const BoxCorner& corner) const {
    if (leads()) {
      tma_store(box(index), map.descriptor, {map, corner});
      tma_store_commit();
    }
    __syncwarp();
  }
  /// Of the warpgroup's rows of the tile, in a ragged map.
  [[nodiscard]] __device__ BoxCorner corner(const grouped::GroupedTile& tile, int32_t col, int32_t entry = 0) const {
    return ragged_corner(tile.row + warpgroup() * kBoxSide, tile.rows - warpgroup() * kBoxSide, col, entry);
  }
};

/// A warp's rounded sums, whose fragments are reached by run-time indices.
template <typename Half>
class HeldSums {
 public:
  __device__ __forceinline__ void take(const TileSums& sums) {
#pragma unroll
    for (int i = 0; i < kWords; i++) words_[i] = __uint_as_float(round_pair<Half>(sums[2 * i], sums[2 * i + 1]));
  }

  /// One of the tile's runs of kCount fragments.
  template <int kCount>
  __device__ __forceinline__ void get(int run, HalfFragment (&fragments)[kCount]) const {
    float picked[4 * kCount];
    pick<0, kTileFragments / kCount>(words_, run, picked);
#pragma unroll
    for (int i = 0; i < 4 * kCount; i++) fragments[i / 4][i % 4] = __float_as_uint(picked[i]);
  }

  template <int kFirst = 0, int kCount = kTileFragments>
  __device__ __forceinline__ void set(int index, const HalfFragment& fragment) {
    if constexpr (kCount == 1) {
#pragma unroll
      for (int i = 0; i < 4; i++) move_register(words_[4 * kFirst + i], __uint_as_float(fragment[i]));
    } else if (index < kFirst + kCount / 2) {
      set<kFirst, kCount / 2>(index, fragment);
    } else {
      set<kFirst + kCount / 2, kCount / 2>(index, fragment);
    }
  }

  /// Copies one of the tile's boxes to a buffer.
  __device__ __forceinline__ void put(int box, const ResultBuffers& buffers, int buffer,
                                      bool transposed = false) const {
    HalfFragment fragments[kBoxFragments];
    get(box, fragments);
    static_switch(transposed, [&](auto order) {
#pragma unroll
      for (int j = 0; j < kBoxFragments; j++)
        SmemFragments<order>::store(fragments[j], buffers.fragment<order>(buffer, j));
    });
  }

 private:
  static constexpr int kWords = 4 * kTileFragments;
  float words_[kWords] = {};
};

/// How many of a tile's `most` boxes of the output have a column that exists.
__device__ __forceinline__ int boxes_inside(const GroupedParams& params, const grouped::GroupedTile& tile, int most) {
  return min(most, (params.out_cols - tile.col + kBoxSide - 1) / kBoxSide);
}

template <typename Half, bool kSumsRows>
class RoundEnding {
 public:
  __device__ RoundEnding(const GroupedParams& params, const ResultBuffers& buffers)
      : params_(params), buffers_(buffers) {}

  [[nodiscard]] __device__ int most_chores() const { return kGroupedBoxesAcross; }
  [[nodiscard]] __device__ bool has_chores() const { return box_ < boxes_; }

  __device__ __forceinline__ void take(const grouped::GroupedTile& tile, const TileSums& sums) {
    held_.take(sums);
    box_ = 0;
    boxes_ = boxes_inside(params_, tile, kGroupedBoxesAcross);
  }

  __device__ __forceinline__ void do_chore(const grouped::GroupedTile& tile) {
    held_.put(box_, buffers_, buffer_, kSumsRows && params_.out_map.column_major);
    const int32_t col = tile.col + box_++ * kBoxSide;
    buffers_.sync();
    buffers_.store(buffer_, params_.out_map,
                   kSumsRows ? BoxCorner{tile.row + buffers_.warpgroup() * kBoxSide, col, 0, tile.group}
                             : buffers_.corner(tile, col));
    buffer_ ^= 1;
  }

 private:
  const GroupedParams& params_;
  ResultBuffers buffers_;
  HeldSums<Half> held_;
  int box_ = 0, boxes_ = 0, buffer_ = 0;
};

/// For each box of the output, a chore stores the gates, one the values, and one their activation.
template <typename Half>
class GateEnding {
 public:
  __device__ GateEnding(const GroupedParams& params, const ResultBuffers& buffers)
      : params_(params), buffers_(buffers) {}

  [[nodiscard]] __device__ int most_chores() const { return kBoxes * (params_.keeps_z ? 3 : 1); }
  [[nodiscard]] __device__ bool has_chores() const { return box_ < boxes_; }

  __device__ __forceinline__ void take(const grouped::GroupedTile& tile, const TileSums& sums) {
    held_.take(sums);
    box_ = 0;
    boxes_ = boxes_inside(params_, tile, kBoxes);
  }

  __device__ __forceinline__ void do_chore(const grouped::GroupedTile& tile) {
    const bool activates = !params_.keeps_z || z_boxes_stored_ == 2;
    const BoxCorner corner = buffers_.corner(tile, tile.col + box_ * kBoxSide, z_boxes_stored_);
    if (activates) {
      activate_box();
      box_++;
    } else {
      held_.put(2 * box_ + z_boxes_stored_, buffers_, buffer_);
    }
    z_boxes_stored_ = activates ? 0 : z_boxes_stored_ + 1;
    buffers_.sync();
    buffers_.store(buffer_, activates ? params_.out_map : params_.z_map, corner);
    buffer_ ^= 1;
  }

 private:
  static constexpr int kBoxes = kGroupedBoxesAcross / 2;

  __device__ __forceinline__ void activate_box() const {
    const Epilogue& epilogue = params_.gemm.epilogue;
#pragma unroll 1
    for (int j = 0; j < kBoxFragments; j++) {
      HalfFragment gates[1], factors[1];
      held_.get(2 * box_ * kBoxFragments + j, gates);
      held_.get((2 * box_ + 1) * kBoxFragments + j, factors);
      FloatFragment values;
#pragma unroll
      for (int i = 0; i < 8; i++) values[i] = widen<Half>(gates[0], i);
      activate_all(epilogue.activation, epilogue.slope, DType::kF16, values);
#pragma unroll
      for (int i = 0; i < 8; i++) values[i] *= widen<Half>(factors[0], i);
      HalfFragment rounded;
      round_fragment<Half>(values, rounded);
      SmemFragments<false>::store(rounded, buffers_.fragment(buffer_, j));
    }
  }

  const GroupedParams& params_;
  ResultBuffers buffers_;
  HeldSums<Half> held_;
  int box_ = 0, boxes_ = 0, z_boxes_stored_ = 0, buffer_ = 0;
};

/// For each box of the sums, a chore loads the gates and values into the two buffers, two turn them into their
/// gradients there, and one stores the weighted activation, which has meanwhile taken the sums' place.
template <typename Half>
class GradientEnding {
 public:
  __device__ GradientEnding(const GroupedParams& params, const ResultBuffers& buffers)
      : params_(params), buffers_(buffers) {}

  [[nodiscard]] __device__ int most_chores() const { return kGroupedBoxesAcross * kBoxChores; }
  [[nodiscard]] __device__ bool has_chores() const { return chore_ < chores_; }

  __device__ __forceinline__ void take(const grouped::GroupedTile& tile, const TileSums& sums) {
    held_.take(sums);
    chore_ = 0;
    chores_ = kBoxChores * boxes_inside(params_, tile, kGroupedBoxesAcross);
  }

  __device__ __forceinline__ void do_chore(const grouped::GroupedTile& tile) {
    const int box = chore_ / kBoxChores, phase = chore_ % kBoxChores;
    const int32_t col = tile.col + box * kBoxSide;
    chore_++;
    if (phase == 0) {
      if (chore_ == 1) start_rows(tile);
      load_z(tile, col);
    } else if (phase < 3) {
      loaded().wait(parity_);
#pragma unroll 1
      for (int j = 2 * phase - 2; j < 2 * phase; j++) differentiate(box, j);
      if (phase == 1) return;
      parity_ ^= 1;
      buffers_.sync();
      for (const int half : {0, 1}) buffers_.store(half, params_.dz_map, buffers_.corner(tile, col, half));
    } else {
      buffers_.sync();
      held_.put(box, buffers_, 0);
      buffers_.sync();
      buffers_.store(0, params_.out_map, buffers_.corner(tile, col));
      if (!has_chores()) finish_rows(tile);
    }
  }

 private:
  static constexpr int kBoxChores = 4;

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
  }

  __device__ __forceinline__ void load_z(const grouped::GroupedTile& tile, int32_t col) const {
    tma_store_wait<0>();
    if (buffers_.leads()) {
      loaded().arrive_and_expect_tx(2 * kBoxBytes);
      for (const int half : {0, 1})
        tma_load(buffers_.box(half), params_.z_map, buffers_.corner(tile, col, half), loaded());
    }
    __syncwarp();
  }

  __device__ __forceinline__ void differentiate(int box, int j) {
    HalfFragment sums[1], gates, values, hidden;
    held_.get(box * kBoxFragments + j, sums);
    SmemFragments<false>::load(gates, buffers_.fragment(0, j));
    SmemFragments<false>::load(values, buffers_.fragment(1, j));
    const auto slope = params_.gradient.slope.read<float>();
    // Half a fragment at a time, for want of registers.
#pragma unroll
    for (int first = 0; first < 8; first += 4) {
      float activated[4], dgate[4], dvalue[4], weighted[4];
#pragma unroll
      for (int i = 0; i < 4; i++) activated[i] = widen<Half>(gates, first + i);
      grouped::activate_with_derivative(params_.gradient.activation, slope, activated, dgate);
#pragma unroll
      for (int i = 0; i < 4; i++) {
        const float gradient = widen<Half>(sums[0], first + i), value = widen<Half>(values, first + i);
        const float weight = weights_[i / 2], product = activated[i] * value;
        dots_[i / 2] = fmaf(gradient, product, dots_[i / 2]);
        dgate[i] *= weight * gradient * value;
        dvalue[i] = weight * gradient * activated[i];
        weighted[i] = weight * product;
      }
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        gates[(first + i) / 2] = round_pair<Half>(dgate[i], dgate[i + 1]);
        values[(first + i) / 2] = round_pair<Half>(dvalue[i], dvalue[i + 1]);
        hidden[(first + i) / 2] = round_pair<Half>(weighted[i], weighted[i + 1]);
      }
    }
    SmemFragments<false>::store(gates, buffers_.fragment(0, j));
    SmemFragments<false>::store(values, buffers_.fragment(1, j));
    held_.set(box * kBoxFragments + j, hidden);
  }

  const GroupedParams& params_;
  ResultBuffers buffers_;
  HeldSums<Half> held_;
  float weights_[2] = {}, dots_[2] = {};
  int chore_ = 0, chores_ = 0;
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
