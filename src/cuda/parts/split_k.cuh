// The fp32 parts of a split sum. They lie in the workspace as fragments lie in the registers, so that each of a warp's
// loads and stores is one run of 512 bytes.
#pragma once

#include <cstdint>

#include "cuda/parts/fragment.cuh"
#include "cuda/schedule/adding.h"

namespace bsgemm::cuda::sm90 {

/// One part of one fragment.
struct PartialSums {
  float4 halves[2][32];

  __device__ void store(const float* values) {
    halves[0][lane_index()] = {values[0], values[1], values[2], values[3]};
    halves[1][lane_index()] = {values[4], values[5], values[6], values[7]};
  }
};

__device__ __forceinline__ void add_halves(float4 low, float4 high, float* values) {
  const FloatFragment part = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int i = 0; i < 8; i++) values[i] += part[i];
}

inline constexpr int kAddingThreads = 32 * schedule::kMostAddingWarps;
/// On one multiprocessor. More would leave too few registers for the loads in flight.
inline constexpr int kAddingCtas = 4;

/// A warp of a kernel that adds up parts. Each fragment has `warps` of them, which take turns at its parts.
class AddingWarp {
 public:
  __device__ explicit AddingWarp(int warps) : warps_(warps), warp_(warp_index()), turn_(warp_ & (warps - 1)) {}

  /// Counted along the grid's x. The last CTA's may be past the end.
  [[nodiscard]] __device__ int64_t fragment() const {
    return (int64_t{blockIdx.x} * schedule::kMostAddingWarps + warp_) >> (__ffs(warps_) - 1);
  }

  /// Adds `count` parts, `stride` apart, always in the same order. The whole CTA must call it. Returns whether this is
  /// the warp that has the total.
  __device__ bool add(const PartialSums* first, int64_t stride, int count, FloatFragment& values) const {
    // NOLINTNEXTLINE(bugprone-dynamic-static-initializers): shared memory has no initialiser.
    __shared__ float shares[schedule::kMostAddingWarps][8][32];
    add_own_parts(first, stride, count, values);
    if (warps_ == 1) return true;
#pragma unroll
    for (int i = 0; i < 8; i++) shares[warp_][i][lane_index()] = values[i];
    __syncthreads();
    if (turn_ != 0) return false;
#pragma unroll 1
    for (int other = warp_ + 1; other < warp_ + warps_; other++) {
#pragma unroll
      for (int i = 0; i < 8; i++) values[i] += shares[other][i][lane_index()];
    }
    return true;
  }

 private:
  __device__ void add_own_parts(const PartialSums* first, int64_t stride, int count, FloatFragment& values) const {
#pragma unroll 1
    for (int part = turn_; part < count;) {
      float4 loaded[schedule::kPartsAtOnce][2] = {};
#pragma unroll
      for (auto& halves : loaded) {
        if (part < count) {
          halves[0] = __ldcg(&first[part * stride].halves[0][lane_index()]);
          halves[1] = __ldcg(&first[part * stride].halves[1][lane_index()]);
        }
        part += warps_;
      }
      __syncwarp();  // Keeps the compiler from putting each load off until the one before it is added.
#pragma unroll
      for (const auto& [low, high] : loaded) add_halves(low, high, values);
    }
  }

  int warps_, warp_, turn_;
};

}  // namespace bsgemm::cuda::sm90
