// The region kernels: backward_weights on persistent CTAs that share each chunk of x and dy among their slots.
#include <algorithm>

#include "cuda/grid.cuh"
#include "cuda/hopper/copy.cuh"
#include "cuda/hopper/gradient_epilogue.cuh"
#include "cuda/hopper/region_multiply.cuh"
#include "cuda/hopper/roles.cuh"
#include "cuda/launch.h"

namespace bsgemm::cuda::hopper {
namespace {

using Warps = FourMultipliers;
constexpr int kConsumerWarps = Warps::kConsumerWarps;

constexpr uint32_t kSharedBytes = schedule::kRegionRingBytes + Ring::kBarrierBytes;

/// The loading warps share every step's chunks, since a warp takes some 50 clocks to issue each copy.
__device__ __forceinline__ int chunk_place(int warp) { return lane_index() * kLoaderWarps + warp; }

__device__ __forceinline__ uint32_t read_chunk(const RegionParams& params, uint32_t item, int warp) {
  const int place = chunk_place(warp);
  if (place >= params.chunk_entries) return 0;
  return __ldg(&params.chunks[size_t{params.regions.remainder(item)} * params.chunk_entries + place].bits);
}

/// A word for each lane, since the compiler would at once wait for a value that all lanes share.
__device__ __forceinline__ uint32_t read_head(const RegionParams& params, uint32_t item) {
  const schedule::RegionHead& head = params.heads[params.regions.remainder(item)];
  return __ldg(current_lane() == 0 ? &head.first_slot : &head.slots);
}

/// Brings what the multiplying warps will read of a region's tables into L1, while they finish the item before.
__device__ __forceinline__ void prefetch_slots(const RegionParams& params, uint32_t item) {
  const GradientTarget& target = params.target;
  const schedule::RegionHead head = params.heads[params.regions.remainder(item)];
  const int pieces_shift = 2 * (target.slot_shift - target.piece_shift);
#pragma unroll 1
  for (int slot = lane_index(); slot < head.slots; slot += 32) {
    prefetch_to_l1(target.slots + head.first_slot + slot);
    prefetch_to_l1(target.blocks + (int64_t{head.first_slot + slot} << pieces_shift));
  }
}

struct WorkItem {
  int32_t entry;
  uint32_t split, first_step;
  int steps;

  __device__ WorkItem(const RegionParams& params, uint32_t item) {
    const uint32_t part = params.regions.divide(item);
    entry = static_cast<int32_t>(params.target.splits.divide(part));
    split = params.target.splits.remainder(part);
    first_step = params.steps.first(split);
    steps = params.steps.count(split);
  }
};

/// `first_word` is what read_chunk() gave for the CTA's first item.
__device__ void load_items(const RegionParams& params, Ring ring, int warp, uint32_t first_word) {
  using schedule::Route;
  const uint32_t box_bytes = 2 * params.chunk_width * params.step_rows;
  const uint32_t offset = chunk_place(warp) * box_bytes;
  schedule::RegionChunk chunk{first_word};
  for (uint32_t index = blockIdx.x; index < params.items; index += gridDim.x) {
    if (index != blockIdx.x) {
      chunk = {read_chunk(params, index, warp)};
      if (warp == kLoaderWarps - 1) prefetch_slots(params, index);
    }
    const WorkItem item(params, index);
    const uint32_t bytes = __popc(lanes_where(chunk.route() != Route::kUnused)) * box_bytes;
    const CUtensorMap& map = chunk.of_dy() ? params.dy_map.descriptor : params.x_map.descriptor;
    const bool column_major = chunk.of_dy() ? params.dy_map.column_major : params.x_map.column_major;
    const bool batched = chunk.of_dy() ? params.dy_map.batched : params.x_map.batched;
    wait_then_let_next_grid_start();
#pragma unroll 1
    for (uint32_t step = item.first_step; step < item.first_step + item.steps; step++) {
      const BoxCorner corner{static_cast<int32_t>(params.steps_per_entry.remainder(step)) * params.step_rows,
                             chunk.feature(), 0,
                             item.entry + static_cast<int32_t>(params.steps_per_entry.divide(step))};
      const BoxCoordinates at(column_major, batched, corner);
      ring.wait_until_empty();
      if (chunk.route() == Route::kToBoth) load_box_to_pair(ring.data() + offset, map, at, ring.full());
      __syncwarp();
      if (chunk.route() == Route::kOwn) load_box(ring.data() + offset, map, at, ring.full());
      if (lane_index() == 0) ring.full().arrive_expecting(bytes);
      __syncwarp();
      ring.advance();
    }
  }
  if (params.ctas > 1) ring.wait_until_all_empty();
}

/// The slots of one warp, which it may share with its warpgroup, and its own fragments of them.
template <int kSide>
struct OwnSlots {
  static constexpr int kWarps = kSide == 64 ? 4 : 1;
  static constexpr int kFragments = kSide * kSide / (kFragmentSide * kFragmentSide);
  static constexpr int kOwnFragments = kFragments / kWarps;

  int32_t first;
  int count, warp;

