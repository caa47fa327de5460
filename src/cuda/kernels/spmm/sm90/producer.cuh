// The SpMM kernel's producer warps. They take the steps in rotation: a lone warp needs some 8 clocks for each
// instruction and 50 for each copy that it issues, which adds up to more than a sparse step takes to multiply.
#pragma once

#include <cstdint>

#include "cuda/kernels/spmm/sm90/shared_storage.cuh"
#include "cuda/parts/fragment.cuh"
#include "cuda/parts/sm90/warp_roles.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/ptx/sm90/tma.cuh"
#include "cuda/ptx/sm90/wgmma.cuh"

namespace bsgemm::cuda::sm90 {

template <typename Format>
class Producer {
  using Smem = SharedStorage<Format>;
  static constexpr int kSide = Format::kSide;

 public:
  /// Each lane that writes a list, which with 16 x 16 subblocks is every lane.
  static constexpr int kArrivals = Smem::kLists;

  __device__ Producer(const SpmmParams& params, Smem smem) : params_(params), smem_(smem) {}

  __device__ void run(int warp) {
    for_each_tile<1>(
        params_,
        [&](const OutputTile& tile) BSGEMM_INLINED {
          tile_ = tile;
          const int steps = tile.steps + (params_.results_in_ring ? 1 : 0);
#pragma unroll 1
          for (int step = 0; step < steps; step += 32) {
            load_steps(tile.fields[0] + step, min(steps - step, 32), warp);
          }
        },
        [](const schedule::TileHead& head) -> const int32_t& { return head.first_step; });
    if constexpr (kSide == 16) cp_async_wait_all();
    if (cluster_ctas(params_) == 1) return;
    // See ClusterMbarrier.
#pragma unroll 1
    for (uint32_t iter = allocator_.iters() - kStepsInFlight; iter != allocator_.iters(); iter++) await_done(iter);
  }

 private:
  using KStep = schedule::KStep;
  using ChunkLoad = schedule::ChunkLoad;
  using LoadMode = schedule::LoadMode;
  static constexpr uint32_t kFirstRelayBarrier = 8;  ///< Past the warpgroups' named barriers.
  static constexpr int kFirstSubblockLane = kSide == 16 ? 32 : 32 - Format::kMostSubblocks;
  /// Where every lane may have a subblock, the chunks take copies of their own.
  static constexpr int kCopies = kFirstSubblockLane == 0 ? 2 : 1;

  /// A lane's share of a step's words.
  struct Words {
    ChunkLoad chunk;
    uint2 list, subblock;
  };

  /// Whether a step's copies must wait for the previous step's, and whether the next one's wait for them.
  struct Relay {
    bool follows, leads;
  };

  /// One lane's use of TMA.
  struct Copy {
    LoadMode mode;
    uint32_t offset;
    const CUtensorMap* map;
    BoxCoordinates at;
  };

  /// A column-major chunk is two boxes for each group of rows.
  [[nodiscard]] __device__ int box_shift() const { return params_.input_map.column_major ? params_.row_groups : 0; }
  [[nodiscard]] __device__ bool is_short() const { return tile_.first_row >= params_.short_row; }

  __device__ void await_done(uint32_t iter) const { smem_.done(iter).wait(smem_.parity(iter)); }

  /// This warp's share of up to 32 steps.
  __device__ void load_steps(int first, int count, int warp) {
    const uint2 by_lane = __ldg(reinterpret_cast<const uint2*>(params_.steps + first) + min(lane_index(), count - 1));
    const auto step_at = [&](int i) { return KStep{shuffle(by_lane.x, i), shuffle(by_lane.y, i)}; };
    int placed = 0;
#pragma unroll 1
    for (auto own = static_cast<int>((warp - allocator_.iters()) % kProducerWarps); own < count;
         own += kProducerWarps) {
      const KStep step = step_at(own);
      const Words words = read_words(step);
#pragma unroll 1
      for (; placed < own; placed++) allocator_.take(step_at(placed).bytes(), params_.ring_bytes);
      placed++;
      const uint32_t offset = allocator_.take(step.bytes(), params_.ring_bytes);
      // Each of the first steps waits for the one before it, and so the very first does not queue behind the others.
      const bool is_opening = allocator_.iters() == own + 1U && own < kProducerWarps;
      load_step(step, words, offset, {is_opening && own > 0, is_opening && own + 1 < min(count, kProducerWarps)});
    }
#pragma unroll 1
    for (; placed < count; placed++) allocator_.take(step_at(placed).bytes(), params_.ring_bytes);
  }

