// Attention for a few queries, which is bound by reading the cache, and for a small batch by latency. So no kernel
// prepares lists: each CTA finds its tile's keys itself, and each warp streams an equal share of them through stages of
// its own. A second kernel merges the CTAs' results.
#include <cmath>
#include <cstddef>

#include "cuda/kernels/attention/sm80/token_tile.cuh"
#include "cuda/kernels/attention/softmax/decode/fragment_set.cuh"
#include "cuda/kernels/attention/softmax/decode/merge.cuh"
#include "cuda/kernels/attention/softmax/forward.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::attention {
namespace {

constexpr int kWarps = DecodeParams::kWarps, kStages = DecodeParams::kStages;

/// The CTA's tile, and which of its splits.
struct DecodeTile {
  int32_t split, query_block, head, batch, query, length;

  __device__ explicit DecodeTile(const DecodeParams& params) {
    uint32_t rest = blockIdx.x;
    const auto take = [&](const FastDivmod& count) {
      const auto index = static_cast<int32_t>(count.remainder(rest));
      rest = count.divide(rest);
      return index;
    };
    split = take(params.splits);
    query_block = take(params.query_tiles);
    head = take(params.head_tiles) * params.packed_heads;
    batch = static_cast<int32_t>(rest);
    query = query_block * static_cast<int32_t>(params.tile_queries.value());
    length = static_cast<int32_t>(params.call.length(batch));
  }
};

template <typename Half, int kWidth>
class DecodingWarp {
 public:
  __device__ DecodingWarp(const DecodeParams& params, const DecodeTile& tile)
      : params_(params),
        tile_(tile),
        rows_(params.packed_heads * static_cast<int32_t>(params.tile_queries.value())),
        stages_(shared_base() + warp_ * kStages * kStageBytes) {}

  __device__ __forceinline__ void run(FragmentSet& fragments) {
    Tiles::gather(stages_, params_.q.features, rows_,
                  [&](int32_t row) { return params_.q.at(tile_.batch, head_of(row), query_of(row)); });
    const auto scale = params_.call.scale.read<float>();
    const int32_t count = find(fragments);
    cp_async_wait_all();
    __syncwarp();
    Tiles::load(stages_, q_);
    take_sign(scale, q_);
    clear(out_);
    const uint32_t shares = params_.splits.value() * kWarps, share = tile_.split * kWarps + warp_;
    const uint32_t last = count * (share + 1) / shares;
#pragma unroll 1
    for (uint32_t first = count * share / shares; first < last; first += 32)
      stream(fragments, first, static_cast<int>(min(last - first, 32U)), positive_scale(scale));
    store();
  }

 private:
  using Tiles = sm80::TokenTile<Half, kWidth>;
  static constexpr uint32_t kStageBytes = 2 * Tiles::kBytes;

  [[nodiscard]] __device__ int32_t head_of(int32_t row) const {
    return tile_.head + static_cast<int32_t>(params_.tile_queries.divide(row));
  }
  /// A last block's missing queries repeat its last one.
  [[nodiscard]] __device__ int32_t query_of(int32_t row) const {
    return min(tile_.query + static_cast<int32_t>(params_.tile_queries.remainder(row)),
               static_cast<int32_t>(params_.call.queries) - 1);
  }
  [[nodiscard]] __device__ Band::Span keys_of(int32_t first_row, int32_t last_row) const {
    const Range keys = params_.call.keys_seen({query_of(first_row), query_of(last_row) + 1}, tile_.length);
    return {static_cast<int32_t>(keys.first), static_cast<int32_t>(keys.last)};
  }

  __device__ int32_t find(FragmentSet& fragments) const {
    const Band::Span keys = keys_of(0, rows_ - 1);
    if (keys.first >= keys.last) return 0;
    const Band::Span in_sight{keys.first / kFragmentSide, ceil_div(keys.last, kFragmentSide)};
    if (params_.call.pattern.form == PatternForm::kNone) {
      fragments.add_all(in_sight);
    } else {
      fragments.add_row(params_, tile_.batch, static_cast<int32_t>(params_.pattern_group.divide(tile_.head)),
                        tile_.query_block, in_sight);
    }
    return fragments.count();
  }

  /// Lane i looks up the i-th of `count` fragments.
  __device__ __forceinline__ void stream(const FragmentSet& fragments, uint32_t first, int count, float scale) {
    const Attention& call = params_.call;
    const int32_t key = kFragmentSide * fragments.at(first + min(lane_index(), count - 1));
    int32_t page = tile_.batch, row = key;
    if (call.table.size > 0) {
      page = static_cast<int32_t>(call.table.page(tile_.batch, params_.page.divide(key)));
      row = static_cast<int32_t>(params_.page.remainder(key));
    }
    const int32_t tokens = page < 0 ? 0 : tile_.length - key;
    const auto head = static_cast<int32_t>(params_.group.divide(tile_.head));
#pragma unroll 1
    for (int next = 0; next < count + kStages; next++) {
      const uint32_t stage = stages_ + next % kStages * kStageBytes;
      if (const int step = next - kStages; step >= 0) {
        cp_async_wait<kStages - 1>();
        __syncwarp();
        if (shuffle(tokens, step) > 0) take_in(stage, shuffle(key, step), scale);
      }
      __syncwarp();
      if (next < count) {
        const int32_t its_page = max(shuffle(page, next), 0), its_row = shuffle(row, next),
                      left = shuffle(tokens, next);
        Tiles::copy(stage, params_.k, params_.k.at(its_page, head, its_row), left);
        Tiles::copy(stage + Tiles::kBytes, params_.v, params_.v.at(its_page, head, its_row), left);
      }
      cp_async_commit();
    }
  }

