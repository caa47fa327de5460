// What the kernels for attention with a few queries are launched with.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "cuda/kernels/attention/sm80/token_rows.h"
#include "cuda/kernels/attention/softmax/tiling.h"

namespace bsgemm::cuda::attention {

/// A row's softmax over some of its keys.
template <int kWidth>
struct alignas(16) Partial {
  float out[kWidth];
  float base, sum;
};

/// A tile has the queries of one block, for some heads that share a list: at most 16 rows, head by head.
struct DecodeParams {
  static constexpr int kWarps = 4, kStages = 2, kMostCtas = 3;
  static constexpr int kMergedAtOnce = 8, kMostSplits = kMergedAtOnce * kMergedAtOnce;

  Attention call;
  sm80::TokenRows q, k, v;
  int32_t width = 0;  ///< 64 or 128, which covers both head sizes.
  int32_t packed_heads = 1, tiles = 0;
  int32_t words = 0;  ///< In a set of the keys' fragments.
  FastDivmod splits, query_tiles, head_tiles, tile_queries, group, pattern_group, block_fragments, page;
  void* partials = nullptr;  ///< [batch][head][query][split]

  /// A warp's stage has 16 keys and their values.
  [[nodiscard]] constexpr int32_t ring_bytes() const { return kWarps * kStages * 2 * 2 * 16 * width; }
  [[nodiscard]] constexpr int32_t shared_bytes() const { return ring_bytes() + 8 * words; }
};

void launch_decode(const DecodeParams& params, cudaStream_t stream);

}  // namespace bsgemm::cuda::attention
