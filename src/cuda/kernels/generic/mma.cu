// The mma kernel: the generic kernel's tiles on 16-bit tensor cores, with no instruction newer than sm_80's.
#include <cstdint>

#include "cuda/kernels/generic/params.h"
#include "cuda/kernels/generic/tile.cuh"
#include "cuda/parts/epilogue.cuh"
#include "cuda/parts/fragment.cuh"
#include "cuda/parts/static_switch.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/ptx/sm80/memory.cuh"
#include "cuda/ptx/sm80/mma.cuh"

namespace bsgemm::cuda::generic {
namespace {

/// Up to kSliceTerms terms that are evenly spaced in both operands.
struct Slice {
  int64_t a, b;  ///< Element offsets of its first term.
  int terms;
};

/// One step of an operand in shared memory, in the order that it has in global memory.
/// Its lines are swizzled, not padded: a copy to an address that is out of line with its source reads each sector
/// twice. A thread copies *vectors* of 16 bytes from evenly spaced lines of one slice, so a step costs it one look-up.
template <int kSide, int kDepth>
class MmaSmemTile {
 public:
  static constexpr int kBytes = 2 * kSide * kDepth;

  /// Only the first `live` rows or columns are read; the rest are zero.
  __device__ MmaSmemTile(const View& view, const OperandOrder& order, int live)
      : terms_adjacent_(order.terms_adjacent) {
    static_switch(terms_adjacent_, [&](auto terms_adjacent) BSGEMM_INLINED {
      using Own = Vectors<terms_adjacent>;
      const int64_t line_stride = terms_adjacent ? order.side_stride : order.term_stride;
      slice_ = Own::term() / kSliceTerms;
      term_in_slice_ = Own::term() % kSliceTerms;
      sides_left_ = live - Own::side();
      from_ = static_cast<const uint16_t*>(view.data) + (terms_adjacent ? Own::side() * line_stride + term_in_slice_
                                                                        : term_in_slice_ * line_stride + Own::side());
      from_step_ = Own::kLineStep * line_stride;
      to_ = offset(terms_adjacent, Own::side(), Own::term());
    });
  }

  /// Starts the copies of a step's slices.
  __device__ __forceinline__ void fetch(uint32_t smem_tile, const Slice* slices, int64_t Slice::* origin) const {
    const int terms_left = slices[slice_].terms - term_in_slice_;
    const uint16_t* from = from_ + slices[slice_].*origin;
    static_switch(terms_adjacent_, [&](auto terms_adjacent) BSGEMM_INLINED {
      using Own = Vectors<terms_adjacent>;
      if (!Own::exist()) return;
      const int lines_left = terms_adjacent ? sides_left_ : terms_left;
      const int bytes = 2 * min(max(terms_adjacent ? terms_left : sides_left_, 0), kVectorElements);
#pragma unroll
      for (int line = 0; line < Own::kLines; line += Own::kLineStep, from += from_step_) {
        const uint32_t to = moved(smem_tile + to_, terms_adjacent ? offset(true, line, 0) : offset(false, 0, line));
        cp_async_zfill(to, from, line < lines_left ? bytes : 0);
      }
    });
  }

  /// This lane's address for the fragment at `side` and `term`. kRight orders it for mma.sync's right operand.
  template <bool kRight>
  __device__ static uint32_t fragment_at(const OperandOrder& order, int side, int term) {
    const int lane = lane_index();
    side += (kRight ? lane / 16 : lane / 8 % 2) * 8;
    term += (kRight ? lane / 8 % 2 : lane / 16) * 8;
    return keep_in_register(order.terms_adjacent ? offset(true, side + lane % 8, term)
                                                 : offset(false, side, term + lane % 8));
  }

  /// The fragments from `first` on, `term` further down the sum.
  template <bool kTermsAdjacent, int kCount>
  __device__ __forceinline__ static void load(HalfFragment (&fragments)[kCount], uint32_t first, int term) {
#pragma unroll
    for (int i = 0; i < kCount; i++) {
      SmemFragments<!kTermsAdjacent>::load(fragments[i], moved(first, offset(kTermsAdjacent, i * kFragmentSide, term)));
    }
  }

 private:
  static constexpr int kVectorElements = 8;
  static constexpr uint32_t kLongestPitch = 128;

  /// Longer lines are cut into boxes.
  __device__ static uint32_t offset(bool terms_adjacent, uint32_t side, uint32_t term) {
    const uint32_t pitch = min(2U * (terms_adjacent ? kDepth : kSide), kLongestPitch);
    const uint32_t line = terms_adjacent ? side : term, along = 2 * (terms_adjacent ? term : side);
    return swizzled((along / pitch * (terms_adjacent ? kSide : kDepth) + line) * pitch + along % pitch, pitch);
  }
  /// The sum of two places whose coordinates have no bit in common.
  __device__ static uint32_t moved(uint32_t address, uint32_t by) {
    return (address ^ by % kLongestPitch) + by / kLongestPitch * kLongestPitch;
  }

  /// Where this thread's first vector lies in the tile. If lines are terms, each slice has threads of its own.
  template <bool kTermsAdjacent>
  struct Vectors {
    static constexpr unsigned kSliceThreads = kTermsAdjacent ? kThreads : kThreads * kSliceTerms / kDepth;
    static constexpr unsigned kInLine = (kTermsAdjacent ? kDepth : kSide) / kVectorElements;
    static constexpr int kLines = kTermsAdjacent ? kSide : kSliceTerms, kLineStep = kSliceThreads / kInLine;

    __device__ static int along() { return static_cast<int>(threadIdx.x % kInLine) * kVectorElements; }
    __device__ static int line() { return static_cast<int>(threadIdx.x % kSliceThreads / kInLine); }
    __device__ static bool exist() { return kLineStep <= kLines || line() < kLines; }
    __device__ static int side() { return kTermsAdjacent ? line() : along(); }
    __device__ static int term() {
      return kTermsAdjacent ? along()
                            : static_cast<int>(threadIdx.x / kSliceThreads) * kSliceTerms + line() % kSliceTerms;
    }
  };

  bool terms_adjacent_;
  int slice_ = 0, term_in_slice_ = 0, sides_left_ = 0;
  const uint16_t* from_ = nullptr;
  int64_t from_step_ = 0;
  uint32_t to_ = 0;
};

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
