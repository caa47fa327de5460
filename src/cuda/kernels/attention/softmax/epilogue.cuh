// A warp's results: adding up a tile's splits, and storing rows straight from the registers.
#pragma once

#include <cstdint>
#include <numbers>

#include "cuda/kernels/attention/softmax/params.h"
#include "cuda/parts/fragment.cuh"
#include "cuda/ptx/sm80/memory.cuh"

namespace bsgemm::cuda::attention {

inline constexpr float kLog2E = std::numbers::log2e_v<float>;

/// Which of a thread's two rows an accumulator is in.
constexpr int row_half(int accumulator) { return accumulator / 2 % 2; }

template <int kCount>
__device__ __forceinline__ void scale_rows(const float (&factors)[2], float (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; i++) values[i] = __fmul_rn(values[i], factors[row_half(i)]);
}

/// Combines a value over the four lanes that share a row.
__device__ __forceinline__ float row_sum(float value) {
  return reduce_lanes(4, value, [](float a, float b) { return a + b; });
}
__device__ __forceinline__ float row_max(float value) {
  return reduce_lanes(4, value, [](float a, float b) { return fmaxf(a, b); });
}

/// Plain assignments may become a memset, which puts the array in memory.
template <int kCount>
__device__ __forceinline__ void clear(float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; i++) move_register(sums[i], 0);
}

/// The rows of a result that are one warp's.
struct WarpRows {
  int32_t batch, head, first, count;

  __device__ WarpRows(int32_t entry, int32_t of_head, int32_t row, int32_t rows)
      : batch(entry), head(of_head), first(row), count(rows) {}
  __device__ WarpRows(const Tiling& tiling, const Tile& tile, int warp)
      : batch(tile.batch),
        head(tiling.head_of(tile, warp)),
        first(tiling.row_of(tile, warp)),
        count(min(tiling.group_rows,
                  static_cast<int32_t>(tiling.transposed ? tiling.call.keys : tiling.call.queries) - first)) {}

  /// A thread has a row in each half of a fragment.
  [[nodiscard]] __device__ static int in_group(int half) { return lane_index() / 4 + 8 * half; }
  [[nodiscard]] __device__ bool has(int half) const { return in_group(half) < count; }
  template <typename T>
  [[nodiscard]] __device__ T* in(const HeadView& view, int half) const {
    return static_cast<T*>(view.data) + view.offset(batch, head, first + in_group(0)) + 8 * half * view.row_stride;
  }
};

/// From lanes that each have the values of their two rows.
__device__ __forceinline__ void store_statistics(const float (&lse)[2], const float (&delta)[2], QueryStatistics& to) {
  if (lane_index() % 4 != 0) return;
#pragma unroll
  for (int half = 0; half < 2; half++) {
    const int element = lane_index() / 4 % 2 + 2 * half;
    reinterpret_cast<float*>(&to.lse[lane_index() / 8])[element] = lse[half];
    reinterpret_cast<float*>(&to.delta[lane_index() / 8])[element] = delta[half];
  }
}

/// A thread's two neighbouring elements in every 8 of a row. Each 4 lanes trade them for whole vectors of 16 bytes.
template <int kPairs>
__device__ __forceinline__ void store_as_vectors(uint16_t* row, int features, uint32_t (&pairs)[kPairs]) {
  const int first = lane_index() % 4 * 8;
#pragma unroll
  for (int i = 0; i < kPairs; i += 4) {
    shuffle_swap(1, pairs[i], pairs[i + 1]);
    shuffle_swap(1, pairs[i + 2], pairs[i + 3]);
    shuffle_swap(2, pairs[i], pairs[i + 2]);
    shuffle_swap(2, pairs[i + 1], pairs[i + 3]);
    if (8 * i < features - first)
      store_global(row + first + 8 * i, {pairs[i], pairs[i + 1], pairs[i + 2], pairs[i + 3]});
  }
}

