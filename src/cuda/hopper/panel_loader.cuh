// The panel kernel's loading warps. They take the steps in rotation: a lone warp needs some 8 clocks for each
// instruction and 50 for each copy that it issues, which adds up to more than a sparse step takes to multiply.
#pragma once

#include <cstdint>

#include "cuda/fragment.cuh"
#include "cuda/grid.cuh"
#include "cuda/hopper/copy.cuh"
#include "cuda/hopper/multiply.cuh"
#include "cuda/hopper/panel_layout.cuh"
#include "cuda/hopper/ring_space.cuh"
#include "cuda/hopper/roles.cuh"

namespace bsgemm::cuda::hopper {

template <int kSide>
class PanelLoader {
  using Memory = PanelMemory<kSide>;

 public:
  /// Each lane that writes a list, which with 16-cells is every lane.
  static constexpr int kArrivals = Memory::kLists;

  __device__ PanelLoader(const PanelParams& params, Memory memory) : params_(params), memory_(memory) {}

  __device__ void run(int warp) {
    for_each_tile<1>(
        params_, [](const schedule::PanelHead& head) -> const int32_t& { return head.first_step; },
        [&](const PanelTile& tile) BSGEMM_INLINED {
          tile_ = tile;
          const int steps = tile.steps + (params_.results_in_ring ? 1 : 0);
#pragma unroll 1
          for (int step = 0; step < steps; step += 32) {
            load_steps(tile.field + step, min(steps - step, 32), warp);
          }
        });
    if constexpr (kSide == 16) await_16_byte_copies();
    if (cluster_ctas(params_) == 1) return;
    // See ClusterArrival.
#pragma unroll 1
    for (uint32_t turn = space_.turns() - kStepsInFlight; turn != space_.turns(); turn++) await_done(turn);
  }

 private:
  using PanelStep = schedule::PanelStep;
  using ChunkLoad = schedule::ChunkLoad;
  using Route = schedule::Route;
  static constexpr uint32_t kCellBytes = kSide * kSide * 2;
  static constexpr int kFirstCellLane = 32 - schedule::most_step_cells(64);

  /// A lane's share of a step's words.
  struct Words {
    ChunkLoad chunk;
    uint2 list, cell;
  };

  /// Whether a step's copies must wait for the previous step's, and whether the next one's wait for them.
  struct Relay {
    bool follows, leads;
  };

  /// One lane's use of the copy engine.
  struct Copy {
    Route route;
    uint32_t offset;
    const CUtensorMap* map;
    BoxCoordinates at;
  };

  /// A column-major chunk is two boxes for each group of rows.
  [[nodiscard]] __device__ int box_shift() const { return params_.input_map.column_major ? params_.row_groups : 0; }
  [[nodiscard]] __device__ bool is_short() const { return tile_.first_row >= params_.short_row; }

  __device__ void await_done(uint32_t turn) const { memory_.done(turn).wait(memory_.parity(turn)); }

  /// This warp's share of up to 32 steps.
  __device__ void load_steps(int first, int count, int warp) {
    const uint2 by_lane = __ldg(reinterpret_cast<const uint2*>(params_.steps + first) + min(lane_index(), count - 1));
    const auto step_at = [&](int i) { return PanelStep{from_lane(by_lane.x, i), from_lane(by_lane.y, i)}; };
    int placed = 0;
#pragma unroll 1
    for (auto own = static_cast<int>((warp - space_.turns()) % kLoaderWarps); own < count; own += kLoaderWarps) {
      const PanelStep step = step_at(own);
      const Words words = read_words(step);
#pragma unroll 1
      for (; placed < own; placed++) space_.take(step_at(placed).bytes(), params_.ring_bytes);
      placed++;
      const uint32_t offset = space_.take(step.bytes(), params_.ring_bytes);
      // Each of the first steps waits for the one before it, and so the very first does not queue behind the others.
      const bool is_opening = space_.turns() == own + 1U && own < kLoaderWarps;
      load_step(step, words, offset, {is_opening && own > 0, is_opening && own + 1 < min(count, kLoaderWarps)});
    }
#pragma unroll 1
    for (; placed < count; placed++) space_.take(step_at(placed).bytes(), params_.ring_bytes);
  }

