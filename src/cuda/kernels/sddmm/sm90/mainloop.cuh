// The SDDMM kernels' main loops. Accumulators belong to tiles for good; the pattern decides only which features of
// the stage each tile reads. The flags say whether x and dy are column-major, so contiguous along the summed rows.
#pragma once

#include <cstdint>

#include "cuda/kernels/sddmm/items.cuh"
#include "cuda/kernels/sddmm/sm90/params.h"
#include "cuda/parts/sm90/pipeline.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/ptx/sm80/mma.cuh"
#include "cuda/ptx/sm90/wgmma.cuh"

namespace bsgemm::cuda::sm90 {

/// A stage's chunks of one operand, each a box of `step_rows` rows.
template <bool kColumnMajor>
struct StageChunks {
  uint32_t width, rows;

  __device__ explicit StageChunks(const SddmmParams& params) : width(params.chunk_width), rows(params.step_rows) {}

  [[nodiscard]] __device__ uint32_t pitch() const { return 2 * (kColumnMajor ? rows : width); }
  /// The offset of the box that holds a tile's features.
  [[nodiscard]] __device__ uint32_t box_of(uint32_t at) const { return (at & -width) * rows * 2; }
  [[nodiscard]] __device__ uint32_t feature_in_box(uint32_t at) const { return at & (width - 1); }

  /// A tile's fragments of slice `k`, from this lane's `offset`. They stay as they are unless `always` or `wanted`.
  template <int kSpan>
  __device__ __forceinline__ void load(HalfFragment (&fragments)[kSpan], uint32_t stage, uint32_t offset, uint32_t k,
                                       bool always, uint32_t wanted) const {
    using Fragments = SmemFragments<!kColumnMajor>;
#pragma unroll
    for (int i = 0; i < kSpan; i++) {
      const uint32_t address = stage + Fragments::right(Fragments::down(offset, pitch(), i), pitch(), k);
      if (always) {
        Fragments::load(fragments[i], address);
      } else {
        Fragments::load_if(wanted, fragments[i], address);
      }
    }
  }
};

/// Passes over `steps` stages. `multiply(stage address, k)` takes kSlices times 16 rows of one, from row 16 * k.
/// It first waits for the prior grid, so that reading the tiles overlaps that wait.
template <int kSlices, typename Multiply, typename Finish>
__device__ __forceinline__ void consume_stages(const SddmmParams& params, Pipeline& pipeline, int steps,
                                               Multiply multiply, Finish finish) {
  const ClusterMbarrier empty(pipeline.first_empty(), params.ctas);
  // With one CTA, `empty` is rank 0's, but a CTA that has half of a sum must release its own stages.
  const uint32_t own = offset_of_rank(params.cluster_adds ? blockIdx.x % 2 : 0, pipeline.barriers);
  wait_then_launch_dependents();
#pragma unroll 1
  for (; steps > 0; steps--) {
    pipeline.consumer_wait();
    uint32_t k = 0;
#pragma unroll 1
    do {
      multiply(pipeline.data(), k);
      k += kSlices;
    } while (k * kFragmentSide < static_cast<uint32_t>(params.step_rows));
    finish();
    empty.arrive(own + pipeline.barrier_offset());
    pipeline.advance();
  }
}

/// Tiles of 16 or 32, by mma.sync: a warp owns up to 8 fragments, and picks their operands with ldmatrix.
template <int kSide, typename Half, bool kXColumnMajor, bool kDyColumnMajor>
struct MmaMainloop {
  static constexpr int kSpan = kSide / kFragmentSide;

