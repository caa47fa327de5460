// The SpMM kernel for sm_80 and later: forward and backward_input on persistent CTAs, which load each slot of the
// activations once for all of their columns.
#include <array>

#include "cuda/kernels/spmm/sm80/loader.cuh"
#include "cuda/parts/sm80/warp_epilogue.cuh"
#include "cuda/parts/split_k.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::sm80 {
namespace {

/// A warp's part of a tile.
template <MmaSpmmShape kShape>
struct SpmmWarp {
  static constexpr int kRows = kShape.rows / 4, kDown = kRows / kFragmentSide,
                       kAcross = kShape.cols / 2 / kFragmentSide;

  int half, row;
  uint32_t input, weights;  ///< This lane's offsets in a stage.

  __device__ SpmmWarp(const SpmmTiles<kShape>& tiles, int warp)
      : half(warp / 4),
        row(warp % 4 * kRows),
        input(keep_in_register(tiles.input.template fragment_offset<false>(row))),
        weights(keep_in_register(kShape.input_bytes() + tiles.subblock.template fragment_offset<true>(0))) {}

  [[nodiscard]] __device__ WarpTarget target(const SpmmParams& params, uint32_t round) const {
    make_opaque(round);  // Or the tile is kept in registers through the main loop, which has none to spare.
    const schedule::WorkTile tile = params.scheduler.tile(blockIdx.x, round);
    const RowTile rows(params, tile.row_tile, kShape.rows);
    const int32_t* features = params.heads[tile.col_tile].features + half * schedule::kCtaSlices / 2;
    return {rows.entry, rows.row + row, __ldg(features + lane_index() % kAcross)};
  }
};

/// Accumulators belong to columns for good. A step's mask says which of them take part in each slice.
template <MmaSpmmShape kShape, typename Element>
class SpmmMainloop {
 public:
  using Warp = SpmmWarp<kShape>;
  static constexpr int kSlotSlices = kShape.slot_bytes / kSliceBytes, kSlices = kShape.slots * kSlotSlices;

  /// `words` moves on with the steps. A warp with no rows passes over them all.
  __device__ SpmmMainloop(const SpmmParams& params, const Warp& warp, const SpmmTiles<kShape>& tiles,
                          const uint32_t*& words, bool has_rows)
      : params_(params), warp_(warp), tiles_(tiles), words_(words), has_rows_(has_rows) {
    read_masks();
  }

  __device__ __forceinline__ void load(uint32_t stage, int slice) {
    if (slice == 0) start_step(stage);
    const int set = slice % 2;
    columns_[set] = mask_ >> slice / kSlotSlices * kColumns & ((1U << kColumns) - 1);
    if (columns_[set] == 0) return;
    load_fragments<false, Warp::kDown>(tiles_.input, stage + warp_.input, slice, operands_.left[set]);
    uint32_t subblock = slot_subblocks_;
#pragma unroll
    for (int column = 0; column < kColumns; column++) {
      if (!has(set, column)) continue;
      load_fragments<true, kWidth>(tiles_.subblock, subblock, slice % kSlotSlices,
                                   operands_.right[set] + column * kWidth);
      subblock += kShape.subblock_bytes();
    }
    if ((slice + 1) % kSlotSlices == 0) slot_subblocks_ = subblock;
  }

  __device__ __forceinline__ void multiply(int set, float* sums) {
    if (columns_[set] == 0) return;
    round_inputs<Element, Warp::kDown>(operands_.left[set]);
#pragma unroll
    for (int column = 0; column < kColumns; column++) {
      if (!has(set, column)) continue;
      multiply_fragments<Element, Warp::kDown, kWidth, Warp::kAcross>(
          operands_.left[set], operands_.right[set] + column * kWidth, sums + 8 * column * kWidth);
      if (kWidth == 1) keep_branch();
    }
  }

 private:
  static constexpr int kColumns = kShape.half_columns(), kWidth = kShape.width / kFragmentSide;

  [[nodiscard]] __device__ bool has(int set, int column) const {
    return kColumns == 1 || (columns_[set] >> column & 1) != 0;
  }

  /// A word for each lane, since the compiler would at once wait for a value that all lanes share.
  __device__ void read_masks() { next_masks_ = __ldg(words_ + mma_step::kMasksAt + lane_index() % 2); }

