// The gemm kernel: dense products on persistent CTAs. The tile's width is a constant, and all else a run-time value.
#include <algorithm>

#include "cuda/kernels/gemm/sm90/params.h"
#include "cuda/parts/sm90/dense_epilogue.cuh"
#include "cuda/parts/sm90/warp_roles.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"
#include "cuda/schedule/rasterization.h"

namespace bsgemm::cuda::sm90 {
namespace {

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

/// A step's multiplies are queued before those of the one before have ended, so the tensor cores never wait. It calls
/// `meanwhile()` once, a few steps in.
template <int kCols, typename Half, bool kAKMajor, bool kBKMajor, typename Meanwhile>
__device__ __forceinline__ void mainloop(const GemmParams& params, Pipeline& pipeline, int steps, int warpgroup,
                                         float* acc, Meanwhile meanwhile) {
  using A = SmemDescriptor<kAKMajor>;
  using B = SmemDescriptor<kBKMajor>;
  // Either CTA of a pair writes to both, so both must hear that a stage is free.
  const ClusterMbarrier empty(pipeline.first_empty(), params.ranks);
  uint32_t in_use = 0;
#pragma unroll 1
  for (int step = 0; step < steps; step++) {
    pipeline.consumer_wait();
    const A a = A::at(pipeline.data() + warpgroup * kBoxBytes, kBoxPitch, kBoxBytes);
    const B b = B::at(pipeline.data() + params.row_groups * kBoxBytes, kBoxPitch, kBoxBytes);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < kBoxSide / kFragmentSide; k++) {
      wgmma<kCols, Half>(acc, a.moved(k * A::kSliceBytes), b.moved(k * B::kSliceBytes));
    }
    wgmma_commit();
    wgmma_wait<1>();
    if (step > 0) empty.arrive(in_use);
    if (step == min(kStepsToDrainStores, steps - 1)) meanwhile();
    in_use = pipeline.barrier_offset();
    pipeline.advance();
  }
  wgmma_wait();
  empty.arrive(in_use);
}

template <int kCols>
__device__ __forceinline__ void consume(const GemmParams& params, Pipeline pipeline, int warp) {
  wait_for_prior_grid();
  DenseEpilogue<true> writer(params.target, pipeline.memory + params.pipeline.buffers_at(), warp);
  for_each_item<kCols>(params, [&](const GemmItem<kCols>& item) BSGEMM_INLINED {
    const BoxCorner corner{item.row + warp * kSubtileRows, item.col, 0, item.out_entry};
    writer.prefetch<kCols>(corner);
    float acc[kCols / 2] = {};
    fence_accumulators(acc);
    static_switch(params.bfloat, params.a_map.column_major, params.b_map.column_major,
                  [&](auto half, auto a_order, auto b_order) BSGEMM_INLINED {
                    mainloop<kCols, decltype(half), a_order, b_order>(params, pipeline, item.steps, warp / 4, acc,
                                                                      [&] { writer.fetch_addend<kCols>(corner); });
                  });
    fence_accumulators(acc);
    writer.write(corner, acc);
  });
  tma_store_drain();
}

template <int kCols>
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
        if (warp < 4 * params.row_groups) consume<kCols>(params, pipeline, warp);
      });
  if (params.ranks > 1) cluster_sync_relaxed();
}

auto* kernel_for(int cols) {
  if (cols == 64) return &gemm_kernel<64>;
  return cols == 128 ? &gemm_kernel<128> : &gemm_kernel<256>;
}

}  // namespace

void prepare_gemm_kernels() {
  for (const int cols : {64, 128, 256}) Warps::prepare_kernel(kernel_for(cols), kDenseSharedBytes);
}

void launch_gemm_kernel(int cols, const GemmParams& params, const Gpu& gpu, cudaStream_t stream) {
  const auto ranks = static_cast<unsigned>(params.ranks);
  const unsigned workers = std::min(params.items, gpu.multiprocessors / ranks);
  launch_kernel(kernel_for(cols), {workers * ranks, Warps::kThreads, kDenseSharedBytes, ranks}, stream, params);
}

}  // namespace bsgemm::cuda::sm90
