// What the gemm kernels share: persistent CTAs, whose producers load boxes of 16-bit elements, or of pairs of fp8.
#pragma once

#include "cuda/kernels/gemm/sm90/params.h"
#include "cuda/parts/sm90/dense_epilogue.cuh"
#include "cuda/parts/sm90/warp_roles.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/schedule/rasterization.h"

namespace bsgemm::cuda::sm90::gemm {

using Warps = TwoConsumers;

/// One producer warp for each input.
constexpr int kBusyProducers = 2;
/// By then the stores of the tile before have left their buffers.
constexpr int kStepsToDrainStores = 4;

__device__ __forceinline__ int rank_in_pair(const GemmParams& params) {
  return static_cast<int>(blockIdx.x) & (params.ranks - 1);
}

template <int kCols>
struct GemmItem {
  int32_t row, col;  ///< Of this CTA's share. The lower of a pair may lie wholly outside the output.
  int32_t entry, out_entry;
  uint32_t first_step;
  int steps;

  __device__ GemmItem(const GemmParams& params, uint32_t item) {
    const TilePosition tile = banded_tile(params.tiles.remainder(item), params.tiles_down, params.tiles_across,
                                          kBandRows >> (params.ranks - 1));
    row = (tile.down * params.ranks + rank_in_pair(params)) * params.row_groups * kBoxSide;
    col = tile.across * kCols;
    out_entry = static_cast<int32_t>(params.tiles.divide(item));
    entry = static_cast<int32_t>(params.entries.remainder(out_entry));
    first_step = params.steps.first(params.entries.divide(out_entry));
    steps = params.steps.count(params.entries.divide(out_entry));
  }
};

template <int kCols, typename Body>
__device__ __forceinline__ void for_each_item(const GemmParams& params, Body body) {
  const int shift = params.ranks - 1;
#pragma unroll 1
  for (uint32_t item = blockIdx.x >> shift; item < params.items; item += gridDim.x >> shift) {
    body(GemmItem<kCols>(params, item));
  }
}

/// A lane for each box. A stage holds those of a, then those of b, of which each CTA of a pair loads half for both.
template <int kCols, bool kOfB>
__device__ __forceinline__ void produce(const GemmParams& params, Pipeline pipeline) {
  const TensorMap& map = kOfB ? params.b_map : params.a_map;
  const int boxes = kOfB ? kCols / kBoxSide : params.row_groups;
  const int box = lane_index();
  const bool to_pair = kOfB && params.ranks > 1;
  const bool loads = box < boxes && (!to_pair || box % 2 == rank_in_pair(params));
  const uint32_t in_stage = ((kOfB ? params.row_groups : 0) + box) * kBoxBytes;
  for_each_item<kCols>(params, [&](const GemmItem<kCols>& item) BSGEMM_INLINED {
    wait_for_prior_grid();
#pragma unroll 1
    for (uint32_t step = item.first_step; step < item.first_step + item.steps; step++) {
      const BoxCorner corner{static_cast<int32_t>(params.steps_per_entry.remainder(step)) * kBoxSide,
                             (kOfB ? item.col : item.row) + box * kBoxSide, 0,
                             item.entry + static_cast<int32_t>(params.steps_per_entry.divide(step))};
      pipeline.producer_acquire();
      if (box == 0) pipeline.full().arrive_and_expect_tx(boxes * (kOfB ? kBoxBytes : params.a_box_bytes));
      __syncwarp();
      if (loads && to_pair)
        tma_load_multicast(pipeline.data() + in_stage, map.descriptor, {map, corner}, pipeline.full());
      if (loads && !to_pair) tma_load(pipeline.data() + in_stage, map, corner, pipeline.full());
      __syncwarp();
      pipeline.advance();
    }
  });
  if (to_pair) pipeline.producer_tail();
}

/// `Sum::run()` gives an item's sums. It calls `meanwhile()` once, kStepsToDrainStores steps in or at the last.
template <int kCols, typename Sum>
__device__ __forceinline__ void consume(const GemmParams& params, Pipeline pipeline, int warp) {
  wait_for_prior_grid();
  DenseEpilogue<true> writer(params.target, pipeline.memory + params.pipeline.buffers_at(), warp);
  for_each_item<kCols>(params, [&](const GemmItem<kCols>& item) BSGEMM_INLINED {
    const BoxCorner corner{item.row + warp * kSubtileRows, item.col, 0, item.out_entry};
    writer.prefetch<kCols>(corner);
    float acc[kCols / 2] = {};
    Sum::run(params, pipeline, item, warp, acc, [&] { writer.fetch_addend<kCols>(corner); });
    writer.write(corner, acc);
  });
  tma_store_drain();
}

template <int kCols, typename Sum>
__global__ __launch_bounds__(Warps::kThreads, 1) void gemm_kernel(const __grid_constant__ GemmParams params) {
  if (warp_index() == kBusyProducers) {
    prefetch_tensor_map(params.a_map);
    prefetch_tensor_map(params.b_map);
    if (params.target.out_boxes.boxed) prefetch_tensor_map(params.target.out_boxes.map);
  }
  const uint32_t base = shared_base();
  const Pipeline pipeline{base, base + kDenseBarriersAt, params.pipeline.stages, params.pipeline.stage_bytes};
  pipeline.init(kBusyProducers, 4 * params.row_groups * params.ranks);
  fence_barrier_init(params.ranks > 1);
  launch_dependents();

  Warps::take_role(
      [&](int warp) BSGEMM_INLINED {
        if (warp == 0) produce<kCols, false>(params, pipeline);
        if (warp == 1) produce<kCols, true>(params, pipeline);
      },
      [&](int warp) BSGEMM_INLINED {
        if (warp < 4 * params.row_groups) consume<kCols, Sum>(params, pipeline, warp);
      });
  if (params.ranks > 1) cluster_sync_relaxed();
}

}  // namespace bsgemm::cuda::sm90::gemm
