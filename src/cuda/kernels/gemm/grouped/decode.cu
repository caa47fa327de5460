// Family "decode": grouped products with a few rows in each group, which are bound by the weights' bandwidth. Each warp
// loads its share of a tile's sum straight into registers, and the warps of a CTA add their sums in shared memory.
#include "cuda/kernels/gemm/grouped/families.h"
#include "cuda/kernels/gemm/grouped/tiles.cuh"
#include "cuda/kernels/gemm/grouped/writer.cuh"
#include "cuda/parts/widen.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/ptx/sm80/memory.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::grouped {
namespace {

constexpr std::string_view kFamily = "decode";
constexpr int kWarps = 4, kCtasPerMultiprocessor = 4;
constexpr int kRows = kFragmentSide, kFragments = 2, kCols = kFragments * kFragmentSide;
/// In a step a warp takes one cache line of each column's weights, as two loads of 16 bytes by four lanes.
constexpr int kLineBytes = 128, kLoadBytes = 16, kLoads = kLineBytes / (4 * kLoadBytes);

/// Up to so many rows for each group on average. With more, a tiled kernel is quicker.
int64_t few_rows(const GroupedGemm& gemm, const Gpu& gpu) {
  if (is_8_bit(gemm.b.view.dtype)) return 96;  // The others must first widen the weights.
  // Hopper's streams weights about as fast, if it has enough of its larger tiles.
  return gpu.runs_sm90a && 2 * gemm.most_tiles(128, 256) >= gpu.multiprocessors ? 2 : kRows;
}

using Words = uint32_t[kLoadBytes / 4];

/// A sum's terms may come in any order, so a lane multiplies the neighbours that it has loaded as they are. It holds
/// two of the tile's rows and four of its columns, all eight apart.
template <int kWeightBytes>
struct Step {
  static constexpr int kRowLoads = 2 / kWeightBytes;  ///< For each load of weights.
  Words weights[kLoads][2 * kFragments] = {};
  Words rows[kLoads][2][kRowLoads] = {};

  /// From the `line`-th byte of the columns, which have `bytes`. A row whose address is 0 has zeros.
  __device__ __forceinline__ void load(const uint64_t* columns, const uint64_t* row_starts, int64_t line,
                                       int64_t bytes) {
#pragma unroll
    for (int load = 0; load < kLoads; load++) {
      const int64_t at = line + (4 * load + lane_index() % 4) * kLoadBytes;
      if (at >= bytes) continue;
#pragma unroll
      for (int i = 0; i < 2 * kFragments; i++) {
        load_global<Reuse::kOnceWithNeighbours>(weights[load][i], columns[i] + at);
      }
#pragma unroll
      for (int i = 0; i < 2 * kRowLoads; i++) {
        if (row_starts[i % 2] == 0) continue;
        load_global<Reuse::kOften>(rows[load][i % 2][i / 2], row_starts[i % 2] + at * kRowLoads + i / 2 * kLoadBytes);
      }
    }
  }

