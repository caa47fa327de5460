// The mma kernel: the generic kernel's tiles on 16-bit tensor cores, with no instruction newer than sm_80's.
#include "cuda/kernels/generic/mma_smem_tile.cuh"
#include "cuda/kernels/generic/tile.cuh"
#include "cuda/parts/epilogue.cuh"
#include "cuda/parts/static_switch.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/ptx/sm80/mma.cuh"

namespace bsgemm::cuda::generic {
namespace {

/// A CTA's shared memory, and the phases of a tile. Every thread of the CTA goes through each.
template <int kShape>
class MmaEngine : WarpGrid<kMmaShapes, kShape> {
 public:
  __device__ __forceinline__ void run(const TiledProduct& work, int64_t index) {
    if (threadIdx.x == 0) locate_tile(tile_, work, index, kRows, kCols);
    __syncthreads();
    Sums sums = {};
    accumulate(work, sums);
    __syncthreads();  // The sums take the shared-memory tiles' memory.
    store(work, sums);
    __syncthreads();
    write(work);
    __syncthreads();
  }

 private:
  using Grid = WarpGrid<kMmaShapes, kShape>;
  using Grid::kCols, Grid::kDepth, Grid::kRows, Grid::kWarpDepth, Grid::kWarpsAlongK, Grid::kWarpCols, Grid::kWarpRows;
  using SmemTileA = MmaSmemTile<kRows, kDepth>;
  using SmemTileB = MmaSmemTile<kCols, kDepth>;
  using Sums = FloatFragment[kWarpRows / kFragmentSide][kWarpCols / kFragmentSide];

  static constexpr int kStageBytes = SmemTileA::kBytes + SmemTileB::kBytes;
  /// Every thread lists one slice at a time, and a list is written while the one before it is still read.
  static constexpr int kListed = 2 * kThreads;
  static constexpr int kSumsPadding = 4;
  static constexpr int kPlaneSums = kRows * kCols + kSumsPadding * std::max(kRows, kCols);

  /// Each round starts the copies of one step, and multiplies the one that was started kMmaStages - 1 rounds before.
  __device__ __forceinline__ void accumulate(const TiledProduct& work, Sums& sums) {
    const SmemTileA a(work.product.a, work.a, tile_.live_rows);
    const SmemTileB b(work.product.b, work.b, tile_.live_cols);
    const int64_t terms = tile_.terms;
    const auto memory = warp_uniform(static_cast<uint32_t>(__cvta_generic_to_shared(memory_.stages)));
    const uint32_t left = SmemTileA::template fragment_at<false>(work.a, Grid::warp_row(), Grid::warp_k() * kWarpDepth);
    const uint32_t right = SmemTileB::template fragment_at<true>(work.b, Grid::warp_col(), Grid::warp_k() * kWarpDepth);
    uint32_t stage = 0;
#pragma unroll 1
    for (int64_t next = 0; next < terms + (kMmaStages - 1) * kDepth; next += kDepth) {
      const uint32_t listed = static_cast<uint32_t>(next) / kSliceTerms % kListed;
      if (listed % kThreads == 0) {
        const Term<float> term = term_of(work, tile_, next + int64_t{threadIdx.x} * kSliceTerms);
        slices_[listed + threadIdx.x] =
            term.a == kNoTerm ? Slice{} : Slice{term.a, term.b, min(term.even_terms, kSliceTerms)};
      }
      cp_async_wait<kMmaStages - 2>();
      __syncthreads();
      if (next < terms) {
        a.fetch(memory + stage * kStageBytes, slices_ + listed, &Slice::a);
        b.fetch(memory + stage * kStageBytes + SmemTileA::kBytes, slices_ + listed, &Slice::b);
      }
      cp_async_commit();
      stage = stage + 1 == kMmaStages ? 0 : stage + 1;
      if (next < (kMmaStages - 1) * kDepth) continue;
      const uint32_t at = memory + stage * kStageBytes;
      static_switch(work.product.a.dtype == DType::kBF16, work.a.terms_adjacent, work.b.terms_adjacent,
                    [&](auto half, auto a_order, auto b_order) BSGEMM_INLINED {
                      multiply<decltype(half), a_order, b_order>(at + left, at + SmemTileA::kBytes + right, sums);
                    });
    }
  }

  /// Each slice's fragments are loaded before the one ahead of it is multiplied.
  template <typename Half, bool kATermsAdjacent, bool kBTermsAdjacent>
  __device__ __forceinline__ static void multiply(uint32_t first_left, uint32_t first_right, Sums& sums) {
    constexpr int kDown = kWarpRows / kFragmentSide, kAcross = kWarpCols / kFragmentSide;
    constexpr int kSlices = kWarpDepth / kSliceTerms;
    HalfFragment left[2][kDown], right[2][kAcross];
#pragma unroll
    for (int k = 0; k <= kSlices; k++) {
      if (k < kSlices) {
        SmemTileA::template load<kATermsAdjacent>(left[k % 2], first_left, k * kSliceTerms);
        SmemTileB::template load<kBTermsAdjacent>(right[k % 2], first_right, k * kSliceTerms);
      }
      if (k == 0) continue;
#pragma unroll
      for (int n = 0; n < kDown * kAcross; n++) {
        mma_16x16<Half>(sums[n / kAcross][n % kAcross], left[(k - 1) % 2][n / kAcross],
                        right[(k - 1) % 2][n % kAcross]);
      }
    }
  }

