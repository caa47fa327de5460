// The generic kernel, which computes in fp32 or fp64.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "cuda/kernels/generic/accumulator.cuh"
#include "cuda/kernels/generic/params.h"
#include "cuda/kernels/generic/tile.cuh"
#include "cuda/parts/epilogue.cuh"
#include "cuda/ptx/sm80/grid.cuh"

namespace bsgemm::cuda::generic {

/// One step of an operand in shared memory. The padding keeps rows 16-byte aligned and spreads them over the banks.
template <typename Real, int kSide, int kDepth>
struct alignas(16) SmemTile {
  static constexpr int kPitch = kSide + kWidestVector<Real>;
  Real at[kDepth][kPitch];
};

/// A warp's lanes follow the direction in which memory runs, so that its loads coalesce in either order. A thread loads
/// vectors of neighbours in memory: single elements, or if kWide, up to 16 bytes of them.
template <typename Real, int kSide, int kDepth, bool kWide>
class OperandLoader {
 public:
  /// Starts the loads of the terms at `offsets`. Only the first `live` rows or columns are read; the rest are zero.
  __device__ __forceinline__ void fetch(const View& view, const OperandOrder& order, const int64_t* offsets, int live) {
    in_order(order, [&]<typename Walker>(Walker /*walk*/) {
      if constexpr (kReads16Bits) {
        if (view.dtype != DType::kF32) {
          fetch_as<Walker>(static_cast<const uint16_t*>(view.data), order.side_stride, offsets, live);
          return;
        }
      }
      fetch_as<Walker>(static_cast<const Real*>(view.data), order.side_stride, offsets, live);
    });
  }

  /// Waits for the loads, and stores `finish(value, term)` of each. A vector's terms all go by its first.
  template <typename Finish>
  __device__ __forceinline__ void stash(const View& view, const OperandOrder& order,
                                        SmemTile<Real, kSide, kDepth>& smem_tile, Finish finish) {
    if constexpr (kReads16Bits) widen(view.dtype);
    in_order(order, [&]<typename Walker>(Walker /*walk*/) {
#pragma unroll
      for (int i = 0; i < kVectors; i++) {
        Values vector;
#pragma unroll
        for (int j = 0; j < kWidth; j++) vector.at[j] = finish(vectors_[i].at[j], Walker::term(i));
        Walker::store(smem_tile, i, vector);
      }
    });
  }

 private:
  static constexpr bool kReads16Bits = std::is_same_v<Real, float> && !kWide;
  static constexpr int kWidth = kWide ? std::min(kSide * kDepth / kThreads, kWidestVector<Real>) : 1;
  static constexpr int kVectors = kSide * kDepth / kThreads / kWidth;
  static_assert(kThreads % kSide == 0 && kThreads % kDepth == 0 && kVectors > 0);
  using Values = AlignedArray<Real, kWidth>;

  /// Where a thread's i-th vector starts.
  template <bool kTermsAdjacent>
  struct Walk {
    static constexpr int kLanes = (kTermsAdjacent ? kDepth : kSide) / kWidth;  ///< On one line of memory.
    static constexpr int kSideStep = kTermsAdjacent ? kThreads / kLanes : 0;

    __device__ static int along() { return static_cast<int>(threadIdx.x % kLanes) * kWidth; }
    __device__ static int line(int i) { return static_cast<int>(threadIdx.x / kLanes) + i * (kThreads / kLanes); }
    __device__ static int side(int i) { return kTermsAdjacent ? line(i) : along(); }
    __device__ static int term(int i) { return kTermsAdjacent ? along() : line(i); }

    __device__ __forceinline__ static void store(SmemTile<Real, kSide, kDepth>& smem_tile, int i,
                                                 const Values& vector) {
      if constexpr (kTermsAdjacent) {
#pragma unroll
        for (int j = 0; j < kWidth; j++) smem_tile.at[term(i) + j][side(i)] = vector.at[j];
      } else {
        *reinterpret_cast<Values*>(&smem_tile.at[term(i)][side(i)]) = vector;
      }
    }
  };

  template <typename Body>
  __device__ __forceinline__ static void in_order(const OperandOrder& order, Body body) {
    if (order.terms_adjacent) {
      body(Walk<true>{});
    } else {
      body(Walk<false>{});
    }
  }

  /// 16-bit values stay as bits for now: converting one would wait for its load.
  template <typename Walker, typename Stored>
  __device__ __forceinline__ void fetch_as(const Stored* data, int64_t side_stride, const int64_t* offsets, int live) {
    const Stored* side = data + Walker::side(0) * side_stride;
#pragma unroll
    for (int i = 0; i < kVectors; i++) {
      const int64_t offset = offsets[Walker::term(i)];
      vectors_[i] = {};
      if (offset != kNoTerm && Walker::side(i) < live) {
        if constexpr (std::is_same_v<Stored, uint16_t>) {
          vectors_[i] = {__uint_as_float(side[offset])};
        } else {
          vectors_[i] = *reinterpret_cast<const Values*>(side + offset);
        }
      }
      side += Walker::kSideStep * side_stride;
    }
  }

  __device__ __forceinline__ void widen(DType dtype) {
    if (dtype == DType::kF32) return;
#pragma unroll
    for (Values& vector : vectors_) {
      const auto bits = static_cast<uint16_t>(__float_as_uint(vector.at[0]));
      vector.at[0] =
          dtype == DType::kF16 ? __half2float(__ushort_as_half(bits)) : __uint_as_float(uint32_t{bits} << 16U);
    }
  }

  Values vectors_[kVectors];
};

/// A CTA's shared memory, and the phases of a tile. Every thread of the CTA goes through each.
template <typename Real, int kShape>
class TileEngine : WarpGrid<kShape> {
 public:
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
  using Grid = WarpGrid<kShape>;
  using Grid::kCols, Grid::kDepth, Grid::kRows, Grid::kWarpDepth, Grid::kWarpsAlongK, Grid::kWarpCols, Grid::kWarpRows;
  using Grid::warp_k, Grid::warp_col, Grid::warp_row;
  static constexpr int kSumsPitch = kRows + kWidestVector<Real>;
  /// Every thread lists one term at a time, and a list is written while the one before it is still read.
  static constexpr int kListed = 2 * kThreads;

  using Accumulator = FmaAccumulator<Real, kWarpRows, kWarpCols>;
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
        a.stash(product.a, work.a, stage.a, [](Real value, int /*term*/) { return value; });
        b.stash(product.b, work.b, stage.b, [&](Real value, int term) { return value * gates_[listed + term]; });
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

template <typename Real, int kShape>
__global__ void __launch_bounds__(kThreads, sizeof(Real) == 8 || kTileShapes[kShape].cols > 64 ? 2 : 3)
    tiled_product(const __grid_constant__ TiledProduct work) {
  auto& engine = in_shared_memory<TileEngine<Real, kShape>>();
  launch_dependents_then_wait();
  for (int64_t index = blockIdx.x; index < work.tiles; index += gridDim.x) engine.run(work, index);
}

/// The kernel for one of the first kShapes shapes.
template <typename Real, int kShapes>
TiledKernel kernel_for_shape(int shape) {
  if constexpr (kShapes > 1) {
    if (shape < kShapes - 1) return kernel_for_shape<Real, kShapes - 1>(shape);
  }
  return {tiled_product<Real, kShapes - 1>, sizeof(TileEngine<Real, kShapes - 1>)};
}

}  // namespace bsgemm::cuda::generic