  [[nodiscard]] __device__ Words read_words(const PanelStep& step) const {
    constexpr int kPerStrip = schedule::lists_per_strip(kSide);
    const int lane = lane_index();
    const uint2* pairs = reinterpret_cast<const uint2*>(params_.words) + step.first_pair;
    const int list = strip_of(params_, lane / kPerStrip % kPanelWarpgroups) * kPerStrip + lane % kPerStrip;
    const int slot = min(lane >> box_shift(), schedule::kListsAt - 1);
    const uint2* cells = pairs + schedule::cells_at(kSide, params_.strips) / 2;
    const auto* small_cells = reinterpret_cast<const uint32_t*>(cells) + lane;
    return {{__ldg(reinterpret_cast<const uint32_t*>(pairs) + slot)},
            __ldg(pairs + schedule::kListsAt / 2 + list),
            kSide == 16 ? uint2{__ldg(small_cells), __ldg(small_cells + 32)}
                        : __ldg(cells + max(lane - kFirstCellLane, 0))};
  }

  __device__ void load_step(const PanelStep& step, const Words& words, uint32_t offset, Relay relay) {
    const uint32_t turn = space_.turns() - 1;
    const uint32_t chunk_room = step.chunks() * params_.row_groups * kChunkBytes;
    const uint32_t chunks_offset = offset + step.bytes() - chunk_room;
    const uint32_t bytes = (is_short() ? step.chunks() * params_.short_chunk_bytes : chunk_room) +
                           (kSide == 16 ? 0 : step.cells() * kCellBytes);
    const bool is_chunk = kSide == 16 || lane_index() < kFirstCellLane;
    const Copy copy =
        is_chunk ? chunk_copy(words.chunk, chunks_offset) : cell_copy(words.cell, step.cells(), offset, turn);
    const ReadyList list = make_ready(words.list, offset, chunks_offset);
    const uint32_t in_the_way = space_.turn_in_the_way();
    const Barrier full = memory_.full(turn);

    // Everything so far reads plan tables only, and so overlaps the ring's previous use and the previous grid.
    if (turn < kLoaderWarps) {
      if (copy.route >= Route::kOwn) prefetch_box(*copy.map, copy.at);
      __syncwarp();
      wait_for_prior_grid();
      if (relay.follows) take_baton(turn);
    }
    // A parity tells only two phases apart. The first wait shows that the second's barrier is in one of them.
    await_done(turn - kStepsInFlight);
    await_done(in_the_way);

    if (copy.route == Route::kToBoth) load_box_to_pair(memory_.ring + copy.offset, *copy.map, copy.at, full);
    __syncwarp();
    if (copy.route == Route::kOwn) load_box(memory_.ring + copy.offset, *copy.map, copy.at, full);
    __syncwarp();
    if (relay.leads) pass_baton(turn + 1);
    if constexpr (kSide == 16) {
      if (params_.weight_pitch == kSide) {
        copy_small_cells<4>(words.cell, step.cells(), offset, kSide);
      } else {
        copy_small_cells<1>(words.cell, step.cells(), offset, params_.weight_pitch);
      }
      full.expect_copies();
    }
    if (lane_index() < Memory::kLists) {
      const int in_strip = lane_index() % schedule::lists_per_strip(kSide);
      const int warpgroup = lane_index() / schedule::lists_per_strip(kSide);
      if (in_strip < schedule::lists_per_column(kSide)) {
        store_shared(memory_.inputs(turn, warpgroup, in_strip), list.inputs);
      }
      store_shared(memory_.visits(turn, lane_index()), list.visits);
      full.arrive_expecting(lane_index() == 0 ? bytes : 0);
    }
    __syncwarp();
  }

  [[nodiscard]] __device__ Copy chunk_copy(ChunkLoad chunk, uint32_t offset) const {
    const int box = lane_index() & ((1 << box_shift()) - 1);
    const BoxCorner corner{tile_.first_row + box * kHalfRows, chunk.chunk() * schedule::kChunkWidth, 0, tile_.entry};
    return {chunk.route(),
            offset + (lane_index() >> box_shift()) * kChunkBytes + box * kHalfBytes,
            is_short() ? &params_.short_input_map : &params_.input_map.descriptor,
            {params_.input_map, corner}};
  }