  /// In the output's order.
  __device__ __forceinline__ void store(const TiledProduct& work, const Sums& sums) {
    const int row_step = work.out_column_major ? 1 : kCols + kSumsPadding;
    const int col_step = work.out_column_major ? kRows + kSumsPadding : 1;
    float* corner = memory_.sums[Grid::warp_k()] + (Grid::warp_row() + fragment_row(0)) * row_step +
                    (Grid::warp_col() + fragment_col(0)) * col_step;
#pragma unroll
    for (int row = 0; row < kWarpRows; row += 8) {
#pragma unroll
      for (int n = 0; n < kWarpCols / 4; n++) {
        const int col = n / 2 * 8 + n % 2;
        corner[row * row_step + col * col_step] =
            sums[row / kFragmentSide][col / kFragmentSide][col / 8 % 2 * 4 + row / 8 % 2 * 2 + n % 2];
      }
    }
  }

  /// A column-major output comes transposed, with its epilogue, so lines are always the view's rows.
  __device__ __forceinline__ void write(const TiledProduct& work) const {
    const bool turned = work.out_column_major;
    const int length = turned ? kRows : kCols;
    const int lines = turned ? tile_.cols : tile_.rows, live_lines = turned ? tile_.live_cols : tile_.live_rows;
    const int along = static_cast<int>(threadIdx.x) * kVectorLength & (length - 1);
    const VectorPart part{0, min((turned ? tile_.rows : tile_.cols) - along, kVectorLength)};
    const int live = (turned ? tile_.live_rows : tile_.live_cols) - along;
    const View& out = work.product.out;
    if (part.last <= 0) return;
    const auto offset_in = [&](const View& view, int line) {
      const Place place{tile_.block, (turned ? tile_.col : tile_.row) + line, (turned ? tile_.row : tile_.col) + along};
      return tile_.entry * view.batch_strides[0] + place_offset(view, place);
    };
    const auto for_each_vector = [&, scale = tile_.scale](auto visit) BSGEMM_INLINED {
#pragma unroll 1
      for (int line = static_cast<int>(threadIdx.x) * kVectorLength / length; line < lines;
           line += kThreads * kVectorLength / length) {
        Vector<float> values = add_along_k(line * (length + kSumsPadding) + along);
        // Padding was multiplied by zero, which an infinity in the other operand turns into NaN.
#pragma unroll
        for (int i = 0; i < kVectorLength; i++) values.at[i] = line < live_lines && i < live ? values.at[i] * scale : 0;
        visit(line, values);
      }
    };
    if (work.only_rounds) {
      for_each_vector([&, first = offset_in(out, 0)](int line, const Vector<float>& values) {
        store_vector(out, first + line * out.row_stride, part, values);
      });
      return;
    }
    const VectorWriter writer(out, work.product.epilogue);
    for_each_vector([&](int line, const Vector<float>& values) {
      writer.write([&](const View& view) { return offset_in(view, line); }, part, values);
    });
  }

  [[nodiscard]] __device__ __forceinline__ Vector<float> add_along_k(int at) const {
    Vector<float> values = load_aligned(memory_.sums[0] + at);
#pragma unroll
    for (int warp_k = 1; warp_k < kWarpsAlongK; warp_k++) {
      const Vector<float> vector = load_aligned(memory_.sums[warp_k] + at);
#pragma unroll
      for (int i = 0; i < kVectorLength; i++) values.at[i] += vector.at[i];
    }
    return values;
  }

  union alignas(128) {
    char stages[kMmaStages * kStageBytes];
    float sums[kWarpsAlongK][kPlaneSums];
  } memory_;
  Slice slices_[kListed];
  Tile<float> tile_;
};

/// As many as its sums leave registers for.
constexpr int ctas_at_once(const TileShape& shape) {
  const int sums = shape.warp_rows * shape.warp_cols / 32;
  if (sums <= 32) return 4;
  return sums <= 64 ? 3 : 2;
}

template <int kShape>
__global__ void __launch_bounds__(kThreads, ctas_at_once(kMmaShapes[kShape]))
    mma_product(const __grid_constant__ TiledProduct work) {
  auto& engine = in_shared_memory<MmaEngine<kShape>>();
  wait_then_launch_dependents();
  for (int64_t index = blockIdx.x; index < work.tiles; index += gridDim.x) engine.run(work, index);
}

template <int kShape>
TiledKernel kernel_from(int shape) {
  if constexpr (kShape + 1 < kMmaShapes.size()) {
    if (shape > kShape) return kernel_from<kShape + 1>(shape);
  }
  return {mma_product<kShape>, sizeof(MmaEngine<kShape>)};
}

}  // namespace

TiledKernel mma_kernel(int shape) { return kernel_from<0>(shape); }

}  // namespace bsgemm::cuda::generic
