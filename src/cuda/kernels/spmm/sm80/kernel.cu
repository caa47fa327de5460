// The general SpMM kernel for sm_80 and later: forward and backward_input on persistent CTAs, which load each slot of
// the activations once for all of their columns.
#include <array>

#include "cuda/kernels/spmm/sm80/producer.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::sm80 {
namespace {

constexpr int kDown = 2, kAcross = schedule::kSlicesPerStrip;  ///< A warp's fragments.

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
constexpr int kSlicesUnrolled = 1;  ///< With two in flight, the main loop would spill on these GPUs.
#else
constexpr int kSlicesUnrolled = 2;
#endif

/// A consumer warp's part of a tile. Accumulators belong to columns for good, and a step's word says which take part.
template <MmaSpmmShape kShape>
class SpmmWarp {
 public:
  using Tiles = SpmmTiles<kShape>;

  __device__ SpmmWarp(const Tiles& tiles, int warp)
      : word_(warp_uniform(shared_base() + 4 * strip_of(warp))),
        input_(keep_in_register(shared_base() + Tiles::kInputAt +
                                tiles.input.template fragment_offset<false>(row_of(warp)))),
        weights_(
            keep_in_register(shared_base() + Tiles::kSubblocksAt + tiles.subblock.template fragment_offset<true>(0))) {}

  template <typename Element>
  __device__ __forceinline__ void multiply(uint32_t stage, const Tiles& tiles, float* sums) const {
    const uint32_t word = load_shared(stage + word_);
    uint32_t subblock = stage + weights_ + (word >> mma_step::kPlaceShift) * kShape.subblock_bytes();
#pragma unroll
    for (int slot = 0; slot < kShape.slots; slot++) {
      const auto has = [&](uint32_t columns) { return (word & columns << slot * kColumns) != 0; };
      if (!has((1U << kColumns) - 1)) continue;
      // The slot's columns from `first` on, which all have a subblock.
      const auto multiply_run = [&](int first, int count) BSGEMM_INLINED {
#pragma unroll kSlicesUnrolled
        for (int k = 0; k < kSlices; k++) {
          const Input input = load_input<Element>(stage, tiles, slot * kSlices + k);
#pragma unroll
          for (int i = 0; i < count; i++)
            multiply_column<Element>(input, tiles, subblock + i * kShape.subblock_bytes(), k, first + i, sums);
        }
        subblock += count * kShape.subblock_bytes();
      };
      if constexpr (kColumns > 2) {
        const Input input = load_input<Element>(stage, tiles, slot);
#pragma unroll
        for (int column = 0; column < kColumns; column++) {
          if (!has(1U << column)) continue;
          multiply_column<Element>(input, tiles, subblock, 0, column, sums);
          subblock += kShape.subblock_bytes();
          keep_branch();
        }
      } else if (!has(2)) {
        multiply_run(0, 1);
      } else if (!has(1)) {
        multiply_run(1, 1);
      } else {
        multiply_run(0, 2);
      }
    }
  }

  __device__ __forceinline__ static void finish(const SpmmParams& params, const schedule::WorkTile& tile, int warp,
                                                const float* sums) {
    finish_warp_tile<kDown, kAcross, true>(params, tile, kShape.rows, row_of(warp), strip_of(warp) * kAcross, sums);
  }

 private:
  static constexpr int kRowWarps = kConsumerWarps / kShape.strips();
  static constexpr int kColumns = kShape.strip_columns(), kWidth = kAcross / kColumns,
                       kSlices = kShape.slot_bytes / kSliceBytes;

  struct Input {
    HalfFragment fragments[kDown];
  };

  __device__ static int strip_of(int warp) { return warp / kRowWarps; }
  __device__ static int row_of(int warp) { return warp % kRowWarps * kDown * kFragmentSide; }

  template <typename Element>
  [[nodiscard]] __device__ __forceinline__ Input load_input(uint32_t stage, const Tiles& tiles, int slice) const {
    Input input;
    load_fragments<false, kDown>(tiles.input, stage + input_, slice, input.fragments);
    round_inputs<Element, kDown>(input.fragments);
    return input;
  }

  template <typename Element>
  __device__ __forceinline__ static void multiply_column(const Input& input, const Tiles& tiles, uint32_t subblock,
                                                         int slice, int column, float* sums) {
#pragma unroll
    for (int i = 0; i < kWidth; i++) {
      HalfFragment weights;
      load_fragment<true>(
          tiles.subblock,
          moved(subblock, tiles.subblock.offset(i * kFragmentSide, slice * tiles.subblock.slice_depth())), weights);
      multiply_fragments<Element, kDown, 1, kAcross>(input.fragments, &weights, sums + 8 * (column * kWidth + i));
    }
  }

  uint32_t word_, input_, weights_;  ///< This lane's addresses in the first stage.
};

template <MmaSpmmShape kShape>
__device__ __forceinline__ void consume(const SpmmParams& params, ProducerRing& ring, int index) {
  const OperandForms forms(params.dtype, params.input, params.weights);
  const SpmmWarp<kShape> warp(SpmmTiles<kShape>(forms), index);
  wait_then_launch_dependents();
#pragma unroll 1
  for (uint32_t round = 0;; round++) {
    const int32_t col_tile = warp_uniform(params.scheduler.tile(blockIdx.x, round).col_tile);
    if (col_tile < 0) return;
    const int steps = warp_uniform(__ldg(&params.heads[col_tile].steps));
    float sums[8 * kDown * kAcross] = {};
    switch_forms(params.dtype, forms, [&]<typename Element>(Element, const OperandForms& fixed) BSGEMM_INLINED {
      ring.consume(steps, [&](uint32_t stage) BSGEMM_INLINED {
        warp.template multiply<Element>(stage, SpmmTiles<kShape>(fixed), sums);
      });
    });
    // Or what follows from these is kept in registers through the main loop, which has none to spare.
    uint32_t thread = threadIdx.x, this_round = round;
    make_opaque(this_round);
    make_opaque(thread);
    warp.finish(params, params.scheduler.tile(blockIdx.x, this_round), static_cast<int>(thread / 32), sums);
    __syncwarp();  // Shows the compiler that the next tile's branches are the whole warp's.
  }
}

template <int kIndex>
__global__ __launch_bounds__(kRoleThreads, 1) void spmm_kernel(const __grid_constant__ SpmmParams params) {
  constexpr MmaSpmmShape kShape = schedule::kMmaSpmmShapes[kIndex];
  ProducerRing ring(params.stages, params.stage_bytes);
  if (const int warp = warp_index(); warp < kConsumerWarps) {
    consume<kShape>(params, ring, warp);
  } else {
    produce<kShape>(params, ring);
  }
}

constexpr std::array kKernels = {spmm_kernel<0>, spmm_kernel<1>};

}  // namespace

void prepare_spmm_kernel(int shape, const Gpu& gpu) { load_kernel(kKernels.at(shape), gpu.shared_bytes); }

void launch_spmm_kernel(int shape, const SpmmParams& params, cudaStream_t stream) {
  launch_kernel(kKernels.at(shape),
                {params.scheduler.workers(), kRoleThreads, ProducerRing::bytes(params.stages, params.stage_bytes)},
                stream, params);
}

}  // namespace bsgemm::cuda::sm80
