// The SDDMM kernels for sm_80 and later: backward_weights on persistent CTAs that share each chunk of x and dy among
// their tiles. Four warps take turns at each tensor core, which hides the wait for their fragments.
#include <algorithm>

#include "cuda/kernels/sddmm/sm80/producer.cuh"
#include "cuda/parts/sm80/warp_mma.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::sm80 {
namespace {

static_assert(kConsumerWarps == kSddmmWarps);

/// Accumulators belong to tiles for good; the pattern decides only which features of the stage each tile reads.
template <int kSide>
class SddmmMainloop {
 public:
  __device__ __forceinline__ SddmmMainloop(const SddmmParams& params, const OwnTiles<kSide>& own)
      : params_(params), count_(warp_uniform(own.count)) {
    // Lane s works out tile s.
    const TileOperands tile = count_ > 0
                                  ? TileOperands::load(params.target.tiles + own.first + min(lane_index(), count_ - 1))
                                  : TileOperands{};
    new_columns_ = ballot(tile.dy_at() != __shfl_up_sync(kAllLanes, tile.dy_at(), 1));
    const TileLayout x = chunk_layout(params, params.x.k_major), dy = chunk_layout(params, params.dy.k_major);
    const auto place = [&](const TileLayout& layout, uint32_t at) {
      return (at & -layout.sides) * layout.depth * layout.element_bytes + layout.offset(at & (layout.sides - 1), 0);
    };
    const uint32_t corners = place(x, tile.x_at()) | place(dy, tile.dy_at()) << 16;
    const uint32_t lanes = x.fragment_offset<false>(0) | dy.fragment_offset<true>(0) << 16;
#pragma unroll
    for (int s = 0; s < kTiles; s++) offsets_[s] = shuffle(corners, s) ^ lanes;
  }

  /// Shared memory is the limit, so dy is loaded only when the column changes; tiles are sorted by column.
  template <typename Element>
  __device__ __forceinline__ void multiply(const OperandForms& forms, uint32_t stage, uint32_t slice,
                                           Accumulators& acc) const {
    HalfFragment x[kSpan], dy[kSpan];
#pragma unroll
    for (int s = 0; s < kTiles; s++) {
      // Small tiles go in twos, for more loads in flight. One too many repeats the last, and is dropped.
      if ((kSpan > 1 || s % 2 == 0) && s >= count_) break;
      uint32_t offsets = offsets_[s];
      if (kSpan == 1 && (forms.left_k_major || forms.right_k_major || forms.element_bytes == 4))
        make_opaque(offsets);  // No room for both halves.
      load<false, Element>(forms.left_k_major, stage, offsets & 0xFFFF, slice, x);
      if (s == 0 || (new_columns_ >> s & 1) != 0)
        load<true, Element>(forms.right_k_major, stage, offsets >> 16, slice, dy);
      round_inputs<Element, kSpan>(x);
      multiply_fragments<Element, kSpan, kSpan>(x, dy, acc + 8 * s * kSpan * kSpan);
    }
  }

 private:
  static constexpr int kSpan = kSide / kFragmentSide, kTiles = kWarpFragments / (kSpan * kSpan);

  /// A chunk is one box, whose pitch is known only at run time.
  template <bool kRight, typename Element>
  __device__ __forceinline__ void load(bool k_major, uint32_t stage, uint32_t offset, uint32_t slice,
                                       HalfFragment (&fragments)[kSpan]) const {
    const TileLayout one_slice = TileLayout::of(sizeof(Element), k_major, kLongestPitch / sizeof(Element), kSliceBytes);
    const uint32_t pitch = sizeof(Element) * (k_major ? params_.step_rows : params_.chunk_width);
#pragma unroll
    for (uint32_t i = 0; i < uint32_t{kSpan}; i++) {
      const uint32_t lines = k_major ? i * kFragmentSide : slice * one_slice.depth;
      const uint32_t along = k_major ? slice * kSliceBytes : i * kFragmentSide * sizeof(Element);
      load_fragment<kRight>(one_slice, stage + lines * pitch + (offset ^ along), fragments[i]);
    }
  }

  const SddmmParams& params_;
  int count_;
  uint32_t new_columns_;
  uint32_t offsets_[kTiles];  ///< This lane's in a stage: for x in the low half, and for dy in the high half.
};

template <int kSide>
__device__ __forceinline__ void consume(const SddmmParams& params, ProducerRing& ring, int warp) {
  const OperandForms forms(params.dtype, params.x, params.dy);
  const uint32_t slices = params.step_rows * forms.element_bytes / kSliceBytes, memory = shared_base();
#pragma unroll 1
  for (uint32_t index = blockIdx.x; index < params.items; index += gridDim.x) {
    const SddmmMainloop<kSide> mainloop(params, {params.heads[params.groups.remainder(index)], warp});
    wait_then_launch_dependents();
    const int steps = WorkItem(params, index).steps;
    Accumulators acc = {};
    switch_forms(params.dtype, forms, [&]<typename Element>(Element, const OperandForms& fixed) BSGEMM_INLINED {
      ring.consume(steps, [&](uint32_t stage) BSGEMM_INLINED {
        uint32_t slice = 0;
#pragma unroll 1
        do {
          mainloop.template multiply<Element>(fixed, memory + stage, slice, acc);
        } while (++slice < slices);
      });
    });
    uint32_t this_index = index;
    make_opaque(this_index);  // Or the item is kept in registers through the main loop, which has none to spare.
    const OwnTiles<kSide> own(params.heads[params.groups.remainder(this_index)], warp);
    if (own.count > 0) own.finish(params.target, WorkItem(params, this_index), own.places(params.target), acc);
    __syncwarp();  // Shows the compiler that the next item's branches are the whole warp's.
  }
}

template <int kSide>
__global__ __launch_bounds__(kRoleThreads, 1) void sddmm_kernel(const __grid_constant__ SddmmParams params) {
  ProducerRing ring(params.stages, params.stage_bytes);
  if (const int warp = warp_index(); warp < kConsumerWarps) {
    consume<kSide>(params, ring, warp);
    return;
  }
  SddmmLoader loader(params);
  wait_then_launch_dependents();
  ring.produce(loader, [&](uint32_t stage) BSGEMM_INLINED { loader.fetch(stage); });
}

auto* kernel_for(int tile_side) { return tile_side == 16 ? &sddmm_kernel<16> : &sddmm_kernel<32>; }

}  // namespace

void prepare_sddmm_kernel(int tile_side, const Gpu& gpu) { load_kernel(kernel_for(tile_side), gpu.shared_bytes); }

void launch_sddmm_kernel(int tile_side, const SddmmParams& params, const Gpu& gpu, cudaStream_t stream) {
  const unsigned ctas = std::min<unsigned>(params.items, gpu.multiprocessors);
  launch_kernel(kernel_for(tile_side), {ctas, kRoleThreads, ProducerRing::bytes(params.stages, params.stage_bytes)},
                stream, params);
}

}  // namespace bsgemm::cuda::sm80