  __device__ OwnSlots(const schedule::RegionHead& head, int warp) : warp(warp) {
    // The first warps take the extra slots, which spreads those evenly over the tensor cores.
    constexpr int kOwners = kConsumerWarps / kWarps;
    const int32_t slots = head.slots;
    const int owner = warp / kWarps;
    first = head.first_slot + owner * (slots / kOwners) + min(owner, slots % kOwners);
    count = slots / kOwners + (owner < slots % kOwners ? 1 : 0);
  }
  [[nodiscard]] __device__ int fragments() const { return count * kOwnFragments; }
  /// The number, among all fragments, of this warp's fragment `j`.
  [[nodiscard]] __device__ int64_t fragment(int j) const {
    return int64_t{first} * kFragments + warp % kWarps * kOwnFragments + after_first(j);
  }
  __device__ static int after_first(int j) { return j / kOwnFragments * kFragments + j % kOwnFragments; }
};

/// `multiply(half, x_order, dy_order, sums)` is the main loop.
template <int kSide, typename Multiply>
__device__ __forceinline__ void compute_item(const RegionParams& params, const WorkItem& item,
                                             const OwnSlots<kSide>& own, Multiply multiply) {
  const GradientTarget& target = params.target;
  const auto find_places = [&] {
    return FragmentPlace::find(target, own.fragment(min(current_lane(), own.fragments() - 1)));
  };
  // Loading these early hides their latency, but with 16-slots the main loop needs their registers.
  FragmentPlace places = kSide > 16 ? find_places() : FragmentPlace{};
  Accumulators sums = {};
  pin(sums);
  with_constants(params.bfloat, params.x_map.column_major, params.dy_map.column_major,
                 [&](auto half, auto x_order, auto dy_order)
                     BSGEMM_INLINED { multiply(half, x_order, dy_order, sums); });
  pin(sums);

  if constexpr (kSide == 16) places = find_places();
  if (target.partials == nullptr) {
    GradientWriter(target, item.entry).write_all(places, own.fragments(), sums);
    return;
  }
  PartialSums* first = partial_sums(target, item.entry, item.split, own.fragment(0));
#pragma unroll
  for (int j = 0; j < kWarpFragments; j++) {
    if (j == own.fragments()) break;
    first[OwnSlots<kSide>::after_first(j)].store(sums + 8 * j);
  }
}

/// `head` is what read_head() gave for the CTA's first item.
template <int kSide>
__device__ __forceinline__ void compute_items(const RegionParams& params, Ring ring, int warp, uint32_t head) {
  for (uint32_t index = blockIdx.x; index < params.items; index += gridDim.x) {
    if (index != blockIdx.x) head = read_head(params, index);
    const WorkItem item(params, index);
    const OwnSlots<kSide> own({from_lane<int32_t>(head, 0), from_lane<int32_t>(head, 1)}, warp);
    const schedule::RegionSlot* slots = params.target.slots + own.first;
    if (own.count == 0) {
      drain_stages<4>(params, ring, item.steps, [](uint32_t, uint32_t) {}, [] {});
    } else if constexpr (kSide < 64) {
      compute_item(params, item, own, [&](auto half, auto x_order, auto dy_order, Accumulators& sums) BSGEMM_INLINED {
        SmallSlotMultiplier<kSide, decltype(half), x_order, dy_order>::run(params, ring, item.steps, slots, own.count,
                                                                           sums);
      });
    } else {
      const SlotOperands first{uniform(SlotOperands::load(slots).bits)};
      const SlotOperands last{uniform(SlotOperands::load(slots + own.count - 1).bits)};
      // Each shape of wgmma needs accumulators of its own, or the compiler serialises them all.
      with_constant(
          last.x_at() == first.x_at() && last.dy_at() == first.dy_at() + kSide, [&](auto joined) BSGEMM_INLINED {
            compute_item(params, item, own,
                         [&](auto half, auto x_order, auto dy_order, Accumulators& sums) BSGEMM_INLINED {
                           LargeSlotMultiplier<decltype(joined)::value, decltype(half), x_order, dy_order>::run(
                               params, ring, item.steps, first, last, sums);
                         });
          });
    }
  }
}

template <int kSide>
__global__ __launch_bounds__(Warps::kThreads, 1) void region_kernel(const __grid_constant__ RegionParams params) {
  // The tables have usually left L2, so this takes longer than setting up the barriers does.
  const uint32_t word =
      warp_index() < kLoaderWarps ? read_chunk(params, blockIdx.x, warp_index()) : read_head(params, blockIdx.x);
  if (warp_index() == kLoaderWarps) {
    prefetch_map(params.x_map);
    prefetch_map(params.dy_map);
  }
  const uint32_t base = shared_base();
  const Ring ring{base, base + schedule::kRegionRingBytes, params.stages, params.stage_bytes};
  ring.init(kLoaderWarps, kConsumerWarps * params.ctas);
  publish_barriers(params.ctas > 1);

  Warps::take_role([&](int warp) BSGEMM_INLINED { load_items(params, ring, warp, word); },
                   [&](int warp) BSGEMM_INLINED { compute_items<kSide>(params, ring, warp, word); });
  if (params.ctas > 1) meet_cluster();
}

auto* kernel_for(int slot_side) {
  if (slot_side == 16) return &region_kernel<16>;
  return slot_side == 32 ? &region_kernel<32> : &region_kernel<64>;
}

}  // namespace

void prepare_region_kernel(int slot_side) {
  Warps::prepare_kernel(kernel_for(slot_side), kSharedBytes);
  prepare_add_splits();
}

void launch_region_kernel(int slot_side, const RegionParams& params, const DeviceTraits& device, cudaStream_t stream) {
  const auto ctas = static_cast<unsigned>(params.ctas);
  const GridShape shape{std::min(params.items, device.multiprocessors / ctas * ctas), Warps::kThreads, kSharedBytes,
                        ctas};
  launch_kernel(kernel_for(slot_side), shape, device, stream, params);
  if (params.target.partials != nullptr) launch_add_splits(params.target, device, stream);
}

}  // namespace bsgemm::cuda::hopper