  [[nodiscard]] __device__ Words read_words(const KStep& step) const {
    constexpr int kPerStrip = Format::kStripLists;
    const int lane = lane_index();
    const uint2* pairs = reinterpret_cast<const uint2*>(params_.words) + step.first_pair;
    const int list = strip_of(params_, lane / kPerStrip % kSpmmWarpgroups) * kPerStrip + lane % kPerStrip;
    const int place = min(lane >> box_shift(), schedule::kListsAt - 1);
    const uint2* subblocks = pairs + (schedule::kListsAt + params_.strips * kPerStrip * schedule::kListWords) / 2;
    const auto* small_subblocks = reinterpret_cast<const uint32_t*>(subblocks) + lane;
    return {{__ldg(reinterpret_cast<const uint32_t*>(pairs) + place)},
            __ldg(pairs + schedule::kListsAt / 2 + list),
            kSide == 16 ? uint2{__ldg(small_subblocks), __ldg(small_subblocks + 32)}
                        : __ldg(subblocks + max(lane - kFirstSubblockLane, 0))};
  }

  __device__ void load_step(const KStep& step, const Words& words, uint32_t offset, Relay relay) {
    const uint32_t iter = allocator_.iters() - 1;
    const uint32_t chunk_room = step.chunks() * params_.row_groups * kChunkBytes;
    const uint32_t chunks_offset = offset + step.bytes() - chunk_room;
    const uint32_t bytes = (is_short() ? step.chunks() * params_.short_chunk_bytes : chunk_room) +
                           (kSide == 16 ? 0 : step.subblocks() * Format::kBytes);
    const bool is_chunk = kSide == 16 || lane_index() < kFirstSubblockLane;
    const Copy copies[] = {is_chunk ? chunk_copy(words.chunk, chunks_offset)
                                    : subblock_copy(words.subblock, step.subblocks(), offset, iter),
                           chunk_copy(words.chunk, chunks_offset)};
    const ReadyList list = make_ready(words.list, offset, chunks_offset);
    const uint32_t blocking = allocator_.blocking_iter();
    const Mbarrier full = smem_.full(iter);

    // Everything so far reads plan tables only, and so overlaps the ring's previous use and the previous grid.
    if (iter < kProducerWarps) {
#pragma unroll
      for (int i = kCopies - 1; i >= 0; i--) {
        const Copy& copy = copies[i];
        if (copy.mode >= LoadMode::kOwn) tma_prefetch(*copy.map, copy.at);
        __syncwarp();
      }
      wait_for_prior_grid();
      if (relay.follows) named_barrier_sync<64>(kFirstRelayBarrier + iter);
    }
    // A parity tells only two phases apart. The first wait shows that the second's barrier is in one of them.
    await_done(iter - kStepsInFlight);
    await_done(blocking);

#pragma unroll
    for (int i = kCopies - 1; i >= 0; i--) {
      const Copy& copy = copies[i];
      if (copy.mode == LoadMode::kMulticast) tma_load_multicast(smem_.ring + copy.offset, *copy.map, copy.at, full);
      __syncwarp();
      if (copy.mode == LoadMode::kOwn) tma_load(smem_.ring + copy.offset, *copy.map, copy.at, full);
      __syncwarp();
    }
    if (relay.leads) named_barrier_arrive<64>(kFirstRelayBarrier + iter + 1);
    if constexpr (kSide == 16) {
      if (params_.weight_pitch == Format::kLineBytes / 2) {
        copy_small_subblocks<4>(words.subblock, step.subblocks(), offset, Format::kLineBytes / 2);
      } else {
        copy_small_subblocks<1>(words.subblock, step.subblocks(), offset, params_.weight_pitch);
      }
      full.track_cp_async();
    }
    if (lane_index() < Smem::kLists) {
      const int in_strip = lane_index() % Format::kStripLists;
      const int warpgroup = lane_index() / Format::kStripLists;
      if (in_strip < Format::kColumnLists) {
        store_shared(smem_.inputs(iter, warpgroup, in_strip), list.inputs);
      }
      store_shared(smem_.mma_ops(iter, lane_index()), list.mma_ops);
      full.arrive_and_expect_tx(lane_index() == 0 ? bytes : 0);
    }
    __syncwarp();
  }