  template <int kTiles = kWarpFragments / (kSpan * kSpan)>
  __device__ __forceinline__ static void run(const SddmmParams& params, Pipeline& pipeline, int steps,
                                             const schedule::SddmmTile* tiles, int count, Accumulators& acc) {
    if constexpr (kTiles > 1) {
      if (count < kTiles) return run<kTiles - 1>(params, pipeline, steps, tiles, count, acc);
    }
    using X = SmemFragments<!kXColumnMajor>;
    using Dy = SmemFragments<!kDyColumnMajor>;
    const StageChunks<kXColumnMajor> x_chunks(params);
    const StageChunks<kDyColumnMajor> dy_chunks(params);
    // Shared memory is the limit, so an operand is loaded only when it changes: see schedule/tile_order.h. Each two
    // tiles have one set of registers for x, and the odd and even tiles one each for dy. Loads into one set overlap the
    // multiplies from the other.
    uint32_t x_offsets[kTiles];
    uint32_t dy_offsets[kTiles];
    uint32_t new_x = 0, new_dy = 0;
#pragma unroll
    for (int s = 0; s < kTiles; s++) {
      const TileOperands tile = TileOperands::load(tiles + s);
      x_offsets[s] =
          x_chunks.box_of(tile.x_at()) + X::offset(x_chunks.pitch(), x_chunks.feature_in_box(tile.x_at()), 0);
      dy_offsets[s] = dy_chunks.box_of(tile.dy_at()) +
                      Dy::template offset<true>(dy_chunks.pitch(), dy_chunks.feature_in_box(tile.dy_at()), 0);
      if (s % 2 == 1 && x_offsets[s] != x_offsets[s - 1]) new_x |= 1 << s;
      if (s >= 2 && dy_offsets[s] != dy_offsets[s - 2]) new_dy |= 1 << s;
    }
    const uint32_t changes = warp_uniform(new_x << kTiles | new_dy);

    const auto multiply = [&](uint32_t stage, uint32_t k) {
      HalfFragment x[2][kSpan];
      HalfFragment dy[2][kSpan];
      const auto load_x = [&](int s) {
        x_chunks.load(x[s / 2 % 2], stage, x_offsets[s], k, s % 2 == 0, changes & 1 << (kTiles + s));
      };
      const auto load_dy = [&](int s) { dy_chunks.load(dy[s % 2], stage, dy_offsets[s], k, s < 2, changes & 1 << s); };
      load_x(0);
      load_dy(0);
      if constexpr (kTiles > 1) load_dy(1);
#pragma unroll
      for (int s = 0; s < kTiles; s++) {
        if (s % 2 == 0 && s + 2 < kTiles) load_x(s + 2);
        __syncwarp();  // Keeps the compiler from putting the loads off until their use.
#pragma unroll
        for (int n = 0; n < kSpan * kSpan; n++) {
          mma_16x16<Half>(&acc[(s * kSpan * kSpan + n) * 8], x[s / 2 % 2][n / kSpan], dy[s % 2][n % kSpan]);
        }
        if (s % 2 == 0 && s + 1 < kTiles) load_x(s + 1);
        if (s + 2 < kTiles) load_dy(s + 2);
      }
    };
    consume_stages<1>(params, pipeline, steps, multiply, [] {});
  }
};

/// Whether one wgmma can take two tiles of 64. Only across dy's lines may their boxes lie apart.
__device__ __forceinline__ bool can_join(const SddmmParams& params, TileOperands first, TileOperands second) {
  return second.x_at() == first.x_at() &&
         (params.dy_map.column_major ? second.dy_at() == first.dy_at() + 64 : second.dy_at() > first.dy_at());
}

/// Tiles of 64, by wgmma: a warpgroup owns `count` of kTiles, and joins the first kJoined in twos. A step has at least
/// 32 rows here.
template <int kTiles, int kJoined, typename Half, bool kXColumnMajor, bool kDyColumnMajor>
struct WgmmaMainloop {
  __device__ __forceinline__ static void run(const SddmmParams& params, Pipeline& pipeline, int steps,
                                             const TileOperands (&tiles)[kTiles], int count, float* acc) {
    X x[kTiles];
    Dy dy[kTiles];
#pragma unroll
    for (int t = 0; t < kTiles; t += t < kJoined ? 2 : 1) {
      x[t] = in_first_stage<kXColumnMajor>(params, pipeline, tiles[t].x_at(), tiles[t].x_at());
      dy[t] =
          in_first_stage<kDyColumnMajor>(params, pipeline, tiles[t].dy_at(), tiles[t < kJoined ? t + 1 : t].dy_at());
    }
    const auto multiply = [&](uint32_t stage, uint32_t k) {
#pragma unroll
      for (int t = 0; t < kTiles; t += t < kJoined ? 2 : 1) {
        if (t >= kFewest && t >= count) break;
        const X left = x[t].moved(stage - pipeline.memory + k * X::kSliceBytes);
        const Dy right = dy[t].moved(stage - pipeline.memory + k * Dy::kSliceBytes);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < kSlices; i++) {
          if (t < kJoined) {
            wgmma<128, Half>(acc + t / 2 * 64, left.moved(i * X::kSliceBytes), right.moved(i * Dy::kSliceBytes));
          } else {
            wgmma<64, Half>(acc + t * 32, left.moved(i * X::kSliceBytes), right.moved(i * Dy::kSliceBytes));
          }
        }
        wgmma_commit();
      }
    };
    consume_stages<kSlices>(params, pipeline, steps, multiply, [] { wgmma_wait(); });
  }

 private:
  using X = SmemDescriptor<kXColumnMajor>;
  using Dy = SmemDescriptor<kDyColumnMajor>;
  static constexpr int kSlices = 2;
  static constexpr int kFewest = kJoined > 0 ? kJoined : 1;  ///< That `count` can be.

  /// The operand starts with the features `at`, and goes on with those at `next`.
  template <bool kColumnMajor>
  __device__ static SmemDescriptor<kColumnMajor> in_first_stage(const SddmmParams& params, const Pipeline& pipeline,
                                                                uint32_t at, uint32_t next) {
    const StageChunks<kColumnMajor> chunks(params);
    const auto operand = SmemDescriptor<kColumnMajor>::at(
        pipeline.memory + chunks.box_of(at), kColumnMajor ? chunks.pitch() : 128, chunks.box_of(next - at));
    return {warp_uniform(keep_in_register(operand.low)), operand.high};
  }
};

}  // namespace bsgemm::cuda::sm90
