// Family "simt": grouped products of any type, shape and strides, without tensor cores.
#include "cuda/kernels/gemm/grouped/families.h"
#include "cuda/kernels/gemm/grouped/tiles.cuh"
#include "cuda/kernels/gemm/grouped/writer.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::grouped {
namespace {

constexpr int kThreads = 256, kCtasPerMultiprocessor = 2;
constexpr int kDepth = 16;
/// A thread has a vector of each of the tile's two runs of columns.
constexpr int kRun = 64, kCols = 2 * kRun, kThreadsAcross = kRun / kVectorLength;

template <typename Real>
constexpr int kThreadRows = 16 / static_cast<int>(sizeof(Real));
template <typename Real>
constexpr int kRows = kThreads / kThreadsAcross * kThreadRows<Real>;

/// One step of an operand in shared memory, with the tile's rows or columns as its side.
template <typename Real, int kSide>
struct alignas(16) SmemStep {
  Real at[kDepth][kSide + kThreadRows<Real>];
};

/// The one vector of a step that a thread loads. It runs along the terms, or along the side.
template <typename Real, int kSide>
struct StepVector {
  bool along_terms;
  int side, term;
  Vector<Real> values;

  __device__ explicit StepVector(bool runs_along_terms) : along_terms(runs_along_terms) {
    const int in_line = (along_terms ? kDepth : kSide) / kVectorLength;
    const int line = static_cast<int>(threadIdx.x) / in_line;
    const int along = static_cast<int>(threadIdx.x) % in_line * kVectorLength;
    side = along_terms ? line : along;
    term = along_terms ? along : line;
  }

  /// The first `count` values from a place in the view, and zeros for the others or for row -1.
  __device__ __forceinline__ void load(const View& view, int32_t group, int64_t row, int64_t col, int count) {
    values = {};
    if (row < 0 || count == 0) return;
    values = load_vector<Real>(view, group * view.batch_strides[0] + place_offset(view, {0, row, col}), {0, count});
  }

  __device__ __forceinline__ void store(SmemStep<Real, kSide>& step) const {
    if (side >= kSide || term >= kDepth) return;
#pragma unroll
    for (int i = 0; i < kVectorLength; i++) {
      (along_terms ? step.at[term + i][side] : step.at[term][side + i]) = values.at[i];
    }
  }
};

struct SimtParams {
  GroupedGemm gemm;
  View b_lines;  ///< b, or its transpose if its vectors run along the terms.
  bool b_along_terms = false;
  bool writes_rest = false;  ///< Whether the tiles are those past the last group, whose sums have no terms.
};

/// As TileWalk, for the rows past the last group.
template <int kTileRows>
class RestWalk {
 public:
  __device__ __forceinline__ bool next(const GroupedGemm& gemm, GroupedTile& tile) {
    if (first_row_ < 0) {
      first_row_ = 0;
      for (uint32_t group = lane_index(); group < gemm.groups; group += 32) {
        first_row_ = max(first_row_, clamped_end(gemm, group));
      }
      first_row_ = reduce_lanes(32, first_row_, [](int32_t a, int32_t b) { return max(a, b); });
    }
    const int32_t across = gemm.tiles_across(kCols);
    const int64_t row = first_row_ + index_ / across * kTileRows;
    tile = {.row = static_cast<int32_t>(row),
            .col = static_cast<int32_t>(index_ % across) * gemm.out_cols_of(kCols),
            .rows = clipped(row, kTileRows, gemm.rows)};
    index_ += gridDim.x;
    return tile.rows > 0;
  }