template <int kPairs>
__device__ __forceinline__ void store_as_elements(uint16_t* row, int64_t stride, int features,
                                                  uint32_t (&pairs)[kPairs]) {
  // Moving the pairs down keeps them in registers with no unrolling.
#pragma unroll 1
  for (int feature = lane_index() % 4 * 2; feature < features; feature += 8) {
    row[feature * stride] = static_cast<uint16_t>(pairs[0]);
    if (feature + 1 < features) row[(feature + 1) * stride] = static_cast<uint16_t>(pairs[0] >> 16);
#pragma unroll
    for (int i = 1; i < kPairs; i++) pairs[i - 1] = pairs[i];
  }
}

/// A blank row gets zeros, whatever its sums are.
template <int kWidth, typename Half>
__device__ __forceinline__ void store_rows(const AttentionResult& result, const WarpRows& rows, const float* sums,
                                           const bool (&blank)[2]) {
  uint32_t pairs[2][kWidth / 8];
#pragma unroll
  for (int i = 0; i < kWidth / 4; i++) pairs[i % 2][i / 2] = round_pair<Half>(sums[2 * i], sums[2 * i + 1]);
  if (ballot(blank[0] || blank[1]) != 0) {
#pragma unroll
    for (int i = 0; i < kWidth / 4; i++) pairs[i % 2][i / 2] = blank[i % 2] ? 0 : pairs[i % 2][i / 2];
  }
  uint16_t* const starts[] = {rows.in<uint16_t>(result.view, 0), rows.in<uint16_t>(result.view, 1)};
  const int features[] = {rows.has(0) ? result.features : 0, rows.has(1) ? result.features : 0};
  if (result.has_whole_vectors) {
    store_as_vectors(starts[0], features[0], pairs[0]);
    store_as_vectors(starts[1], features[1], pairs[1]);
  } else {
    store_as_elements(starts[0], result.view.col_stride, features[0], pairs[0]);
    store_as_elements(starts[1], result.view.col_stride, features[1], pairs[1]);
  }
}

/// One warp's share of the results of a tile's splits. The last to finish adds them all, in a fixed order.
template <AttentionShape kShape>
class SplitResults {
 public:
  static constexpr int kSums = kShape.accumulators();

  __device__ SplitResults(const AttentionWork& params, const Tile& tile, int warp)
      : arrivals_(params.queue.arrivals + tile.first_partial * kShape.row_groups() + warp),
        first_(params.partials + (tile.first_partial * kShape.row_groups() + warp) * kWarpVectors + lane_index()),
        split_(tile.split),
        splits_(tile.splits) {}

  __device__ void store_state(float4 state) const { *at(split_, kSums / 4) = state; }
  [[nodiscard]] __device__ float4 state(int split) const { return __ldcg(at(split, kSums / 4)); }

  /// Returns whether this warp is the last.
  [[nodiscard]] __device__ __forceinline__ bool store(const float (&sums)[kSums]) const {
#pragma unroll
    for (int i = 0; i < kSums; i += 4) *at(split_, i / 4) = make_float4(sums[i], sums[i + 1], sums[i + 2], sums[i + 3]);
    __threadfence();
    __syncwarp();
    const auto earlier = static_cast<int>(warp_uniform(lane_index() == 0 ? atomicAdd(arrivals_, 1) : 0));
    __threadfence();
    return earlier + 1 == splits_;
  }

  /// `weights(split)` gives a factor for each of the thread's two rows.
  template <typename Weights>
  __device__ __forceinline__ void add(float (&sums)[kSums], Weights weights) const {
    clear(sums);
#pragma unroll 1
    for (int split = 0; split < splits_; split++) {
      const float2 weight = weights(split);
#pragma unroll
      for (int i = 0; i < kSums; i += 4) {
        const float4 part = __ldcg(at(split, i / 4));
        sums[i] += weight.x * part.x;
        sums[i + 1] += weight.x * part.y;
        sums[i + 2] += weight.y * part.z;
        sums[i + 3] += weight.y * part.w;
      }
    }
  }

 private:
  static constexpr int kWarpVectors = 32 * kShape.partial_vectors();

  [[nodiscard]] __device__ float4* at(int split, int vector) const {
    return first_ + split * kShape.row_groups() * kWarpVectors + 32 * vector;
  }

  uint32_t* arrivals_;
  float4* first_;
  int split_, splits_;
};

}  // namespace bsgemm::cuda::attention
