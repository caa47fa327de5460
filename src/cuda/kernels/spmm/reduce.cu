#include "cuda/kernels/spmm/reduce.h"
#include "cuda/parts/epilogue.cuh"
#include "cuda/parts/fragment_io.cuh"
#include "cuda/parts/scales.cuh"
#include "cuda/parts/split_k.cuh"

namespace bsgemm::cuda {
namespace {

/// A fragment's rows are the output's features. Each lane gets the whole column of the quarter that held its value
/// number lane / 4.
__device__ Vector<float> transpose_to_vector(const FloatFragment& values) {
  uint32_t bits[kVectorLength];
  memcpy(bits, values, sizeof(bits));
#pragma unroll
  for (int bit = 1; bit < kVectorLength; bit *= 2) {
#pragma unroll
    for (int i = 0; i < kVectorLength; i++) {
      if ((i & bit) == 0) shuffle_swap(4 * bit, bits[i], bits[i | bit]);
    }
  }
  Vector<float> vector;
  memcpy(vector.at, bits, sizeof(bits));
  return vector;
}

/// Each lane gets the whole row of the quarter numbered lane % 4.
__device__ Vector<float> to_vector(const FloatFragment& values) {
  Vector<float> vector;
  memcpy(vector.at, values, sizeof(values));
  trade_pairs_in_quad(vector.at);
  return vector;
}

/// The grid is slices of the output x fragments of rows x batch entries.
struct SliceSum {
  using Turns = WarpTurns;
  static constexpr bool kWaitsFirst = false;
  const PartialSums* first;
  int count, stride = 1;
  Place place;  ///< Of this lane's vector.
  VectorPart part;
  int64_t out_offset;

  __device__ SliceSum(const SpmmSplits& sums, int64_t slice) {
    const int64_t feature = slice * kFragmentSide;
    const int32_t* partials = sums.first_partials + (feature < sums.features ? slice : 0);
    const int32_t first_partial = __ldg(partials);
    const int own = lane_index() / 4;
    count = feature < sums.features ? __ldg(partials + 1) - first_partial : 0;
    first = sums.partials.first + sums.partials.index(entry(), static_cast<int32_t>(blockIdx.y), first_partial);
    const int row = sums.transposed ? fragment_col(own) : fragment_row(lane_index() % 2 * 2);
    const int col = sums.transposed ? fragment_row(own) - own : lane_index() / 2 % 2 * 8;
    place = {0, int64_t{blockIdx.y} * kFragmentSide + row, feature + col};
    part = {0, place.row < sums.rows ? clipped(place.col, kVectorLength, sums.features) : 0};
    out_offset = offset_in(sums.out, entry(), place);
  }
  __device__ static int32_t entry() { return static_cast<int32_t>(blockIdx.z); }

  __device__ void write(const SpmmSplits& sums, const FloatFragment& values) const {
    Vector<float> vector = sums.transposed ? transpose_to_vector(values) : to_vector(values);
    if (part.last == 0) return;
    if (sums.only_rounds) {
      store_vector(sums.out, out_offset, part, vector);
      return;
    }
    const auto offset = [&](const View& view) { return offset_in(view, entry(), place); };
    scale_vector(sums.scales, offset, part, vector);
    VectorWriter(sums.out, sums.epilogue).write(offset, part, vector);
  }
};

}  // namespace

void prepare_spmm_reduce() { load_kernel(reduce_splits<SliceSum, SpmmSplits>); }

void launch_spmm_reduce(const SpmmSplits& sums, cudaStream_t stream) {
  launch_reduce<SliceSum>(sums, ceil_div(sums.features, kFragmentSide),
                          make_uint2(sums.partials.row_fragments, sums.entries),
                          schedule::adding_warps(sums.most_parts), stream);
}

}  // namespace bsgemm::cuda
