// The fragments of 16 keys that a tile visits: a bit for each in shared memory, which sorts them and drops repeats.
#pragma once

#include <cstdint>

#include "cuda/kernels/attention/softmax/decode/params.h"
#include "cuda/kernels/attention/softmax/lists/pattern_line.cuh"
#include "cuda/parts/fragment.cuh"
#include "cuda/parts/scan.cuh"

namespace bsgemm::cuda::attention {

/// Every thread of the CTA takes part in making it.
class FragmentSet {
 public:
  /// It is empty. `memory` has room for twice the words.
  __device__ FragmentSet(uint32_t* memory, int32_t words) : bits_(memory), ranks_(memory + words), words_(words) {
    for (int32_t word = thread_; word < words; word += kThreads) bits_[word] = 0;
    __syncthreads();
  }

  __device__ void add_all(Band::Span fragments) const { add(fragments, thread_, kThreads); }

  /// Adds the fragments `in_sight` of the blocks that a row of the pattern names.
  __device__ void add_row(const DecodeParams& params, int32_t batch, int32_t head, int32_t query_block,
                          Band::Span in_sight) const {
    const FastDivmod& each = params.block_fragments;
    const auto ratio = static_cast<int32_t>(each.value());
    const Band::Span blocks{static_cast<int32_t>(each.divide(in_sight.first)),
                            static_cast<int32_t>(each.divide(in_sight.last + ratio - 1))};
    const PatternLine line = PatternLine::row(params.call.pattern, batch, head, query_block, blocks);
    line.for_each(thread_, kThreads, blocks, [&](int32_t block) {
      add({max(block * ratio, in_sight.first), min((block + 1) * ratio, in_sight.last)}, 0, 1);
    });
  }

  /// Ends the adding, and returns the set's size.
  __device__ int32_t count() const {
    __syncthreads();
    const int32_t each = ceil_div(words_, kThreads), first = each * thread_, last = min(first + each, words_);
    int32_t own[] = {0};
    for (int32_t word = first; word < last; word++) own[0] += __popc(bits_[word]);
    auto scan = block_scan(own);
    for (int32_t word = first; word < last; word++) {
      ranks_[word] = scan.before[0];
      scan.before[0] += __popc(bits_[word]);
    }
    __syncthreads();
    return scan.total[0];
  }

  /// The fragment that has `rank` before it.
  [[nodiscard]] __device__ int32_t at(uint32_t rank) const {
    int32_t word = 0, bit = 0;
    for (int32_t step = 1 << (31 - __clz(words_)); step > 0; step /= 2) {
      if (word + step < words_ && ranks_[word + step] <= rank) word += step;
    }
    const uint32_t bits = bits_[word];
    const auto in_word = static_cast<int>(rank - ranks_[word]);
#pragma unroll
    for (int step = 16; step > 0; step /= 2) bit += __popc(bits & below(bit + step)) <= in_word ? step : 0;
    return 32 * word + bit;
  }

 private:
  static constexpr int kThreads = 32 * DecodeParams::kWarps;

  __device__ static uint32_t below(int32_t bit) { return bit >= 32 ? ~0U : (1U << max(bit, 0)) - 1; }

  /// Every `step`th word of the run, from its `skipped`th on.
  __device__ void add(Band::Span run, int32_t skipped, int32_t step) const {
#pragma unroll 1
    for (int32_t word = run.first / 32 + skipped; 32 * word < run.last; word += step)
      atomicOr(bits_ + word, below(run.last - 32 * word) & ~below(run.first - 32 * word));
  }

  uint32_t *bits_, *ranks_;
  int32_t words_;
  const int32_t thread_ = static_cast<int32_t>(threadIdx.x);
};

}  // namespace bsgemm::cuda::attention
