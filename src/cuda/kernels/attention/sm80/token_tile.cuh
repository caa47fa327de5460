// Tiles of 16 tokens in shared memory, and a warp's two products with them, which attention and the chain share.
#pragma once

#include <cstdint>

#include "cuda/kernels/attention/sm80/token_rows.h"
#include "cuda/parts/sm80/smem_tile.cuh"

namespace bsgemm::cuda::sm80 {

/// The first product sums over a tile's features, and the second over its tokens. Tiles lie one after another.
template <typename Half, int kWidth>
struct TokenTile {
  static constexpr int kFragments = kWidth / kFragmentSide;
  static constexpr uint32_t kBytes = 2 * kFragmentSide * kWidth;
  using Rows = HalfFragment[kFragments];

  /// By one warp, from `first` on. Tokens and features that do not exist become zeros.
  __device__ __forceinline__ static void copy(uint32_t tile, const TokenRows& rows, const std::byte* first,
                                              int32_t tokens) {
    const TileCopy<kFragments> share(by_tokens(), lane_index());
    if (tokens >= kFragmentSide && rows.features == kWidth) {
      share.copy_whole(tile, share.source(first, rows.row_stride, {}));
    } else {
      share.copy(tile, first, rows.row_stride, {}, {rows.features, tokens});
    }
  }

  /// Likewise from anywhere: `row_at(token)` is where a token's features start.
  template <typename RowAt>
  __device__ __forceinline__ static void gather(uint32_t tile, int32_t features, int32_t tokens, RowAt row_at) {
    const TileCopy<kFragments> share(by_tokens(), lane_index());
    share.copy_lines(tile, {features, tokens},
                     [&](int32_t later) { return row_at(share.k() + later) + 2 * share.side(); });
  }

  /// As the left operand of multiply().
  __device__ __forceinline__ static void load(uint32_t tile, Rows& rows) {
    const uint32_t first = tile + by_features().template fragment_offset<false>(0);
#pragma unroll
    for (int k = 0; k < kFragments; k++) load_fragments<false, 1>(by_features(), first, k, rows + k);
  }

  /// scores = rows x the transpose of the tiles.
  template <int kScores>
  __device__ __forceinline__ static void multiply(const Rows& rows, uint32_t tiles, float (&scores)[kScores]) {
    const uint32_t first = tiles + by_features().template fragment_offset<true>(0);
#pragma unroll
    for (float& score : scores) score = 0;
#pragma unroll
    for (int n = 0; n < kFragments * kScores / 8; n++) {
      const int k = n / (kScores / 8), tile = n % (kScores / 8);
      HalfFragment cols;
      load_fragments<true, 1>(by_features(), first + tile * kBytes, k, &cols);
      mma_16x16<Half>(scores + 8 * tile, rows[k], cols);
    }
  }

  /// sums += weights x the tiles.
  template <int kTiles>
  __device__ __forceinline__ static void accumulate(const HalfFragment (&weights)[kTiles], uint32_t tiles,
                                                    float* sums) {
    const uint32_t first = tiles + by_tokens().template fragment_offset<true>(0);
#pragma unroll
    for (int n = 0; n < kTiles * kFragments; n++) {
      const int tile = n / kFragments, across = n % kFragments;
      HalfFragment cols;
      load_fragment<true>(by_tokens(), moved(first, by_tokens().offset(across * kFragmentSide, 0)) + tile * kBytes,
                          cols);
      mma_16x16<Half>(sums + 8 * across, weights[tile], cols);
    }
  }

 private:
  // Two views of the same bytes, by what is summed.
  __device__ static TileLayout by_features() { return {2, kFragmentSide, kWidth, true}; }
  __device__ static TileLayout by_tokens() { return {2, kWidth, kFragmentSide, false}; }
};

}  // namespace bsgemm::cuda::sm80
