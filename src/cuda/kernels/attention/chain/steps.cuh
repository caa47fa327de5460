// The chain's work items, and the steps of each.
#pragma once

#include <cstdint>

#include "cuda/kernels/attention/chain/params.h"
#include "cuda/parts/activations.cuh"
#include "cuda/ptx/sm80/memory.cuh"

namespace bsgemm::cuda {

struct ChainItem {
  int32_t row, head, entry, out_entry;
  uint32_t part;

  __device__ ChainItem(const ChainWork& params, uint32_t item) {
    const uint32_t rank = params.ranks.remainder(item);
    item = params.ranks.divide(item);
    row = static_cast<int32_t>(params.row_tiles.remainder(item)) * kChainRows;
    item = params.row_tiles.divide(item);
    head = static_cast<int32_t>(params.heads.remainder(item));
    out_entry = static_cast<int32_t>(params.heads.divide(item));
    entry = static_cast<int32_t>(params.entries.remainder(out_entry));
    part = params.entries.divide(out_entry) + rank;
  }
};

/// The warps that load read the mask, and leave each step in shared memory for when it is multiplied.
struct ChainStep {
  int32_t cols_left = 0;   ///< The middle matrix's columns from this step's first on; 0 once there are no more steps.
  uint32_t fragments = 0;  ///< With a mask, four bits for each warp: which of its fragments are present.

  template <bool kMasked>
  __device__ static ChainStep load(uint32_t address) {
    return {warp_uniform(static_cast<int32_t>(load_shared(address))),
            kMasked ? warp_uniform(load_shared(address + 4)) : 0};
  }
  __device__ void store(uint32_t address) const {
    store_shared(address, cols_left);
    store_shared(address + 4, fragments);
  }
};

/// Turns a warp's sums of a step into the left operand of the multiply by c.
template <typename Half, bool kMasked, int kFragments>
__device__ __forceinline__ void round_middle(const ChainWork& params, float scale, const ChainStep& step, int warp,
                                             float (&middle)[8 * kFragments], HalfFragment (&rounded)[kFragments]) {
  scale_all(scale, middle);
  activate_all(params.activation, params.slope, DType::kF16, middle);
  if (step.cols_left < kFragments * kFragmentSide) {
    // Past the edge b is zero, which an infinity in a has turned into NaN.
#pragma unroll
    for (int i = 0; i < 8 * kFragments; i++) {
      if (i / 8 * kFragmentSide + fragment_col(i % 8) >= step.cols_left) middle[i] = 0;
    }
  }
#pragma unroll
  for (int j = 0; j < kFragments; j++) {
    round_fragment<Half>(middle + 8 * j, rounded[j]);
    const bool absent = kMasked && (step.fragments >> (4 * warp + j) & 1) == 0;
#pragma unroll
    for (uint32_t& pair : rounded[j]) pair = absent ? 0 : pair;
  }
}

template <int kStepRows>
class EveryStep {
 public:
  __device__ EveryStep(const ChainWork& params, const ChainItem& item)
      : cols_left_(params.middle - static_cast<int32_t>(params.steps.first(item.part)) * kStepRows),
        steps_(params.steps.count(item.part)) {}

  __device__ ChainStep next() {
    if (steps_ == 0) return {};
    steps_--;
    cols_left_ -= kStepRows;
    return {cols_left_ + kStepRows};
  }

 private:
  int32_t cols_left_;
  int steps_;
};

/// Merges the tile's block rows as it goes, so any plan can be a mask with no tables of its own. A lane follows the
/// block row of each consumer warp. Columns are counted in fragments.
class MaskedSteps {
 public:
  __device__ MaskedSteps(const ChainWork& params, const ChainItem& item)
      : params_(params), block_width_(params.block_cols / kFragmentSide) {
    const int32_t row = item.row + lane_index() * kFragmentSide;
    if (params.mask_rows.offsets != nullptr && lane_index() < kChainRows / kFragmentSide && row < params.rows) {
      const int32_t* offsets = params.mask_rows.offsets + params.block_rows.divide(row);
      entry_ = __ldg(offsets);
      end_ = __ldg(offsets + 1);
    }
    read_block();
  }

  __device__ ChainStep next() {
    const int32_t first = __reduce_min_sync(kAllLanes, max(block_start_, done_)) & -kStepFragments;
    if (first >= ceil_div(params_.middle, kFragmentSide)) return {};
    done_ = first + kStepFragments;
    uint32_t present = 0;
    while (block_start_ < done_) {
      const int32_t block_end = block_start_ + block_width_;
      present |= (1U << (min(block_end, done_) - first)) - (1U << (max(block_start_, first) - first));
      if (block_end > done_) break;
      entry_++;
      read_block();
    }
    return {params_.middle - first * kFragmentSide,
            __reduce_or_sync(kAllLanes, present << lane_index() % 8 * kStepFragments)};
  }

 private:
  static constexpr int kStepFragments = schedule::kBoxSide / kFragmentSide;
  static constexpr int32_t kPastEveryColumn = 1 << 30;

  __device__ void read_block() {
    block_start_ = entry_ < end_ ? __ldg(&params_.mask_rows.entries[entry_].cross) * block_width_ : kPastEveryColumn;
  }

  const ChainWork& params_;
  int32_t block_width_, entry_ = 0, end_ = 0, block_start_ = 0, done_ = 0;
};

}  // namespace bsgemm::cuda
