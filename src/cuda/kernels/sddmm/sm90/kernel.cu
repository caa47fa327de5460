// The SDDMM kernels: backward_weights on persistent CTAs that share each chunk of x and dy among their tiles.
#include <algorithm>

#include "cuda/kernels/sddmm/sm90/mainloop.cuh"
#include "cuda/parts/sm90/warp_roles.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/ptx/sm90/tma.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::sm90 {
namespace {

using Warps = FourConsumers;
static_assert(Warps::kConsumerWarps == kSddmmWarps);

constexpr uint32_t kSharedBytes = schedule::kSddmmPipelineBytes + Pipeline::kBarrierBytes;

/// The producer warps share every step's chunks, since a warp takes some 50 clocks to issue each copy.
__device__ __forceinline__ int chunk_place(int warp) { return lane_index() * kProducerWarps + warp; }

__device__ __forceinline__ uint32_t read_chunk(const SddmmParams& params, uint32_t item, int warp) {
  const int place = chunk_place(warp);
  if (place >= params.chunk_entries) return 0;
  return __ldg(&params.chunks[size_t{params.groups.remainder(item)} * params.chunk_entries + place].bits);
}

/// A word for each lane, since the compiler would at once wait for a value that all lanes share.
__device__ __forceinline__ uint32_t read_head(const SddmmParams& params, uint32_t item) {
  const schedule::GroupHead& head = params.heads[params.groups.remainder(item)];
  return __ldg(current_lane() == 0 ? &head.first_tile : &head.tiles);
}

/// Brings what the consumer warps will read of a group's tables into L1, while they finish the item before.
__device__ __forceinline__ void prefetch_tiles(const SddmmParams& params, uint32_t item) {
  const SddmmOutput& target = params.target;
  const schedule::GroupHead head = params.heads[params.groups.remainder(item)];
  const int subblocks_shift = 2 * (target.tile_shift - target.subblock_shift);
#pragma unroll 1
  for (int tile = lane_index(); tile < head.tiles; tile += 32) {
    prefetch_to_l1(target.tiles + head.first_tile + tile);
    prefetch_to_l1(target.blocks + (int64_t{head.first_tile + tile} << subblocks_shift));
  }
}

/// `first_word` is what read_chunk() gave for the CTA's first item.
__device__ void produce(const SddmmParams& params, Pipeline pipeline, int warp, uint32_t first_word) {
  using schedule::LoadMode;
  const uint32_t box_bytes = 2 * params.chunk_width * params.step_rows;
  const uint32_t offset = chunk_place(warp) * box_bytes;
  schedule::SddmmChunk chunk{first_word};
  for (uint32_t index = blockIdx.x; index < params.items; index += gridDim.x) {
    if (index != blockIdx.x) {
      chunk = {read_chunk(params, index, warp)};
      if (warp == kProducerWarps - 1) prefetch_tiles(params, index);
    }
    const WorkItem item(params, index);
    const uint32_t bytes = __popc(ballot(chunk.mode() != LoadMode::kUnused)) * box_bytes;
    const CUtensorMap& map = chunk.of_dy() ? params.dy_map.descriptor : params.x_map.descriptor;
    const bool column_major = chunk.of_dy() ? params.dy_map.column_major : params.x_map.column_major;
    const bool batched = chunk.of_dy() ? params.dy_map.batched : params.x_map.batched;
    wait_then_launch_dependents();
#pragma unroll 1
    for (uint32_t step = item.first_step; step < item.first_step + item.steps; step++) {
      const BoxCorner corner{static_cast<int32_t>(params.steps_per_entry.remainder(step)) * params.step_rows,
                             chunk.feature(), 0,
                             item.entry + static_cast<int32_t>(params.steps_per_entry.divide(step))};
      const BoxCoordinates at(column_major, batched, corner);
      pipeline.producer_acquire();
      if (chunk.mode() == LoadMode::kMulticast) tma_load_multicast(pipeline.data() + offset, map, at, pipeline.full());
      __syncwarp();
      if (chunk.mode() == LoadMode::kOwn) tma_load(pipeline.data() + offset, map, at, pipeline.full());
      if (lane_index() == 0) pipeline.full().arrive_and_expect_tx(bytes);
      __syncwarp();
      pipeline.advance();
    }
  }
  if (params.ctas > 1) pipeline.producer_tail();
}

/// `multiply(half, x_order, dy_order, sums)` is the main loop.
template <int kSide, typename Multiply>
__device__ __forceinline__ void compute_item(const SddmmParams& params, const WorkItem& item,
                                             const OwnTiles<kSide>& own, Multiply multiply) {
  const SddmmOutput& target = params.target;
  // Loading these early hides their latency, but with 16 x 16 tiles the main loop needs their registers.
  FragmentPlace places = kSide > 16 ? own.places(target) : FragmentPlace{};
  Accumulators acc = {};
  fence_accumulators(acc);
  static_switch(params.bfloat, params.x_map.column_major, params.dy_map.column_major,
                [&](auto half, auto x_order, auto dy_order) BSGEMM_INLINED { multiply(half, x_order, dy_order, acc); });
  fence_accumulators(acc);

  if constexpr (kSide == 16) places = own.places(target);
  own.finish(target, item, places, acc);
}

/// `head` is what read_head() gave for the CTA's first item.
template <int kSide>
__device__ __forceinline__ void consume(const SddmmParams& params, Pipeline pipeline, int warp, uint32_t head) {
  for (uint32_t index = blockIdx.x; index < params.items; index += gridDim.x) {
    if (index != blockIdx.x) head = read_head(params, index);
    const WorkItem item(params, index);
    const OwnTiles<kSide> own({shuffle<int32_t>(head, 0), shuffle<int32_t>(head, 1)}, warp);
    const schedule::SddmmTile* tiles = params.target.tiles + own.first;
    if (own.count == 0) {
      consume_stages<4>(params, pipeline, item.steps, [](uint32_t, uint32_t) {}, [] {});
    } else if constexpr (kSide < 64) {
      compute_item(params, item, own, [&](auto half, auto x_order, auto dy_order, Accumulators& acc) BSGEMM_INLINED {
        MmaMainloop<kSide, decltype(half), x_order, dy_order>::run(params, pipeline, item.steps, tiles, own.count, acc);
      });
    } else {
      const TileOperands first{warp_uniform(TileOperands::load(tiles).bits)};
      const TileOperands last{warp_uniform(TileOperands::load(tiles + own.count - 1).bits)};
      // Each shape of wgmma needs accumulators of its own, or the compiler serialises them all.
      static_switch(last.x_at() == first.x_at() && last.dy_at() == first.dy_at() + kSide,
                    [&](auto joined) BSGEMM_INLINED {
                      compute_item(params, item, own,
                                   [&](auto half, auto x_order, auto dy_order, Accumulators& acc) BSGEMM_INLINED {
                                     WgmmaMainloop<decltype(joined)::value, decltype(half), x_order, dy_order>::run(
                                         params, pipeline, item.steps, first, last, acc);
                                   });
                    });
    }
  }
}

template <int kSide>
__global__ __launch_bounds__(Warps::kThreads, 1) void sddmm_kernel(const __grid_constant__ SddmmParams params) {
  // The tables have usually left L2, so this takes longer than setting up the barriers does.
  const uint32_t word =
      warp_index() < kProducerWarps ? read_chunk(params, blockIdx.x, warp_index()) : read_head(params, blockIdx.x);
  if (warp_index() == kProducerWarps) {
    prefetch_tensor_map(params.x_map);
    prefetch_tensor_map(params.dy_map);
  }
  const uint32_t base = shared_base();
  const Pipeline pipeline{base, base + schedule::kSddmmPipelineBytes, params.stages, params.stage_bytes};
  pipeline.init(kProducerWarps, kSddmmWarps * params.ctas);
  fence_barrier_init(params.ctas > 1);

  Warps::take_role([&](int warp) BSGEMM_INLINED { produce(params, pipeline, warp, word); },
                   [&](int warp) BSGEMM_INLINED { consume<kSide>(params, pipeline, warp, word); });
  if (params.ctas > 1) cluster_sync_relaxed();
}

auto* kernel_for(int tile_side) {
  if (tile_side == 16) return &sddmm_kernel<16>;
  return tile_side == 32 ? &sddmm_kernel<32> : &sddmm_kernel<64>;
}

}  // namespace

void prepare_sddmm_kernel(int tile_side) { Warps::prepare_kernel(kernel_for(tile_side), kSharedBytes); }

void launch_sddmm_kernel(int tile_side, const SddmmParams& params, const Gpu& gpu, cudaStream_t stream) {
  const auto ctas = static_cast<unsigned>(params.ctas);
  const GridShape shape{std::min(params.items, gpu.multiprocessors / ctas * ctas), Warps::kThreads, kSharedBytes, ctas};
  launch_kernel(kernel_for(tile_side), shape, stream, params);
}

}  // namespace bsgemm::cuda::sm90
