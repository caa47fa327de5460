// Reads the caller's pattern, whatever its form and its values.
#pragma once

#include <cstdint>

#include "cuda/kernels/attention/softmax/tiling.h"

namespace bsgemm::cuda::attention {

/// A row or a column of a mask, or a list of indices.
struct PatternLine {
  static constexpr int kAhead = 8;  ///< So many loads are in flight before the first is used.

  const void* data;
  DType dtype;
  int64_t start, stride;
  Band::Span places;

  /// That of a query block. Of a mask, only the blocks in sight are read.
  __device__ static PatternLine row(const BlockLists& pattern, int32_t batch, int32_t head, int32_t block,
                                    Band::Span in_sight) {
    const HeadView& entries = pattern.entries;
    const int64_t start = entries.offset(batch, head, block);
    if (pattern.form == PatternForm::kMask) return {entries.data, DType::kBool, start, entries.col_stride, in_sight};
    const auto count = static_cast<int32_t>(pattern.count(batch, head, block));
    return {entries.data, entries.dtype, start, entries.col_stride, {0, count}};
  }

  /// Calls `visit(block)` for the places of the thread that is number `rank` of `ranks`. The block is -1 for a place
  /// that names none in sight.
  template <typename Visit>
  __device__ __forceinline__ void for_each(int rank, int ranks, Band::Span in_sight, Visit visit) const {
#pragma unroll 1
    for (int64_t first = places.first + rank; first < places.last; first += int64_t{kAhead} * ranks) {
      int32_t blocks[kAhead];
      read(static_cast<uint32_t>(first), ranks, in_sight, blocks);
#pragma unroll
      for (const int32_t block : blocks) visit(block);
    }
  }

  /// The blocks that every `step`th place names, from `first` on.
  __device__ __forceinline__ void read(uint32_t first, uint32_t step, Band::Span in_sight,
                                       int32_t (&blocks)[kAhead]) const {
    const auto read_as = [&]<typename T>(T absent) {
#pragma unroll
      for (int i = 0; i < kAhead; i++) {
        const uint32_t at = first + i * step, last = places.last;
        const T value = at < last ? static_cast<const T*>(data)[start + at * stride] : absent;
        if constexpr (sizeof(T) == 1) {
          blocks[i] = value != 0 ? static_cast<int32_t>(at) : -1;
        } else {
          blocks[i] = value >= in_sight.first && value < in_sight.last ? static_cast<int32_t>(value) : -1;
        }
      }
    };
    if (dtype == DType::kBool) {
      read_as(uint8_t{0});
    } else if (dtype == DType::kI64) {
      read_as(int64_t{-1});
    } else {
      read_as(int32_t{-1});
    }
  }
};

}  // namespace bsgemm::cuda::attention
