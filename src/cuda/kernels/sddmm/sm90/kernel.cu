// The SDDMM kernels: backward_weights on persistent CTAs that share each chunk of x and dy among their tiles.
#include <algorithm>
#include <type_traits>

#include "cuda/kernels/sddmm/sm90/mainloop.cuh"
#include "cuda/parts/sm90/cluster_sum.cuh"
#include "cuda/parts/sm90/warp_roles.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/ptx/sm90/tma.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::sm90 {
namespace {

/// A warp has kParts of Accumulators: two in a large group, and otherwise one.
template <int kParts>
using Warps = std::conditional_t<kParts == 1, FourConsumers, WarpRoles<3, 32, 160>>;
static_assert(Warps<1>::kConsumerWarps == kSddmmWarps && Warps<2>::kConsumerWarps == schedule::kLargeGroupWarps);

constexpr uint32_t kSharedBytes = schedule::kSddmmPipelineBytes + Pipeline::kBarrierBytes;

/// The halves of a sum that a cluster adds are neighbours in the grid, but not among the items.
__device__ __forceinline__ uint32_t first_item(const SddmmParams& params) {
  if (!params.cluster_adds) return blockIdx.x;
  const uint32_t cluster = blockIdx.x / 2;
  return cluster + (params.groups.divide(cluster) + blockIdx.x % 2) * params.groups.value();
}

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
__device__ __forceinline__ void produce(const SddmmParams& params, Pipeline pipeline, int warp, uint32_t first_word) {
  using schedule::LoadMode;
  const uint32_t box_bytes = 2 * params.chunk_width * params.step_rows;
  const uint32_t offset = chunk_place(warp) * box_bytes;
  schedule::SddmmChunk chunk{first_word};
  for (uint32_t index = first_item(params); index < params.items; index += gridDim.x) {
    if (index >= gridDim.x) {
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
template <int kParts, int kSide, typename Multiply>
__device__ __forceinline__ void compute_item(const SddmmParams& params, const Pipeline& pipeline, uint32_t index,
                                             const OwnTiles<kSide>& own, Multiply multiply) {
  const SddmmOutput& target = params.target;
  // Loading these early hides their latency, but the other main loops need their registers.
  constexpr bool kLoadsEarly = kSide > 16 && kParts == 1;
  FragmentPlace places = kLoadsEarly ? own.places(target) : FragmentPlace{};
  float acc[kParts * kWarpFragments * 8] = {};
  fence_accumulators(acc);
  static_switch(params.bfloat, params.x_map.column_major, params.dy_map.column_major,
                [&](auto half, auto x_order, auto dy_order) BSGEMM_INLINED { multiply(half, x_order, dy_order, acc); });
  fence_accumulators(acc);

  if constexpr (!kLoadsEarly) places = own.places(target);
  if (params.cluster_adds) [[unlikely]] {
    cluster_sync_relaxed();  // The parts meet in the stages, so every CTA must be done with them.
    if (!add_across_cluster<kParts * kWarpFragments>(pipeline.memory, target.splits, own.warp, acc, own.fragments()))
      return;
  }
  const WorkItem item(params, index);
  auto& part_sums = reinterpret_cast<Accumulators&>(acc);
  // One copy of the epilogue serves every part, since it is long.
#pragma unroll 1
  for (int part = 0;;) {
    own.part(part).finish(target, item, places, part_sums);
    part++;
    if (part == kParts || own.part(part).count <= 0) break;
    places = own.part(part).places(target);
#pragma unroll
    for (int i = 0; i < (kParts - 1) * kWarpFragments * 8; i++) acc[i] = acc[i + kWarpFragments * 8];
  }
}

/// Joins as many of the tiles as it can. Each set of wgmma shapes needs accumulators of its own, or the compiler
/// serialises them all.
template <int kTiles, int kJoined = 0>
__device__ __forceinline__ void compute_by_wgmma(const SddmmParams& params, Pipeline& pipeline, uint32_t index,
                                                 const OwnTiles<64>& own, const TileOperands (&tiles)[kTiles]) {
  if constexpr (kJoined < kTiles) {
    if (can_join(params, tiles[kJoined], tiles[kJoined + 1]))
      return compute_by_wgmma<kTiles, kJoined + 2>(params, pipeline, index, own, tiles);
  }
  compute_item<kTiles / 2>(params, pipeline, index, own,
                           [&](auto half, auto x_order, auto dy_order, float* acc) BSGEMM_INLINED {
                             WgmmaMainloop<kTiles, kJoined, decltype(half), x_order, dy_order>::run(
                                 params, pipeline, WorkItem(params, index).steps, tiles, warp_uniform(own.count), acc);
                           });
}

/// `head` is what read_head() gave for the CTA's first item.
template <int kSide, int kParts>
__device__ __forceinline__ void consume(const SddmmParams& params, Pipeline pipeline, int warp, uint32_t head) {
  for (uint32_t index = first_item(params); index < params.items; index += gridDim.x) {
    if (index >= gridDim.x) head = read_head(params, index);
    const int steps = WorkItem(params, index).steps;
    const OwnTiles<kSide> own({shuffle<int32_t>(head, 0), shuffle<int32_t>(head, 1)}, warp,
                              Warps<kParts>::kConsumerWarps);
    const schedule::SddmmTile* tiles = params.target.tiles + own.first;
    if (own.count == 0) {
      consume_stages<4>(params, pipeline, steps, [](uint32_t, uint32_t) {}, [] {});
    } else if constexpr (kSide < 64) {
      compute_item<1>(
          params, pipeline, index, own, [&](auto half, auto x_order, auto dy_order, Accumulators& acc) BSGEMM_INLINED {
            MmaMainloop<kSide, decltype(half), x_order, dy_order>::run(params, pipeline, steps, tiles, own.count, acc);
          });
    } else {
      // Those past the count repeat the last, and so join nothing.
      const uint32_t of_lane = TileOperands::load(tiles + min(current_lane(), own.count - 1)).bits;
      TileOperands operands[2 * kParts];
#pragma unroll
      for (int t = 0; t < 2 * kParts; t++) operands[t] = {shuffle(of_lane, t)};
      compute_by_wgmma(params, pipeline, index, own, operands);
    }
  }
}

template <int kSide, int kParts>
__global__ __launch_bounds__(Warps<kParts>::kThreads, 1) void sddmm_kernel(const __grid_constant__ SddmmParams params) {
  // The tables have usually left L2, so this takes longer than setting up the barriers does.
  const uint32_t item = first_item(params);
  const uint32_t word =
      warp_index() < kProducerWarps ? read_chunk(params, item, warp_index()) : read_head(params, item);
  if (warp_index() == kProducerWarps) {
    prefetch_tensor_map(params.x_map);
    prefetch_tensor_map(params.dy_map);
  }
  const uint32_t base = shared_base();
  const Pipeline pipeline{base, base + schedule::kSddmmPipelineBytes, params.stages, params.stage_bytes};
  pipeline.init(kProducerWarps, Warps<kParts>::kConsumerWarps * params.ctas);
  fence_barrier_init(params.ctas > 1);

  Warps<kParts>::take_role([&](int warp) BSGEMM_INLINED { produce(params, pipeline, warp, word); },
                           [&](int warp) BSGEMM_INLINED { consume<kSide, kParts>(params, pipeline, warp, word); });
  if (params.ctas > 1) cluster_sync_relaxed();
}

/// Calls `body(kernel, its warps)`.
template <typename Body>
void with_kernel(const schedule::SddmmShape& shape, Body body) {
  if (shape.large) return body(&sddmm_kernel<64, 2>, Warps<2>{});
  if (shape.tile == 16) return body(&sddmm_kernel<16, 1>, Warps<1>{});
  body(shape.tile == 32 ? &sddmm_kernel<32, 1> : &sddmm_kernel<64, 1>, Warps<1>{});
}

}  // namespace

void prepare_sddmm_kernel(const schedule::SddmmShape& shape) {
  with_kernel(shape, [](auto* kernel, auto warps) { decltype(warps)::prepare_kernel(kernel, kSharedBytes); });
}

void launch_sddmm_kernel(const schedule::SddmmShape& shape, const SddmmParams& params, const Gpu& gpu,
                         cudaStream_t stream) {
  const unsigned cluster = params.cluster_adds ? 2 : params.ctas;
  const unsigned ctas =
      params.cluster_adds ? params.items : std::min(params.items, gpu.multiprocessors / cluster * cluster);
  with_kernel(shape, [&](auto* kernel, auto warps) {
    launch_kernel(kernel, {ctas, decltype(warps)::kThreads, kSharedBytes, cluster}, stream, params);
  });
}

}  // namespace bsgemm::cuda::sm90
