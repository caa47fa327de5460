// The gemm kernel: dense products on persistent CTAs. The tile's width is a constant, and all else a run-time value.
#include <algorithm>

#include "cuda/grid.cuh"
#include "cuda/hopper/gemm_params.h"
#include "cuda/hopper/piece_writer.cuh"
#include "cuda/hopper/roles.cuh"
#include "cuda/launch.h"
#include "cuda/tile_order.h"

namespace bsgemm::cuda::hopper {
namespace {

using Warps = TwoMultipliers;

/// One loading warp for each input.
constexpr int kBusyLoaders = 2;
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
__device__ __forceinline__ void load_items(const GemmParams& params, Ring ring) {
  const TileMap& map = kOfB ? params.b_map : params.a_map;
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
      ring.wait_until_empty();
      if (box == 0) ring.full().arrive_expecting(boxes * (kOfB ? kBoxBytes : params.a_box_bytes));
      __syncwarp();
      if (loads && to_pair) load_box_to_pair(ring.data() + in_stage, map.descriptor, {map, corner}, ring.full());
      if (loads && !to_pair) load_box(ring.data() + in_stage, map, corner, ring.full());
      __syncwarp();
      ring.advance();
    }
  });
  if (to_pair) ring.wait_until_all_empty();
}

/// A step's multiplies are queued before those of the one before have ended, so the tensor cores never wait. It calls
/// `meanwhile()` once, a few steps in.
template <int kCols, typename Half, bool kASumContiguous, bool kBSumContiguous, typename Meanwhile>
__device__ __forceinline__ void multiply_steps(const GemmParams& params, Ring& ring, int steps, int warpgroup,
                                               float* sums, Meanwhile meanwhile) {
  using A = SharedOperand<kASumContiguous>;
  using B = SharedOperand<kBSumContiguous>;
  // Either CTA of a pair writes to both, so both must hear that a stage is free.
  const ClusterArrival empty(ring.first_empty(), params.ranks);
  uint32_t in_use = 0;
#pragma unroll 1
  for (int step = 0; step < steps; step++) {
    ring.wait_until_full();
    const A a = A::at(ring.data() + warpgroup * kBoxBytes, kBoxPitch, kBoxBytes);
    const B b = B::at(ring.data() + params.row_groups * kBoxBytes, kBoxPitch, kBoxBytes);
    begin_multiplies();
#pragma unroll
    for (int k = 0; k < kBoxSide / kFragmentSide; k++) {
      multiply_wide<kCols, Half>(sums, a.moved(k * A::kSliceBytes), b.moved(k * B::kSliceBytes));
    }
    end_multiplies();
    await_multiplies<1>();
    if (step > 0) empty.arrive(in_use);
    if (step == min(kStepsToDrainStores, steps - 1)) meanwhile();
    in_use = ring.barrier_offset();
    ring.advance();
  }
  await_multiplies();
  empty.arrive(in_use);
}

template <int kCols>
__device__ __forceinline__ void compute_items(const GemmParams& params, Ring ring, int warp) {
  wait_for_prior_grid();
  PieceWriter<true> writer(params.target, ring.memory + params.ring.buffers_at(), warp);
  for_each_item<kCols>(params, [&](const GemmItem<kCols>& item) BSGEMM_INLINED {
    const BoxCorner corner{item.row + warp * kPieceRows, item.col, 0, item.out_entry};
    writer.prefetch<kCols>(corner);
    float sums[kCols / 2] = {};
    pin(sums);
    with_constants(params.bfloat, params.a_map.column_major, params.b_map.column_major,
                   [&](auto half, auto a_order, auto b_order) BSGEMM_INLINED {
                     multiply_steps<kCols, decltype(half), a_order, b_order>(
                         params, ring, item.steps, warp / 4, sums, [&] { writer.fetch_addend<kCols>(corner); });
                   });
    pin(sums);
    writer.write(corner, sums);
  });
  drain_stores();
}

template <int kCols>
__global__ __launch_bounds__(Warps::kThreads, 1) void gemm_kernel(const __grid_constant__ GemmParams params) {
  if (warp_index() == kBusyLoaders) {
    prefetch_map(params.a_map);
    prefetch_map(params.b_map);
    if (params.target.out_boxes.boxed) prefetch_map(params.target.out_boxes.map);
  }
  const uint32_t base = shared_base();
  const Ring ring{base, base + kDenseBarriersAt, params.ring.stages, params.ring.stage_bytes};
  ring.init(kBusyLoaders, 4 * params.row_groups * params.ranks);
  publish_barriers(params.ranks > 1);
  let_next_grid_start();

  Warps::take_role(
      [&](int warp) BSGEMM_INLINED {
        if (warp == 0) load_items<kCols, false>(params, ring);
        if (warp == 1) load_items<kCols, true>(params, ring);
      },
      [&](int warp) BSGEMM_INLINED {
        if (warp < 4 * params.row_groups) compute_items<kCols>(params, ring, warp);
      });
  if (params.ranks > 1) meet_cluster();
}

auto* kernel_for(int cols) {
  if (cols == 64) return &gemm_kernel<64>;
  return cols == 128 ? &gemm_kernel<128> : &gemm_kernel<256>;
}

}  // namespace

void prepare_gemm_kernels() {
  for (const int cols : {64, 128, 256}) Warps::prepare_kernel(kernel_for(cols), kDenseSharedBytes);
}

void launch_gemm_kernel(int cols, const GemmParams& params, const DeviceTraits& device, cudaStream_t stream) {
  const auto ranks = static_cast<unsigned>(params.ranks);
  const unsigned workers = std::min(params.items, device.multiprocessors / ranks);
  launch_kernel(kernel_for(cols), {workers * ranks, Warps::kThreads, kDenseSharedBytes, ranks}, device, stream, params);
}

}  // namespace bsgemm::cuda::hopper