 private:
  int64_t index_ = blockIdx.x;
  int32_t first_row_ = -1;
};

template <typename Real>
__device__ __forceinline__ void load_a(const GroupedGemm& gemm, const GroupedTile& tile, int64_t done,
                                       StepVector<Real, kRows<Real>>& a) {
  const int64_t term = done + a.term;
  const bool exists = a.side < tile.rows && a.term < kDepth && term < tile.terms;
  const int64_t along_side = int64_t{tile.row} + a.side, along_terms = tile.first_term + term;
  a.load(gemm.a.view, 0, exists ? gemm.a.source_of(static_cast<int32_t>(a.along_terms ? along_side : along_terms)) : -1,
         a.along_terms ? along_terms : along_side,
         a.along_terms ? clipped(term, kVectorLength, tile.terms) : clipped(a.side, kVectorLength, tile.rows));
}

template <typename Real>
__device__ __forceinline__ void load_b(const SimtParams& params, const GroupedTile& tile, int64_t done,
                                       StepVector<Real, kCols>& b) {
  const GroupedGemm& gemm = params.gemm;
  const int64_t term = done + b.term;
  const TileColumn col = TileColumn::at<kRun>(gemm, tile.col, b.side);
  int64_t line = -1;
  if (term < tile.terms && col.in_out < gemm.out_cols()) {
    line = b.along_terms ? col.in_b : gemm.b.source_of(static_cast<int32_t>(tile.first_term + term));
  }
  b.load(
      params.b_lines, tile.group, line, b.along_terms ? term : col.in_b,
      b.along_terms ? clipped(term, kVectorLength, tile.terms) : clipped(col.in_out, kVectorLength, gemm.out_cols()));
}

template <typename Real, int kOwnRows>
__device__ __forceinline__ void write_sums(const GroupedGemm& gemm, const GroupedTile& tile, int own_row, int own_col,
                                           const Real (&sums)[kOwnRows][2 * kVectorLength]) {
  const GroupedWriter<Real, false> writer(gemm);
#pragma unroll 1
  for (int index = 0; index < 2 * min(kOwnRows, tile.rows - own_row); index += gemm.gated ? 2 : 1) {
    Vector<Real> first, second;
#pragma unroll
    for (int n = 0; n < kOwnRows * 2 * kVectorLength; n++) {
      const Real sum = sums[n / (2 * kVectorLength)][n % (2 * kVectorLength)];
      if (n / kVectorLength == index) first.at[n % kVectorLength] = sum;
      if (n / kVectorLength % 2 == 1 && n / kVectorLength == index + 1) second.at[n % kVectorLength] = sum;
    }
    writer.write(tile.group, tile.row + own_row + index / 2, int64_t{tile.col} + own_col + index % 2 * kRun, first,
                 second);
  }
}

template <typename Real>
__global__ void __launch_bounds__(kThreads, kCtasPerMultiprocessor)
    grouped_simt(const __grid_constant__ SimtParams params) {
  constexpr int kOwnRows = kThreadRows<Real>;
  // NOLINTBEGIN(bugprone-dynamic-static-initializers): shared memory has no initialiser.
  __shared__ SmemStep<Real, kRows<Real>> a_step;
  __shared__ SmemStep<Real, kCols> b_step;
  // NOLINTEND(bugprone-dynamic-static-initializers)
  const GroupedGemm& gemm = params.gemm;
  const int own_row = static_cast<int>(threadIdx.x) / kThreadsAcross * kOwnRows;
  const int own_col = static_cast<int>(threadIdx.x) % kThreadsAcross * kVectorLength;
  launch_dependents_then_wait();
  TileWalk<kRows<Real>, kCols, int64_t> walk;
  RestWalk<kRows<Real>> rest;
#pragma unroll 1
  for (GroupedTile tile{}; params.writes_rest ? rest.next(gemm, tile) : walk.next(gemm, tile);) {
    Real sums[kOwnRows][2 * kVectorLength] = {};
#pragma unroll 1
    for (int64_t done = 0; done < tile.terms; done += kDepth) {
      StepVector<Real, kRows<Real>> a(!gemm.sums_rows);
      StepVector<Real, kCols> b(params.b_along_terms);
      load_a(gemm, tile, done, a);
      load_b(params, tile, done, b);
      __syncthreads();
      a.store(a_step);
      b.store(b_step);
      __syncthreads();
#pragma unroll 4
      for (int term = 0; term < kDepth; term++) {
#pragma unroll
        for (int j = 0; j < 2 * kVectorLength; j++) {
          const Real right = b_step.at[term][own_col + j / kVectorLength * kRun + j % kVectorLength];
#pragma unroll
          for (int i = 0; i < kOwnRows; i++) sums[i][j] = fma(a_step.at[term][own_row + i], right, sums[i][j]);
        }
      }
    }
    write_sums(gemm, tile, own_row, own_col, sums);
    __syncwarp();
  }
}

void launch_simt(const SimtParams& params, const Gpu& gpu, cudaStream_t stream) {
  const bool fp64 = params.gemm.a.view.dtype == DType::kF64;
  const double tiles = params.gemm.most_tiles(fp64 ? kRows<double> : kRows<float>, kCols);
  launch_kernel(fp64 ? grouped_simt<double> : grouped_simt<float>,
                {persistent_ctas(tiles, kCtasPerMultiprocessor * gpu.multiprocessors), kThreads}, stream, params);
}

class SimtFamily final : public GroupedFamily {
 public:
  explicit SimtFamily(const Gpu& gpu) : gpu_(gpu) {}

  [[nodiscard]] std::optional<Choice> choose(const GroupedCall& call) const override {
    const bool fp64 = call.gemm.a.view.dtype == DType::kF64;
    return Choice{{.family = "simt",
                   .variant = fp64 ? "64x128" : "128x128",
                   .tile_rows = fp64 ? kRows<double> : kRows<float>,
                   .tile_cols = kCols,
                   .launches = 1}};
  }

  void launch(const GroupedCall& call, const Choice& /*choice*/, const Launch& launch) const override {
    const GroupedGemm gemm = with_row_major_output(call.gemm);
    const bool along_terms = !gemm.sums_rows && is_column_major(gemm.b.view);
    launch_simt({gemm, along_terms ? transposed(gemm.b.view) : gemm.b.view, along_terms}, gpu_, launch.stream);
  }

 private:
  const Gpu& gpu_;
};

}  // namespace

std::unique_ptr<GroupedFamily> make_simt(const Gpu& gpu) { return std::make_unique<SimtFamily>(gpu); }

void launch_rest(const GroupedGemm& gemm, const Gpu& gpu, cudaStream_t stream) {
  SimtParams params{.gemm = gemm, .writes_rest = true};
  params.gemm.scale = params.gemm.epilogue.bias = {};
  launch_simt(params, gpu, stream);
}

}  // namespace bsgemm::cuda::grouped
