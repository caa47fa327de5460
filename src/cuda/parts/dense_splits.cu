#include "cuda/parts/dense_splits.h"
#include "cuda/parts/epilogue.cuh"
#include "cuda/parts/scales.cuh"
#include "cuda/parts/split_k.cuh"

namespace bsgemm::cuda {
namespace {

struct DenseSplits : SplitSums {
  VectorGrid grid;
};

struct VectorSum {
  using Turns = LaneTurns;
  static constexpr bool kWaitsFirst = false;
  VectorPlace place;
  const float* first;
  int64_t stride;
  int count;

  __device__ VectorSum(const DenseSplits& sums, int64_t index)
      : place(sums.grid[min(index, sums.grid.vectors - 1)]),
        first(sums.parts + (place.entry * sums.rows + place.row) * sums.pitch + place.col),
        stride(sums.batch.entries(0, sums.batch.ndim) * sums.rows * sums.pitch),
        count(index < sums.grid.vectors ? sums.count : 0) {}

  __device__ void write(const DenseSplits& sums, const FloatFragment& values) const {
    Vector<float> vector;
    memcpy(vector.at, values, sizeof(values));
    const auto offset = [&](const View& view) { return vector_offset(view, sums.batch, place); };
    scale_vector(sums.scales, offset, place.part, vector);
    VectorWriter(sums.out, sums.epilogue).write(offset, place.part, vector);
  }
};

}  // namespace

void prepare_dense_reduce() { load_kernel(reduce_splits<VectorSum, DenseSplits>); }

void launch_dense_reduce(const SplitSums& sums, cudaStream_t stream) {
  int turns = 1;
  while (turns < 8 && turns * schedule::kPartsAtOnce < sums.count) turns *= 2;
  const DenseSplits splits{sums, {sums.batch, sums.rows, sums.cols}};
  launch_reduce<VectorSum>(splits, splits.grid.vectors, {1, 1}, turns, stream);
}

}  // namespace bsgemm::cuda
