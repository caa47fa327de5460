// The panel kernel's main loop. A warpgroup computes its strip transposed: W's cells are the left operand, 64 output
// features tall, and a chunk's 128 rows are the right one. So every multiply is a full-rate 64 x 128 x 16 wgmma into
// the same accumulators, and the pattern decides only addresses. Narrow wgmmas, one for each small block, would be
// bound by shared memory and by their branches.
#pragma once

#include <cstdint>

#include "cuda/hopper/copy.cuh"
#include "cuda/hopper/multiply.cuh"
#include "cuda/hopper/panel_layout.cuh"

namespace bsgemm::cuda::hopper {

/// Hands a step's room back on behalf of this warp.
template <int kSide>
class StepRelease {
 public:
  __device__ StepRelease(const PanelParams& params, PanelMemory<kSide> memory)
      : memory_(memory), done_(memory.done(0), cluster_ctas(params)) {}

  __device__ void operator()(uint32_t turn) const {
    // The warp's arrival would be enough, but racecheck orders a lane's reads only by that lane's own.
    memory_.done(turn).arrive();
    done_.arrive(memory_.barrier_offset(turn));
  }
  /// The same for a tile's results, once the copy engine has read them.
  __device__ void after_stores(uint32_t turn) const {
    await_stores<0>();
    (*this)(turn);
  }

 private:
  PanelMemory<kSide> memory_;
  ClusterArrival done_;
};

/// The flags say whether the summed dimension is the contiguous one, in the activations and in W.
template <int kSide, typename Half, bool kInputSumContiguous, bool kWeightSumContiguous>
class PanelMultiplier {
 public:
  __device__ __forceinline__ static void run(const PanelParams& params, PanelMemory<kSide> memory, uint32_t first_turn,
                                             uint32_t last_turn, int warp, Accumulators& sums) {
    const uint32_t cells = kSide == 64 ? memory.ring : kept(memory.ring + offset_in_cell(params, warp));
    const StepRelease release(params, memory);
    // The previous tile's results leave during this one's first step.
    const uint32_t after_results = params.results_in_ring && first_turn > 0 ? first_turn : last_turn;
    const uint32_t own_list = warp / kDepth * schedule::lists_per_column(kSide);
#pragma unroll 1
    for (uint32_t turn = first_turn; turn != last_turn; turn++) {
      const uint32_t inputs = memory.inputs(turn, warp / 4, 0);
      const uint32_t visits = memory.visits(turn, own_list);
      memory.full(turn).wait(memory.parity(turn));
      const ReadyList list = read_list(inputs, visits);
      if (has(list, 0, visit::kMade)) {
        multiply_list(list, cells, sums);
        if (kSide == 16 && has(list, 3, visit::kFollowed))
          multiply_list(read_list(inputs + 8, visits + 8), cells, sums);
      }
      if (turn == after_results) release.after_stores(turn - 1);
      release(turn);
    }
  }

 private:
  using Input = SharedOperand<kInputSumContiguous>;
  using Cell = BoxFragments<!kWeightSumContiguous>;
  static constexpr uint32_t kLineBytes = 128;
  static constexpr uint32_t kPitch = kSide * 2;
  static constexpr int kDepth = kSide / kFragmentSide;

  /// Of this lane's part of its warp's first fragment. Lines that are joined swizzle over one more bit.
  __device__ static uint32_t offset_in_cell(const PanelParams& params, int warp) {
    const uint32_t offset = Cell::offset(kPitch, warp * kFragmentSide % kSide, 0);
    return kSide == 32 && params.joins_lines ? offset ^ (offset >> 3 & kPitch) : offset;
  }

  __device__ static ReadyList read_list(uint32_t inputs, uint32_t visits) {
    const auto read = [](uint32_t address) {
      const uint2 words = load_shared_pair(address);
      return uint2{uniform(words.x), uniform(words.y)};
    };
    const uint2 visit_words = read(visits);
    return {read(inputs), visit_words};
  }
  __device__ static uint32_t word_of(uint2 words, int i) { return i < 2 ? words.x : words.y; }
  __device__ static uint32_t field(const ReadyList& list, int i, uint32_t mask) {
    return word_of(list.visits, i) & mask << i % 2 * 16;
  }
  __device__ static bool has(const ReadyList& list, int i, uint32_t flag) { return field(list, i, flag) != 0; }
  __device__ static uint32_t cell_offset(const ReadyList& list, int i) {
    return i % 2 == 0 ? field(list, i, visit::kCell) << 4 : field(list, i, visit::kCell) >> 12;
  }
  __device__ static Input input_of(const ReadyList& list, int i) {
    const Input origin = Input::at(0, kLineBytes, kHalfBytes);
    return {__byte_perm(word_of(list.inputs, i), origin.low, i % 2 == 0 ? 0x7610 : 0x7632), origin.high};
  }

  __device__ __forceinline__ static void multiply_list(const ReadyList& list, uint32_t cells, Accumulators& sums) {
    if constexpr (kSide == 64) {
      multiply_whole_cells(list, cells, sums);
    } else {
      multiply_gathered_cells<0>(list, cells, sums);
      if constexpr (kSide == 32) {
        if (has(list, 2, visit::kMade)) multiply_gathered_cells<2>(list, cells, sums);
      }
    }
  }

  __device__ __forceinline__ static void multiply_whole_cells(const ReadyList& list, uint32_t cells,
                                                              Accumulators& sums) {
    using Weights = SharedOperand<kWeightSumContiguous>;
#pragma unroll
    for (int i = 0; i < schedule::kStepChunks; i++) {
      if (i > 0 && !has(list, i, visit::kMade)) break;
      const Weights left = Weights::at(cells, kLineBytes, kSide * kPitch).moved(cell_offset(list, i));
      const Input right = input_of(list, i);
      begin_multiplies();
#pragma unroll
      for (int k = 0; k < kDepth; k++) {
        multiply_wide<128, Half>(sums, left.moved(k * Weights::kSliceBytes), right.moved(k * Input::kSliceBytes));
      }
      end_multiplies();
    }
    await_multiplies();
  }

  /// As many visits from kFirst as there are registers for. Each warp brings the cell of its own column, or zeros.
  template <int kFirst>
  __device__ __forceinline__ static void multiply_gathered_cells(const ReadyList& list, uint32_t cells,
                                                                 Accumulators& sums) {
    constexpr int kAtOnce = 4 / kDepth;
    HalfFragment left[kAtOnce][kDepth] = {};
#pragma unroll
    for (int i = 0; i < kAtOnce; i++) {
#pragma unroll
      for (int k = 0; k < kDepth; k++) {
        Cell::load_if(field(list, kFirst + i, visit::kPresent), left[i][k],
                      Cell::right(cells, kPitch, k) + cell_offset(list, kFirst + i));
      }
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; i++) {
      if (i > 0 && !has(list, kFirst + i, visit::kMade)) break;
      const Input right = input_of(list, kFirst + i);
      begin_multiplies();
#pragma unroll
      for (int k = 0; k < kDepth; k++) multiply_wide<128, Half>(sums, left[i][k], right.moved(k * Input::kSliceBytes));
      end_multiplies();
    }
    await_multiplies();
  }
};

}  // namespace bsgemm::cuda::hopper