  __device__ __forceinline__ void start_step(uint32_t stage) {
    mask_ = has_rows_ ? shuffle(next_masks_, warp_.half) : 0;
    slot_subblocks_ = stage + warp_.weights + warp_.half * __popc(shuffle(next_masks_, 0)) * kShape.subblock_bytes();
    words_ += mma_step::words(params_.step_subblocks);
    read_masks();
  }

  const SpmmParams& params_;
  const Warp& warp_;
  SpmmTiles<kShape> tiles_;
  const uint32_t*& words_;
  bool has_rows_;
  uint32_t next_masks_ = 0, mask_ = 0, slot_subblocks_ = 0, columns_[2] = {};
  WarpOperands<Element, Warp::kDown, Warp::kAcross> operands_;
};

/// `target.cols` are columns of the row of partials.
template <int kDown, int kAcross>
__device__ __forceinline__ void store_partials(const SplitPartials& partials, const WarpTarget& target,
                                               const float* sums) {
  const int32_t first = target.row / kFragmentSide;
#pragma unroll
  for (int across = 0; across < kAcross; across++) {
    const int32_t col = shuffle(target.cols, across);
#pragma unroll
    for (int down = 0; down < kDown; down++) {
      if (col >= 0 && first + down < partials.row_fragments)
        partials.first[partials.index(target.entry, first + down, col / kFragmentSide)].store(
            sums + 8 * (down * kAcross + across));
    }
  }
}

template <MmaSpmmShape kShape>
__device__ __forceinline__ void run_spmm(const SpmmParams& params) {
  using Warp = SpmmWarp<kShape>;
  using Tiles = SpmmTiles<kShape>;
  const OperandForms forms(params.dtype, params.input, params.weights);
  const Warp warp(Tiles(forms), warp_index());
  SpmmLoader<kShape> loader(params);
  Ring ring(shared_base(), params.stages, params.stage_bytes);
  loader.open();
  wait_then_launch_dependents();
  ring.fill(loader, [&](uint32_t stage) BSGEMM_INLINED { loader.fetch(stage, Tiles(forms)); });
#pragma unroll 1
  for (uint32_t round = 0;; round++) {
    const schedule::WorkTile tile = params.scheduler.tile(blockIdx.x, round);
    if (tile.col_tile < 0) return;
    const schedule::TileHead& head = params.heads[tile.col_tile];
    const bool has_rows = RowTile(params, tile.row_tile, kShape.rows).row + warp.row < params.output.rows;
    const uint32_t* words = step_words(params, __ldg(&head.first_step));
    float sums[8 * Warp::kDown * Warp::kAcross] = {};
    Ring::for_each_run(warp_uniform(__ldg(&head.steps)), loader, [&](int count) BSGEMM_INLINED {
      switch_forms(params.dtype, forms, [&]<typename Element>(Element, const OperandForms& fixed) BSGEMM_INLINED {
        const Tiles tiles(fixed);
        SpmmMainloop<kShape, Element> mainloop(params, warp, tiles, words, has_rows);
        ring.run<SpmmMainloop<kShape, Element>::kSlices>(
            count, [&](uint32_t stage) BSGEMM_INLINED { loader.fetch(stage, tiles); },
            [&](uint32_t stage, int slice) BSGEMM_INLINED { mainloop.load(stage, slice); },
            [&](int set) BSGEMM_INLINED { mainloop.multiply(set, sums); }, warp.half != 0);
      });
    });
    const WarpTarget target = warp.target(params, round);
    if (params.partials.first != nullptr) {
      store_partials<Warp::kDown, Warp::kAcross>(params.partials, target, sums);
    } else {
      write_warp_tile<Warp::kDown, Warp::kAcross>(params.output, target, sums);
    }
  }
}

template <int kIndex>
__global__ __launch_bounds__(kSpmmThreads, 1) void spmm_kernel(const __grid_constant__ SpmmParams params) {
  constexpr MmaSpmmShape kShape = schedule::kMmaSpmmShapes[kIndex];
  run_spmm<kShape>(params);
}

constexpr std::array kKernels = {spmm_kernel<0>, spmm_kernel<1>, spmm_kernel<2>};

}  // namespace

void prepare_spmm_kernel(int shape, const Gpu& gpu) { load_kernel(kKernels.at(shape), gpu.shared_bytes); }

void launch_spmm_kernel(int shape, const SpmmParams& params, cudaStream_t stream) {
  launch_kernel(kKernels.at(shape),
                {params.scheduler.workers(), kSpmmThreads, size_t{params.stages} * params.stage_bytes}, stream, params);
}

}  // namespace bsgemm::cuda::sm80