  /// A pair that shares its weights takes turns to load them.
  [[nodiscard]] __device__ Copy cell_copy(uint2 words, uint32_t cells, uint32_t offset, uint32_t turn) const {
    const uint32_t cell = lane_index() - kFirstCellLane;
    Route route = Route::kOwn;
    if (params_.row_ranks > 1) route = (cell + turn + blockIdx.x) % 2 == 0 ? Route::kToBoth : Route::kFromPeer;
    const BoxCorner corner{static_cast<int32_t>(params_.block_depth.remainder(words.y & 0xFFFF) * kSide),
                           static_cast<int32_t>(params_.block_width.remainder(words.y >> 16) * kSide),
                           params_.dense_weights ? 0 : static_cast<int32_t>(words.x), tile_.entry};
    return {cell < cells ? route : Route::kUnused,
            offset + cell * kCellBytes,
            &params_.weight_map.descriptor,
            {params_.weight_map, corner}};
  }

  /// It works on both halves of a word at once.
  [[nodiscard]] __device__ ReadyList make_ready(uint2 list, uint32_t offset, uint32_t chunks_offset) const {
    constexpr uint32_t kBoth = 0x10001;
    const int row_group = row_group_of(params_, lane_index() / schedule::lists_per_strip(kSide));
    const uint32_t first_input = ((memory_.ring + chunks_offset + row_group * kChunkBytes) & 0x3FFFF) / 16 * kBoth;
    const uint32_t slice =
        params_.input_map.column_major ? SharedOperand<false>::kSliceBytes / 16 : SharedOperand<true>::kSliceBytes / 16;
    const auto inputs = [&](uint32_t visits) {
      return first_input + (visits & visit::kChunk * kBoth) * (kChunkBytes / 16 / schedule::kSlicesPerChunk) +
             (visits & visit::kSlice * kBoth) * slice;
    };
    return {{inputs(list.x), inputs(list.y)}, {list.x + offset / 16 * kBoth, list.y + offset / 16 * kBoth}};
  }

  /// By cp.async, since the copy engine is slow at such small boxes. Eight lanes copy each cell, four of its lines at a
  /// time. Shuffles are slow while wgmma has shared memory busy, so each serves four cells, and several are in flight.
  template <uint32_t kRounds>
  __device__ __forceinline__ void copy_small_cells(uint2 words, uint32_t cells, uint32_t offset, int32_t pitch) const {
    const uint32_t part = (kRounds == 1 ? current_lane() : lane_index()) % 8;
    const uint4* from = reinterpret_cast<const uint4*>(params_.weights + tile_.entry * params_.weight_batch_stride) +
                        part / 2 * (pitch / 8) + part % 2;
    asm("" : "+l"(from));  // Keeps it from being worked out again for each copy.
#pragma unroll 1
    for (uint32_t done = 0; done < cells; done += 4 * kRounds) {
      const uint32_t first = done + lane_index() / 8;
      const uint4* sources[kRounds];
#pragma unroll
      for (uint32_t i = 0; i < kRounds; i++) {
        sources[i] = from + __shfl_sync(kAllLanes, done < 32 ? words.x : words.y, static_cast<int>(first + 4 * i));
      }
      const uint32_t to = memory_.ring + offset + first * kCellBytes + part * 16;
#pragma unroll
      for (uint32_t i = 0; i < kRounds; i++) {
#pragma unroll
        for (uint32_t quarter = 0; quarter < 4; quarter++) {
          // The swizzle swaps the halves of the lines in every other quarter.
          copy_16_bytes_if(first + 4 * i < cells, (to ^ quarter % 2 * 16) + quarter * 128 + 4 * i * kCellBytes,
                           sources[i] + quarter * (pitch / 2));
        }
      }
    }
  }

  const PanelParams& params_;
  Memory memory_;
  PanelTile tile_{};
  RingSpace space_;
};

}  // namespace bsgemm::cuda::hopper
