// The decode kernels for 16-bit weights, and the launch of all. Type, gate and the weights' order are run-time values,
// so there is one for each size of tile.
#include <cstdint>

#include "cuda/kernels/spmm/decode/kernel.cuh"
#include "cuda/parts/split_k.cuh"

namespace bsgemm::cuda::decode {
namespace {

struct DecodeSplits : Params {
  int side, columns;
};

/// For reduce_splits(). The grid is the vectors of the split columns x batch entries.
struct ColumnSum {
  using Turns = LaneTurns;
  static constexpr bool kWaitsFirst = false;
  const float* first;
  int64_t stride;
  int count, row, feature;

  __device__ ColumnSum(const DecodeSplits& params, int64_t vector) : stride(int64_t{params.rows} * params.side) {
    const int64_t index = vector * kVectorLength / stride;
    const auto element = static_cast<int>(vector * kVectorLength - index * stride);
    const schedule::SplitColumn column = index < params.columns ? params.splits[index] : schedule::SplitColumn{};
    first = partial_row(params, params.side, static_cast<int>(blockIdx.y), column.first_partial, 0) + element;
    count = column.partials;
    row = element / params.side;
    feature = column.feature + element % params.side;
  }

  __device__ void write(const Params& params, const FloatFragment& sums) const {
#pragma unroll
    for (int i = 0; i < kVectorLength; i += kQuad) {
      write_quad(params, static_cast<int>(blockIdx.y), row, feature + i,
                 {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]});
    }
  }
};

Instance instance_for(int side, int tile_rows) {
  if (tile_rows == 16) return side == 16 ? instance<WeightSubblock<16>, 16>() : instance<WeightSubblock<32>, 16>();
  if (tile_rows == 32) return side == 16 ? instance<WeightSubblock<16>, 32>() : instance<WeightSubblock<32>, 32>();
  return side == 16 ? instance<WeightSubblock<16>, 64>() : instance<WeightSubblock<32>, 64>();
}

}  // namespace

void prepare_kernels(int side, bool has_8_bit_weights) {
  const auto load = [](const Instance& instance, int tile_rows) {
    load_kernel(instance.kernel, static_cast<size_t>(most_warps(tile_rows)) * instance.warp_bytes);
  };
  for (int rows = kShortestTile; rows <= (has_8_bit_weights ? kTallest8BitTile : kTallestTile); rows *= 2) {
    load(has_8_bit_weights ? instance_for_8_bits(side, side, rows) : instance_for(side, rows), rows);
  }
  if (has_8_bit_weights && side == 32) load(instance_for_8_bits(side, 64, kShortestTile), kShortestTile);
  load_kernel(reduce_splits<ColumnSum, DecodeSplits>);
}

void launch_kernels(const KernelShape& shape, const Params& params, cudaStream_t stream) {
  const auto [kernel, warp_bytes] = is_8_bit(params.weight_type)
                                        ? instance_for_8_bits(shape.side, shape.depth, shape.tile_rows)
                                        : instance_for(shape.side, shape.tile_rows);
  const auto row_tiles = static_cast<unsigned>(ceil_div(params.rows, shape.tile_rows));
  const GridShape grid{dim3(shape.ctas, row_tiles, shape.entries), dim3(32 * shape.warps),
                       static_cast<size_t>(shape.warps) * warp_bytes};
  launch_kernel(kernel, grid, stream, params);
  if (shape.split_columns == 0) return;
  const int64_t vectors = int64_t{shape.split_columns} * params.rows * shape.side / kVectorLength;
  launch_reduce<ColumnSum>(DecodeSplits{params, shape.side, static_cast<int>(shape.split_columns)}, vectors,
                           {shape.entries, 1}, 1, stream);
}

}  // namespace bsgemm::cuda::decode
