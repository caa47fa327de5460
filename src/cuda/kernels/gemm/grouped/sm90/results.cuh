// Where a consumer warpgroup of the grouped kernel keeps a finished tile, and how its boxes leave.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/kernels/gemm/grouped/sm90/tile_ring.cuh"
#include "cuda/parts/fragment.cuh"
#include "cuda/parts/static_switch.cuh"
#include "cuda/ptx/sm90/tma.cuh"

namespace bsgemm::cuda::sm90 {

inline constexpr int kBoxFragments = kBoxSide / kFragmentSide;
inline constexpr int kTileFragments = kGroupedBoxesAcross * kBoxFragments;
using TileSums = float[8 * kTileFragments];

/// The warpgroup's two boxes of shared memory.
struct ResultBuffers {
  uint32_t base;
  int warp;  ///< Among the consumers.

  [[nodiscard]] __device__ int warpgroup() const { return warp >> 2; }
  [[nodiscard]] __device__ bool leads() const { return (warp & 3) == 0 && lane_index() == 0; }
  [[nodiscard]] __device__ uint32_t box(int index) const {
    return base + GroupedSmem::kBuffers + (2 * warpgroup() + index) * kBoxBytes;
  }
  /// This lane's address for the warp's fragment j of a box.
  template <bool kTransposed = false>
  [[nodiscard]] __device__ uint32_t fragment(int index, int j) const {
    using Box = SmemFragments<kTransposed>;
    return Box::right(box(index) + Box::offset(kBoxPitch, (warp & 3) * kFragmentSide, 0), kBoxPitch, j);
  }
  /// After this, the warpgroup's earlier stores have left their buffers, and TMA sees what has been written since.
  __device__ __forceinline__ void sync() const {
    fence_proxy_async();
    tma_store_wait<0>();
    warpgroup_sync(warpgroup());
  }

  /// Of the warpgroup's rows of the tile.
  [[nodiscard]] __device__ BoxCorner corner(const grouped::GroupedTile& tile, int32_t col, int32_t entry) const {
    return {tile.row + warpgroup() * kBoxSide, col, 0, entry};
  }
  /// All of a box that lies inside the matrix.
  __device__ __forceinline__ void store_whole(int index, const TensorMap& map, const BoxCorner& corner) const {
    if (leads()) {
      tma_store(box(index), map.descriptor, {map, corner});
      tma_store_commit();
    }
    __syncwarp();
  }
  /// Only the tile's own rows. TMA cannot stop where a group ends, so the threads copy such a box.
  __device__ __forceinline__ void store_rows(int index, const BoxedRows& to, const grouped::GroupedTile& tile,
                                             int32_t col, int32_t half = 0) const {
    const int rows = tile.rows - warpgroup() * kBoxSide;
    const BoxCorner at = corner(tile, col, half);
    if (rows >= kBoxSide) {
      store_whole(index, to.map, at);
      return;
    }
    const int lane = current_lane() & 31, in_box = lane % 8 * 8;
#pragma unroll 1
    for (int first = (warp & 3) * 4; first < rows; first += 16) {
      const int line = first + lane / 8;
      const float4 vector = load_shared_floats(box(index) + swizzled(line * kBoxPitch + 2 * in_box, kBoxPitch));
      auto* place =
          reinterpret_cast<float4*>(to.data + (at.row + line) * to.row_stride + (half * to.cols + col + in_box));
      if (line < rows && col + in_box < to.cols) *place = vector;
    }
    __syncwarp();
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

  /// Of a gated tile: the output's fragment `index` comes from these two.
  __device__ __forceinline__ void get_gated(int index, HalfFragment& gates, HalfFragment& values) const {
    branch_on<0, kTileFragments / 2>(index, [&](int fixed) BSGEMM_INLINED {
      copy_out(fixed + fixed / kBoxFragments * kBoxFragments, gates);
      copy_out(fixed + (fixed / kBoxFragments + 1) * kBoxFragments, values);
    });
  }

  /// Lets `change` alter the first fragment, which then goes to the end of the first box. Moving the registers takes
  /// less time than branching to them.
  template <typename Change>
  __device__ __forceinline__ void rotate_first_box(Change change) {
    HalfFragment fragment;
    copy_out(0, fragment);
    change(fragment);
#pragma unroll
    for (int i = 0; i < kBoxWords; i++)
      move_register(words_[i], i + 4 < kBoxWords ? words_[i + 4] : __uint_as_float(fragment[i % 4]));
  }

  __device__ __forceinline__ void drop_first_box() {
#pragma unroll
    for (int i = kBoxWords; i < kWords; i++) move_register(words_[i - kBoxWords], words_[i]);
  }

  /// Copies one of the tile's boxes to a buffer.
  template <bool kTransposed = false>
  __device__ __forceinline__ void put(int box, const ResultBuffers& buffers, int buffer) const {
    branch_on<0, kGroupedBoxesAcross>(box, [&](int fixed) BSGEMM_INLINED {
#pragma unroll
      for (int j = 0; j < kBoxFragments; j++) {
        HalfFragment fragment;
        copy_out(fixed * kBoxFragments + j, fragment);
        SmemFragments<kTransposed>::store(fragment, buffers.fragment<kTransposed>(buffer, j));
      }
    });
  }

 private:
  static constexpr int kWords = 4 * kTileFragments, kBoxWords = 4 * kBoxFragments;

  /// Calls `body(index)` from a branch in which it is a constant.
  template <int kFirst, int kCount, typename Body>
  __device__ __forceinline__ static void branch_on(int index, Body body) {
    if constexpr (kCount == 1) {
      body(kFirst);
    } else if (index < kFirst + kCount / 2) {
      branch_on<kFirst, kCount / 2>(index, body);
    } else {
      branch_on<kFirst + kCount / 2, kCount / 2>(index, body);
    }
  }

  __device__ __forceinline__ void copy_out(int fixed, HalfFragment& fragment) const {
#pragma unroll
    for (int i = 0; i < 4; i++) {
      float word = 0;
      move_register(word, words_[4 * fixed + i]);
      fragment[i] = __float_as_uint(word);
    }
  }

  float words_[kWords] = {};
};

}  // namespace bsgemm::cuda::sm90