  __device__ __forceinline__ void take_in(uint32_t stage, int32_t first_key, float scale) {
    FloatFragment scores;
    Tiles::multiply(q_, stage, scores);
#pragma unroll
    for (int i = 0; i < 8; i++) {
      const int32_t key = first_key + fragment_col(i);
      if (key < seen_[row_half(i)].first || key >= seen_[row_half(i)].last) scores[i] = -INFINITY;
    }
    const float scale_left = softmax_.raise_base(scores, largest_scores(scores), scale,
                                                 [&](const float (&factors)[2]) { scale_rows(factors, out_); });
    HalfFragment weights[1];
    softmax_.to_weights<Half>(scores, scale_left, weights);
    Tiles::accumulate(weights, stage + Tiles::kBytes, out_);
  }

  /// The warps merge their results through the stages' memory.
  __device__ __forceinline__ void store() const {
    static_assert(sizeof(Partial<kWidth>) * kFragmentSide <= kStages * kStageBytes);
    auto* parts = shared_pointer<Partial<kWidth>[kWarps]>(shared_base());
    __syncthreads();
#pragma unroll
    for (int half = 0; half < 2; half++) {
      Partial<kWidth>& part = parts[WarpRows::in_group(half)][warp_];
      const float sum = row_sum(softmax_.sum[half]);
      if (WarpRows::in_group(half) >= rows_) continue;
#pragma unroll
      for (int i = 2 * half; i < kWidth / 2; i += 4)
        *reinterpret_cast<float2*>(part.out + i / 4 * 8 + fragment_col(0)) = {out_[i], out_[i + 1]};
      if (lane_index() % 4 != 0) continue;
      part.base = softmax_.base[half];
      part.sum = sum;
    }
    __syncthreads();
    const Attention& call = params_.call;
#pragma unroll 1
    for (int32_t row = warp_; row < rows_; row += kWarps) {
      if (int64_t{params_.tile_queries.remainder(row)} >= call.queries - tile_.query) continue;
      const int64_t result = (tile_.batch * call.heads + head_of(row)) * call.queries + query_of(row);
      MergedRow<kWidth>::template of<kWarps>(parts[row], kWarps)
          .store(static_cast<Partial<kWidth>*>(params_.partials)[result * params_.splits.value() + tile_.split]);
    }
  }

  const DecodeParams& params_;
  const DecodeTile& tile_;
  const int warp_ = warp_index();
  const int32_t rows_;
  const uint32_t stages_;
  const Band::Span seen_[2] = {keys_of(WarpRows::in_group(0), WarpRows::in_group(0)),
                               keys_of(WarpRows::in_group(1), WarpRows::in_group(1))};
  Tiles::Rows q_;
  OnlineSoftmax softmax_;
  float out_[kWidth / 2];
};

template <typename Half, int kWidth>
__global__ __launch_bounds__(32 * kWarps, DecodeParams::kMostCtas) void attention_decode(
    const __grid_constant__ DecodeParams params) {
  FragmentSet fragments(shared_pointer<uint32_t>(shared_base() + params.ring_bytes()), params.words);
  launch_dependents_then_wait();
  const DecodeTile tile(params);
  DecodingWarp<Half, kWidth>(params, tile).run(fragments);
}

/// A CTA has one row of the result.
template <typename Half, int kWidth>
__global__ void merge_splits(const __grid_constant__ DecodeParams params) {
  constexpr int kAtOnce = DecodeParams::kMergedAtOnce;
  __shared__ Partial<kWidth> parts[kAtOnce];
  const Attention& call = params.call;
  const auto queries = static_cast<uint32_t>(call.queries), heads = static_cast<uint32_t>(call.heads);
  const uint32_t query = blockIdx.x % queries, head = blockIdx.x / queries % heads,
                 batch = blockIdx.x / queries / heads;
  const int splits = static_cast<int>(params.splits.value()), warp = warp_index();
  const auto* first = static_cast<const Partial<kWidth>*>(params.partials) + int64_t{blockIdx.x} * splits;
  launch_dependents_then_wait();
  MergedRow<kWidth>::template of<kAtOnce>(first + warp * kAtOnce, splits - warp * kAtOnce).store(parts[warp]);
  __syncthreads();
  if (warp != 0) return;
  MergedRow<kWidth>::template of<kAtOnce>(parts, ceil_div(splits, kAtOnce))
      .template store_result<Half>(call, batch, head, query);
}

template <typename Half, int kWidth>
void launch_both(const DecodeParams& params, cudaStream_t stream) {
  const Attention& call = params.call;
  const uint32_t splits = params.splits.value();
  launch_kernel(attention_decode<Half, kWidth>,
                {params.tiles * splits, 32 * kWarps, static_cast<size_t>(params.shared_bytes())}, stream, params);
  launch_kernel(merge_splits<Half, kWidth>,
                {static_cast<unsigned>(call.batch * call.heads * call.queries),
                 32 * ceil_div(splits, uint32_t{DecodeParams::kMergedAtOnce})},
                stream, params);
}

}  // namespace

void launch_decode(const DecodeParams& params, cudaStream_t stream) {
  const auto launch = [&]<typename Half>(Half) {
    (params.width == 64 ? launch_both<Half, 64> : launch_both<Half, 128>)(params, stream);
  };
  params.call.q.dtype == DType::kF16 ? launch(__half{}) : launch(__nv_bfloat16{});
}

}  // namespace bsgemm::cuda::attention
