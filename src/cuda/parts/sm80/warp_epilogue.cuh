// Writes a warp's fragments of a product straight from its registers, so that shared memory can go on loading.
#pragma once

#include <cstdint>

#include "cuda/parts/epilogue.cuh"
#include "cuda/parts/fragment_io.cuh"
#include "cuda/parts/sm80/operands.h"

namespace bsgemm::cuda::sm80 {

/// Where kDown x kAcross fragments go. Their columns need not be neighbours.
struct WarpTarget {
  int32_t entry, row;
  int32_t cols;  ///< Lane j has the first of the j-th fragment across, which is negative if there is none.
  int32_t block = 0;
};

template <typename Half, int kDown, int kAcross>
__device__ __forceinline__ void round_warp_tile(const TileOutput& output, const WarpTarget& target, const float* sums) {
  constexpr int kWidth = kAcross < 4 ? kAcross : 4;
  const int vector = lane_index() % (2 * kWidth);
  const int64_t stride = output.out.row_stride;
#pragma unroll
  for (int across = 0; across < kAcross; across += kWidth) {
    const int32_t first = shuffle(target.cols, across + vector / 2), col = first + vector % 2 * 8;
    const int32_t rows = first >= 0 && col < output.cols ? output.rows - target.row : 0;
    if (ballot(rows > 0) == 0) continue;
    uint16_t* corner = static_cast<uint16_t*>(output.out.data) +
                       offset_in(output.out, target.entry, {target.block, target.row, col - 8 * vector});
#pragma unroll
    for (int down = 0; down < kDown; down++) {
      HalfFragment fragments[kWidth];
      round_fragments<Half>(sums + 8 * (down * kAcross + across), fragments);
      store_lines(corner + down * kFragmentSide * stride, stride, fragments, rows - down * kFragmentSide);
    }
  }
}

/// The whole epilogue, for any output. `sums` are row by row. A warp that is kShortOfRegisters moves them to local
/// memory for it, or the compiler would spill some of them all through the main loop.
template <int kDown, int kAcross, bool kShortOfRegisters = false>
__device__ __forceinline__ void write_warp_tile(const TileOutput& output, const WarpTarget& target, const float* sums) {
  if (output.only_rounds) {
    switch_half_type(output.out.dtype, [&](auto half) BSGEMM_INLINED {
      round_warp_tile<decltype(half), kDown, kAcross>(output, target, sums);
    });
    return;
  }
  alignas(16) float parked[kShortOfRegisters ? 8 * kDown * kAcross : 1];
  if constexpr (kShortOfRegisters) {
#pragma unroll
    for (int i = 0; i < 8 * kDown * kAcross; i++) parked[i] = sums[i];
  }
  const VectorWriter writer(output.out, output.epilogue);
  const int lane = lane_index(),
            count = min(kDown, ceil_div(max(output.rows - target.row, 0), kFragmentSide)) * kAcross;
  // Two fragments at a time, so that four lanes have 32 neighbours in a row.
#pragma unroll 1
  for (int fragment = 0; fragment < count; fragment += 2) {
    float pair[16];
    if constexpr (kShortOfRegisters) {
#pragma unroll
      for (int i = 0; i < 16; i++) pair[i] = parked[8 * fragment + i];
    } else {
      pick<0, kDown * kAcross / 2>(sums, fragment / 2, pair);
    }
    const int32_t first = shuffle(target.cols, fragment % kAcross + lane / 2 % 2), col = first + lane % 2 * 8;
    const VectorPart part{0, first < 0 ? 0 : clipped(col, kVectorLength, output.cols)};
#pragma unroll 1
    for (int half = 0; half < 2; half++) {
      Vector<float> vector;
#pragma unroll
      for (int i = 0; i < kVectorLength; i++)
        vector.at[i] = half == 0 ? pair[i / 2 * 4 + i % 2] : pair[i / 2 * 4 + i % 2 + 2];
      trade_pairs_in_quad(vector.at);
      const Place place{target.block, int64_t{target.row} + fragment / kAcross * kFragmentSide + fragment_row(2 * half),
                        col};
      if (part.last > 0 && place.row < output.rows)
        writer.write([&](const View& view) { return offset_in(view, target.entry, place); }, part, vector);
    }
  }
}

}  // namespace bsgemm::cuda::sm80