  [[nodiscard]] __device__ Copy chunk_copy(ChunkLoad chunk, uint32_t offset) const {
    const int box = lane_index() & ((1 << box_shift()) - 1);
    const BoxCorner corner{tile_.first_row + box * kHalfRows, chunk.chunk() * schedule::kChunkWidth, 0, tile_.entry};
    return {chunk.mode(),
            offset + (lane_index() >> box_shift()) * kChunkBytes + box * kHalfBytes,
            is_short() ? &params_.short_input_map : &params_.input_map.descriptor,
            {params_.input_map, corner}};
  }

  /// A pair that shares its weights takes turns to load them.
  [[nodiscard]] __device__ Copy subblock_copy(uint2 words, uint32_t subblocks, uint32_t offset, uint32_t iter) const {
    const uint32_t subblock = lane_index() - kFirstSubblockLane;
    LoadMode mode = LoadMode::kOwn;
    if (params_.row_ranks > 1)
      mode = (subblock + iter + blockIdx.x) % 2 == 0 ? LoadMode::kMulticast : LoadMode::kFromPeer;
    const BoxCorner corner{
        static_cast<int32_t>(params_.block_depth.remainder(words.y & 0xFFFF) * (Format::kLineBytes / 2)),
        static_cast<int32_t>(params_.block_width.remainder(words.y >> 16) * kSide),
        params_.dense_weights ? 0 : static_cast<int32_t>(words.x), tile_.entry};
    return {subblock < subblocks ? mode : LoadMode::kUnused,
            offset + subblock * Format::kRoom,
            &params_.weight_map.descriptor,
            {params_.weight_map, corner}};
  }

  /// It works on both halves of a word at once.
  [[nodiscard]] __device__ ReadyList make_ready(uint2 list, uint32_t offset, uint32_t chunks_offset) const {
    constexpr uint32_t kBoth = 0x10001;
    const int row_group = row_group_of(params_, lane_index() / Format::kStripLists);
    const uint32_t first_input = ((smem_.ring + chunks_offset + row_group * kChunkBytes) & 0x3FFFF) / 16 * kBoth;
    const uint32_t slice = params_.input_map.column_major ? SmemDescriptor<false>::kSliceBytes / 16
                                                          : SmemDescriptor<true>::kSliceBytes / 16;
    const auto inputs = [&](uint32_t mma_ops) {
      return first_input + (mma_ops & mma_op::kChunk * kBoth) * (kChunkBytes / 16 / schedule::kSlicesPerChunk) +
             (mma_ops & mma_op::kSlice * kBoth) * slice;
    };
    return {{inputs(list.x), inputs(list.y)}, {list.x + offset / 16 * kBoth, list.y + offset / 16 * kBoth}};
  }

  /// By cp.async, since TMA is slow at such small boxes. Eight lanes copy each subblock, 128 bytes at a
  /// time. Shuffles are slow while wgmma has shared memory busy, so each serves four subblocks, and several are in
  /// flight.
  template <uint32_t kRounds>
  __device__ __forceinline__ void copy_small_subblocks(uint2 words, uint32_t subblocks, uint32_t offset,
                                                       int32_t pitch) const {
    constexpr int kLineParts = Format::kLineBytes / 16;
    const uint32_t part = (kRounds == 1 ? current_lane() : lane_index()) % 8;
    const uint4* from = reinterpret_cast<const uint4*>(params_.weights + tile_.entry * params_.weight_batch_stride) +
                        part / kLineParts * (pitch / 8) + part % kLineParts;
    make_opaque(from);
#pragma unroll 1
    for (uint32_t done = 0; done < subblocks; done += 4 * kRounds) {
      const uint32_t first = done + lane_index() / 8;
      const uint4* sources[kRounds];
#pragma unroll
      for (uint32_t i = 0; i < kRounds; i++) {
        sources[i] = from + __shfl_sync(kAllLanes, done < 32 ? words.x : words.y, static_cast<int>(first + 4 * i));
      }
      const uint32_t to = smem_.ring + offset + first * Format::kRoom + part * 16;
#pragma unroll
      for (uint32_t i = 0; i < kRounds; i++) {
#pragma unroll
        for (uint32_t pass = 0; pass < Format::kBytes / 128; pass++) {
          // The swizzle swaps the halves of 32-byte lines in every other pass.
          cp_async_if(first + 4 * i < subblocks, (to ^ pass % kLineParts * 16) + pass * 128 + 4 * i * Format::kRoom,
                      sources[i] + pass * (pitch / kLineParts));
        }
      }
    }
  }

  const SpmmParams& params_;
  Smem smem_;
  OutputTile tile_{};
  RingAllocator allocator_;
};

}  // namespace bsgemm::cuda::sm90
