// One step of a 16-bit operand in shared memory, in the order that it has in global memory.
#pragma once

#include <cstdint>

#include "cuda/kernels/generic/mma.h"
#include "cuda/parts/fragment.cuh"
#include "cuda/parts/static_switch.cuh"
#include "cuda/ptx/sm80/memory.cuh"

namespace bsgemm::cuda::generic {

/// Up to kSliceTerms terms that are evenly spaced in both operands.
struct Slice {
  int64_t a, b;  ///< Element offsets of its first term.
  int terms;
};

/// Its lines are swizzled, not padded: a copy to an address that is out of line with its source reads each sector
/// twice. A thread copies *vectors* of 16 bytes from evenly spaced lines of one slice, so that a step costs it one
/// look-up.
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

  /// This lane's address for the fragment at `side` and `term`. kRight gives it in the order of mma.sync's right
  /// operand.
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

  /// Where this thread's first vector lies in the shared-memory tile. If lines are terms, each slice has a crew of
  /// threads.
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

}  // namespace bsgemm::cuda::generic
