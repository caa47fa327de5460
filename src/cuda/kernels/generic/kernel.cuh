// The generic kernel, written once over a policy that multiplies and accumulates.
#pragma once

#include <cstdint>

#include "cuda/kernels/generic/operand_loader.cuh"
#include "cuda/kernels/generic/params.h"
#include "cuda/kernels/generic/tile.cuh"
#include "cuda/parts/element_writer.cuh"
#include "cuda/ptx/sm80/grid.cuh"

namespace bsgemm::cuda::generic {

/// A CTA's shared memory, and the phases of a tile. Every thread of the CTA goes through each.
template <typename Policy, int kShape>
class TileEngine : WarpGrid<kTileShapes, kShape> {
 public:
  using Real = Policy::Real;

  __device__ __forceinline__ void run(const TiledProduct& work, int64_t index) {
    if (threadIdx.x == 0) locate_tile(tile_, work, index, kRows, kCols);
    __syncthreads();
    Accumulator accumulator;
    // Two loops, since in one the compiler moves loaded values between registers, and so waits for them too early.
    if (work.a.wide && work.b.wide) {
      accumulate<true>(work, accumulator);
    } else {
      accumulate<false>(work, accumulator);
    }
    __syncthreads();  // The sums take the shared-memory tiles' memory.
    accumulator.store(&memory_.sums[warp_k()][warp_col()][warp_row()], kSumsPitch);
    __syncthreads();
    write(work);
    __syncthreads();
  }

 private:
  using Grid = WarpGrid<kTileShapes, kShape>;
  using Grid::kCols, Grid::kDepth, Grid::kRows, Grid::kWarpDepth, Grid::kWarpsAlongK, Grid::kWarpCols, Grid::kWarpRows;
  using Grid::warp_k, Grid::warp_col, Grid::warp_row;
  static constexpr int kSumsPitch = kRows + kWidestVector<Real>;
  /// Every thread lists one term at a time, and a list is written while the one before it is still read.
  static constexpr int kListed = 2 * kThreads;

  using Accumulator = Policy::template Accumulator<kWarpRows, kWarpCols>;
  using SmemTileA = SmemTile<Real, kRows, kDepth>;
  using SmemTileB = SmemTile<Real, kCols, kDepth>;
  struct Stage {
    SmemTileA a;
    SmemTileB b;
  };

  __device__ static int list_index(int64_t term) { return static_cast<int>(static_cast<uint32_t>(term) % kListed); }

  /// Each round stores one step, then multiplies it while the next step's loads are in flight. The first round only
  /// starts loads. With two stages, one barrier a round is enough.
  template <bool kWide>
  __device__ __forceinline__ void accumulate(const TiledProduct& work, Accumulator& accumulator) {
    const Product& product = work.product;
    const int64_t terms = tile_.terms;
    OperandLoader<Real, kRows, kDepth, kWide> a;
    OperandLoader<Real, kCols, kDepth, kWide> b;
    for (int64_t next = 0; next < terms + kDepth; next += kDepth) {
      const int listed = list_index(next - kDepth);
      Stage& stage = memory_.stages[listed / kDepth % 2];
      if (next > 0) {
        a.stash(product.a, work.a, stage.a, [](Real value, int /*term*/) { return Policy::round_input(value); });
        b.stash(product.b, work.b, stage.b,
                [&](Real value, int term) { return Policy::round_input(value * gates_[listed + term]); });
      }
      if (list_index(next) % kThreads == 0) list_term(work, next + threadIdx.x);
      __syncthreads();
      if (next < terms) {
        a.fetch(product.a, work.a, a_offsets_ + list_index(next), tile_.live_rows);
        b.fetch(product.b, work.b, b_offsets_ + list_index(next), tile_.live_cols);
      }
      if (next > 0) multiply(stage, accumulator);
    }
  }

  __device__ __forceinline__ void list_term(const TiledProduct& work, int64_t index) {
    const Term<Real> term = term_of(work, tile_, index);
    a_offsets_[list_index(index)] = term.a;
    b_offsets_[list_index(index)] = term.b;
    gates_[list_index(index)] = term.gate;
  }

  __device__ __forceinline__ static void multiply(const Stage& stage, Accumulator& accumulator) {
#pragma unroll 1
    for (int term = warp_k() * kWarpDepth; term < (warp_k() + 1) * kWarpDepth; term += 8) {
      accumulator.add_eight(&stage.a.at[term][warp_row()], SmemTileA::kPitch, &stage.b.at[term][warp_col()],
                            SmemTileB::kPitch);
    }
  }

  [[nodiscard]] __device__ __forceinline__ Real product_at(int row, int col) const {
    // Padding was multiplied by zero, which an infinity in the other operand turns into NaN.
    if (row >= tile_.live_rows || col >= tile_.live_cols) return 0;
    Real sum = memory_.sums[0][col][row ^ 1];
#pragma unroll
    for (int s = 1; s < kWarpsAlongK; s++) sum += memory_.sums[s][col][row ^ 1];
    return sum * tile_.scale;
  }

  /// Lanes follow the output's order, with several loads of the addend in flight.
  __device__ __forceinline__ void write(const TiledProduct& work) const {
    constexpr int kInFlight = 2;
    static_assert(kRows * kCols % (kInFlight * kThreads) == 0);
    const Product& product = work.product;
    const ElementWriter<Real> writer(product.out, product.epilogue, product.batch, tile_.entry,
                                     {tile_.block, tile_.row, tile_.col});
    const auto for_each_element = [&](unsigned first, auto visit) {
#pragma unroll
      for (int i = 0; i < kInFlight; i++) {
        const unsigned element = first + i * kThreads;
        const auto row = static_cast<int>(work.out_column_major ? element % kRows : element / kCols);
        const auto col = static_cast<int>(work.out_column_major ? element / kRows : element % kCols);
        if (row < tile_.rows && col < tile_.cols) visit(i, row, col);
      }
    };
#pragma unroll 1
    for (auto first = static_cast<int>(threadIdx.x); first < kRows * kCols; first += kInFlight * kThreads) {
      Real addends[kInFlight] = {};
      for_each_element(first, [&](int i, int row, int col) { addends[i] = writer.read_addend(row, col); });
      for_each_element(first,
                       [&](int i, int row, int col) { writer.write(row, col, product_at(row, col), addends[i]); });
    }
  }

  union {
    Stage stages[2];
    Real sums[kWarpsAlongK][kCols][kSumsPitch];
  } memory_;
  int64_t a_offsets_[kListed], b_offsets_[kListed];
  Real gates_[kListed];
  Tile<Real> tile_;
};

template <typename Policy, int kShape>
__global__ void __launch_bounds__(kThreads, sizeof(typename Policy::Real) == 8 || kTileShapes[kShape].cols > 64 ? 2 : 3)
    tiled_product(const __grid_constant__ TiledProduct work) {
  auto& engine = in_shared_memory<TileEngine<Policy, kShape>>();
  launch_dependents_then_wait();
  for (int64_t index = blockIdx.x; index < work.tiles; index += gridDim.x) engine.run(work, index);
}

/// The policy's kernel for one of the first kShapes shapes.
template <typename Policy, int kShapes>
TiledKernel kernel_for_shape(int shape) {
  if constexpr (kShapes > 1) {
    if (shape < kShapes - 1) return kernel_for_shape<Policy, kShapes - 1>(shape);
  }
  return {tiled_product<Policy, kShapes - 1>, sizeof(TileEngine<Policy, kShapes - 1>)};
}

}  // namespace bsgemm::cuda::generic
