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
  [[nodiscard]] __device__ uint32_t box_bytes() const { return 2 * rows * width; }
  /// The offset of the box that holds a tile's features.
  [[nodiscard]] __device__ uint32_t box_of(uint32_t at) const { return (at & -width) * rows * 2; }
  [[nodiscard]] __device__ uint32_t feature_in_box(uint32_t at) const { return at & (width - 1); }
};

/// Passes over `steps` stages. `multiply(stage address, k)` takes kSlices times 16 rows of one, from row 16 * k.
/// It first waits for the prior grid, so that reading the tiles overlaps that wait.
template <int kSlices, typename Multiply, typename Finish>
__device__ __forceinline__ void consume_stages(const SddmmParams& params, Pipeline& pipeline, int steps,
                                               Multiply multiply, Finish finish) {
  const ClusterMbarrier empty(pipeline.first_empty(), params.ctas);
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
    pipeline.consumer_release(empty);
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
    // Shared memory is the limit, so dy is loaded only when the column changes; tiles are sorted by column. The two
    // halves of the list take turns, each with its own registers, so that one's loads overlap the other's multiplies.
    constexpr int kHalf = (kTiles + 1) / 2;
    uint32_t x_offsets[kTiles];
    uint32_t dy_offsets[kTiles];
    uint32_t new_columns = 0;
#pragma unroll
    for (int s = 0; s < kTiles; s++) {
      const TileOperands tile = TileOperands::load(tiles + s);
      x_offsets[s] =
          x_chunks.box_of(tile.x_at()) + X::offset(x_chunks.pitch(), x_chunks.feature_in_box(tile.x_at()), 0);
      dy_offsets[s] = dy_chunks.box_of(tile.dy_at()) +
                      Dy::template offset<true>(dy_chunks.pitch(), dy_chunks.feature_in_box(tile.dy_at()), 0);
      if (s > 0 && dy_offsets[s] != dy_offsets[s - 1]) new_columns |= 1 << s;
    }
    new_columns = warp_uniform(new_columns);

    const auto multiply = [&](uint32_t stage, uint32_t k) {
      HalfFragment x[2][kSpan];
      HalfFragment dy[2][kSpan];
      const auto load = [&](int s, int half) {
#pragma unroll
        for (int i = 0; i < kSpan; i++) {
          const uint32_t address =
              stage + Dy::right(Dy::down(dy_offsets[s], dy_chunks.pitch(), i), dy_chunks.pitch(), k);
          if (s % kHalf == 0) {
            Dy::load(dy[half][i], address);
          } else {
            Dy::load_if(new_columns & 1 << s, dy[half][i], address);
          }
          X::load(x[half][i], stage + X::right(X::down(x_offsets[s], x_chunks.pitch(), i), x_chunks.pitch(), k));
        }
      };
      load(0, 0);
      if constexpr (kTiles > 1) load(kHalf, 1);
#pragma unroll
      for (int turn = 0; turn < kTiles; turn++) {
        const int half = turn % 2;
        const int s = turn / 2 + half * kHalf;
        __syncwarp();  // Keeps the compiler from putting the loads off until their use.
#pragma unroll
        for (int n = 0; n < kSpan * kSpan; n++) {
          mma_16x16<Half>(&acc[(s * kSpan * kSpan + n) * 8], x[half][n / kSpan], dy[half][n % kSpan]);
        }
        if (turn + 2 < kTiles) load(s + 1, half);
      }
    };
    consume_stages<1>(params, pipeline, steps, multiply, [] {});
  }
};

/// Tiles of 64, by wgmma: a warpgroup owns one or two. kJoined takes two that lie side by side in one instruction.
/// A step has at least 32 rows here.
template <bool kJoined, typename Half, bool kXColumnMajor, bool kDyColumnMajor>
struct WgmmaMainloop {
  __device__ __forceinline__ static void run(const SddmmParams& params, Pipeline& pipeline, int steps,
                                             TileOperands first, TileOperands last, Accumulators& acc) {
    const X x[] = {in_first_stage<kXColumnMajor>(params, pipeline, first.x_at()),
                   in_first_stage<kXColumnMajor>(params, pipeline, last.x_at())};
    const Dy dy[] = {in_first_stage<kDyColumnMajor>(params, pipeline, first.dy_at()),
                     in_first_stage<kDyColumnMajor>(params, pipeline, last.dy_at())};
    const auto multiply_tile = [&](int tile, uint32_t stage, uint32_t k) {
      const X left = x[tile].moved(stage - pipeline.memory + k * X::kSliceBytes);
      const Dy right = dy[tile].moved(stage - pipeline.memory + k * Dy::kSliceBytes);
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < kSlices; i++) {
        if constexpr (kJoined) {
          wgmma<128, Half>(acc, left.moved(i * X::kSliceBytes), right.moved(i * Dy::kSliceBytes));
        } else {
          wgmma<64, Half>(&acc[tile * 32], left.moved(i * X::kSliceBytes), right.moved(i * Dy::kSliceBytes));
        }
      }
      wgmma_commit();
    };
    const auto multiply = [&](uint32_t stage, uint32_t k) {
      multiply_tile(0, stage, k);
      if (!kJoined && last.bits != first.bits) multiply_tile(1, stage, k);
    };
    consume_stages<kSlices>(params, pipeline, steps, multiply, [] { wgmma_wait(); });
  }

 private:
  using X = SmemDescriptor<kXColumnMajor>;
  using Dy = SmemDescriptor<kDyColumnMajor>;
  static constexpr int kSlices = 2;

  template <bool kColumnMajor>
  __device__ static SmemDescriptor<kColumnMajor> in_first_stage(const SddmmParams& params, const Pipeline& pipeline,
                                                                uint32_t at) {
    const StageChunks<kColumnMajor> chunks(params);
    const auto operand =
        SmemDescriptor<kColumnMajor>::at(pipeline.memory + chunks.box_of(at), chunks.pitch(), chunks.box_bytes());
    return {warp_uniform(keep_in_register(operand.low)), warp_uniform(keep_in_register(operand.high))};
  }
};

}  // namespace bsgemm::cuda::sm90