  /// `widen(words, pair)` gives two of a load's weights as Half.
  template <typename Half, typename Widen>
  __device__ __forceinline__ void multiply(FloatFragment (&sums)[kFragments], Widen widen) const {
#pragma unroll
    for (int n = 0; n < kLoads * kRowLoads * 2; n++) {
      const int load = n / (2 * kRowLoads), pair = n % (2 * kRowLoads) * 2;
      const Words &upper = rows[load][0][pair / 4], &lower = rows[load][1][pair / 4];
      const HalfFragment left = {upper[pair % 4], lower[pair % 4], upper[pair % 4 + 1], lower[pair % 4 + 1]};
#pragma unroll
      for (int j = 0; j < kFragments; j++) {
        const Words &first = weights[load][2 * j], &second = weights[load][2 * j + 1];
        const HalfFragment right = {widen(first, pair), widen(first, pair + 1), widen(second, pair),
                                    widen(second, pair + 1)};
        mma_16x16<Half>(sums[j], left, right);
      }
    }
  }
};

template <int kWeightBytes>
__device__ __forceinline__ void accumulate(const GroupedGemm& gemm, const GroupedTile& tile, int prefetched_steps,
                                           FloatFragment (&sums)[kFragments]) {
  const View &a = gemm.a.view, &b = gemm.b.view;
  const auto weights_of = [&](int in_tile) {
    const int64_t col = min(TileColumn::at<kFragmentSide>(gemm, tile.col, in_tile).in_b, int64_t{gemm.b.cols} - 1);
    return reinterpret_cast<uint64_t>(b.data) + (tile.group * b.batch_strides[0] + col * b.col_stride) * kWeightBytes;
  };
  const int64_t bytes = int64_t{tile.terms} * kWeightBytes;
  const int first_byte = warp_index() * kLineBytes;
  const uint64_t own_column = weights_of(lane_index());
  for (int step = 0; step < prefetched_steps; step++) {
    if (const int at = first_byte + step * kWarps * kLineBytes; at < bytes) prefetch_to_l2(own_column + at);
  }
  wait_then_launch_dependents();

  uint64_t columns[2 * kFragments], rows[2];
#pragma unroll
  for (int i = 0; i < 2 * kFragments; i++) columns[i] = shuffle(own_column, 8 * i + lane_index() / 4);
#pragma unroll
  for (int i = 0; i < 2; i++) {
    const int row = 8 * i + lane_index() / 4;
    const int32_t source = row < tile.rows ? gemm.a.source_of(tile.row + row) : -1;
    rows[i] = source < 0 ? 0 : reinterpret_cast<uint64_t>(a.data) + source * a.row_stride * 2;
  }
#pragma unroll 1
  for (int64_t line = first_byte; line < bytes; line += kWarps * kLineBytes) {
    Step<kWeightBytes> step;
    step.load(columns, rows, line, bytes);
    switch_half_type(a.dtype, [&]<typename Half>(Half) BSGEMM_INLINED {
      if constexpr (kWeightBytes == 2) {
        step.template multiply<Half>(sums, [](const Words& words, int pair) { return words[pair]; });
      } else {
        switch_8_bit_type(b.dtype, [&]<DType kType>(TypeConstant<kType>) BSGEMM_INLINED {
          step.template multiply<Half>(
              sums, [](const Words& words, int pair) { return widen_pair<Half, kType>(words[pair / 2], pair % 2); });
        });
      }
    });
  }
}

/// After another of these kernels, which lets it start only once `ends` are complete, it may have `prefetched_steps`:
/// it finds its first tile and prefetches weights before it waits, so memory stays busy from one product to the next.
__global__ void __launch_bounds__(32 * kWarps, kCtasPerMultiprocessor)
    grouped_decode(const __grid_constant__ GroupedGemm gemm, int prefetched_steps) {
  // NOLINTNEXTLINE(bugprone-dynamic-static-initializers): shared memory has no initialiser.
  __shared__ float warp_sums[kWarps][kFragments][8][32];
  if (prefetched_steps == 0) wait_then_launch_dependents();
  TileWalk<kRows, kCols, uint32_t> walk;
#pragma unroll 1
  for (GroupedTile tile{}; walk.next(gemm, tile);) {
    FloatFragment sums[kFragments] = {};
    if (is_8_bit(gemm.b.view.dtype)) {
      accumulate<1>(gemm, tile, prefetched_steps, sums);
    } else {
      accumulate<2>(gemm, tile, prefetched_steps, sums);
    }
    prefetched_steps = 0;
    const int warp = warp_index();
    __syncthreads();
#pragma unroll
    for (int n = 0; n < kFragments * 8; n++) warp_sums[warp][n / 8][n % 8][lane_index()] = sums[n / 8][n % 8];
    __syncthreads();
    if (warp >= gemm.out_cols_of(kCols) / kFragmentSide) continue;
    const auto total = [&](int fragment) {
      FloatFragment sum = {};
#pragma unroll
      for (int n = 0; n < kWarps * 8; n++) sum[n % 8] += warp_sums[n / 8][fragment][n % 8][lane_index()];
      return as_vector(sum);
    };
    const Vector<float> first = total(warp), second = total(1);
    if (vector_row() < tile.rows) {
      GroupedWriter<float, true>(gemm).write(tile.group, tile.row + vector_row(),
                                             tile.col + warp * kFragmentSide + vector_col(), first, second);
    }
    __syncwarp();
  }
  wait_for_prior_grid();
}

class DecodeFamily final : public GroupedFamily {
 public:
  explicit DecodeFamily(const Gpu& gpu) : gpu_(gpu) {}

  [[nodiscard]] std::optional<Choice> choose(const GroupedCall& call) const override {
    const GroupedGemm& gemm = call.gemm;
    const View& weights = gemm.b.view;
    if (gemm.sums_rows || !is_16_bit_float(gemm.a.view.dtype) || !gemm.fits_32_bits(kRows, kCols)) return std::nullopt;
    if (!has_aligned_rows(gemm.a.view, kLoadBytes) || !has_aligned_rows(transposed(weights), kLoadBytes) ||
        gemm.a.cols % (kLoadBytes / size_of(weights.dtype)) != 0) {
      return std::nullopt;
    }
    const int64_t few = std::max<int64_t>(kRows, gemm.groups * few_rows(gemm, gpu_));
    if (gemm.rows > few && !find_hint(call.preferences.kernel_hint, kFamily, call.called_as)) return std::nullopt;
    return Choice{{.family = kFamily,
                   .variant = "16x32",
                   .tile_rows = kRows,
                   .tile_cols = kCols,
                   .launches = 1,
                   .tensor_cores = true}};
  }

  void launch(const GroupedCall& call, const Choice& /*choice*/, const Launch& launch) const override {
    // It gains nothing for 8-bit weights.
    const int steps = is_8_bit(call.gemm.b.view.dtype) ? 0 : 2;
    const unsigned ctas =
        persistent_ctas(call.gemm.most_tiles(kRows, kCols), kCtasPerMultiprocessor * gpu_.multiprocessors);
    launch_kernel(grouped_decode, {ctas, 32 * kWarps}, launch.stream, call.gemm, call.follows == kFamily ? steps : 0);
  }

 private:
  const Gpu& gpu_;
};

}  // namespace

std::unique_ptr<GroupedFamily> make_decode(const Gpu& gpu) { return std::make_unique<DecodeFamily>(gpu); }

}  // namespace bsgemm::cuda::grouped
