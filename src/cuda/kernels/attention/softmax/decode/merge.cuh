// Merges the softmaxes that a row has over parts of its keys, in a fixed order.
#pragma once

#include <cfloat>
#include <cstdint>
#include <numbers>

#include "cuda/kernels/attention/softmax/decode/params.h"
#include "cuda/ptx/sm80/math.cuh"
#include "cuda/ptx/sm80/warp.cuh"

namespace bsgemm::cuda::attention {

/// A Partial in a warp's registers.
template <int kWidth>
struct MergedRow {
  static constexpr int kEach = kWidth / 32;
  struct alignas(4 * kEach) Share {
    float at[kEach] = {};
  };

  Share out;
  float base = -FLT_MAX, sum = 0;

  /// From up to kMost parts, all of whose loads are in flight together.
  template <int kMost>
  __device__ __forceinline__ static MergedRow of(const Partial<kWidth>* parts, int count) {
    MergedRow loaded[kMost], row;
#pragma unroll
    for (int part = 0; part < kMost; part++) {
      const Partial<kWidth>& from = parts[min(part, count - 1)];
      loaded[part] = {reinterpret_cast<const Share*>(from.out)[lane_index()], from.base, from.sum};
      row.base = fmaxf(row.base, from.base);
    }
#pragma unroll
    for (int part = 0; part < kMost; part++) {
      const float weight = part < count ? exp2_approx(loaded[part].base - row.base) : 0;
      row.sum += weight * loaded[part].sum;
#pragma unroll
      for (int i = 0; i < kEach; i++) row.out.at[i] += part < count ? weight * loaded[part].out.at[i] : 0;
    }
    return row;
  }

  __device__ void store(Partial<kWidth>& to) const {
    reinterpret_cast<Share*>(to.out)[lane_index()] = out;
    if (lane_index() != 0) return;
    to.base = base;
    to.sum = sum;
  }

  /// A row that saw no key gets zeros.
  template <typename Half>
  __device__ void store_result(const Attention& call, int64_t batch, int64_t head, int64_t query) const {
    const float factor = __fdividef(1, sum);
#pragma unroll
    for (int i = 0, feature = kEach * lane_index(); i < kEach; i++, feature++) {
      if (feature < call.value_size) {
        static_cast<Half*>(call.out.data)[call.out.offset(batch, head, query, feature)] =
            sum == 0 ? 0 : out.at[i] * factor;
      }
    }
    if (call.lse.data != nullptr && lane_index() == 0) {
      static_cast<float*>(call.lse.data)[call.lse.offset(batch, head, query)] =
          (base + __log2f(sum)) * std::numbers::ln2_v<float>;
    }
  }
};

}  // namespace bsgemm::cuda::attention
