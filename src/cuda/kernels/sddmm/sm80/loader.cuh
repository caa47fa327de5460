// Streams the chunks of a CTA's groups past it. A thread keeps to one chunk, of x or of dy.
#pragma once

#include <cstdint>

#include "cuda/kernels/sddmm/items.cuh"
#include "cuda/kernels/sddmm/sm80/params.h"
#include "cuda/parts/sm80/ring.cuh"
#include "cuda/parts/sm80/smem_tile.cuh"

namespace bsgemm::cuda::sm80 {

__device__ __forceinline__ TileLayout chunk_layout(const SddmmParams& params, bool k_major) {
  return {params.dtype == DType::kF32 ? 4U : 2U, static_cast<uint32_t>(params.chunk_width),
          static_cast<uint32_t>(params.step_rows), k_major};
}

/// A run is an item's steps in one entry of a summed batch. Neighbouring threads may differ in their operand's order,
/// so each works out once how its vectors move on.
class SddmmLoader {
 public:
  int steps = 0;

  __device__ explicit SddmmLoader(const SddmmParams& params) : params_(params), index_(blockIdx.x) {}

  __device__ __forceinline__ void open() {
    is_active_ = false;
    steps = Ring::kEndless;
    if (index_ >= params_.items) return;
    const WorkItem item(params_, index_);
    const schedule::FastDivmod& per_entry = params_.steps_per_entry;
    const uint32_t first = item.first_step + opened_, in_entry = per_entry.remainder(first);
    aim(item.entry + static_cast<int32_t>(per_entry.divide(first)), static_cast<int32_t>(in_entry) * params_.step_rows);
    steps = min(item.steps - opened_, static_cast<int>(per_entry.value() - in_entry));
    opened_ += steps;
    if (opened_ < item.steps) return;
    opened_ = 0;
    index_ += gridDim.x;
  }

  __device__ __forceinline__ void fetch(uint32_t stage) {
    if (!is_active_) return;
    const int size = params_.dtype == DType::kF32 ? 4 : 2;
    const int bytes = min(min(max(length_, 0), 8) * size, 16);
#pragma unroll
    for (int i = 0; i < kVectors; i++) {
      const uint32_t to = stage + (to_ ^ (i % 2 != 0 ? flips_ & 0xFFFF : 0) ^ (i / 2 != 0 ? flips_ >> 16 : 0));
      cp_async_zfill(to, from_ + i * jump_, i < vectors_ ? bytes : 0);
    }
    from_ += k_major_ ? int64_t{params_.step_rows * size} : kVectors * jump_;
    length_ -= k_major_ ? params_.step_rows : 0;
    vectors_ -= k_major_ ? 0 : kVectors;
  }

 private:
  static constexpr int kVectors = 4;

  __device__ __forceinline__ void aim(int32_t entry, int32_t row) {
    const TileLayout any = chunk_layout(params_, false);
    const uint32_t chunk_bytes = any.lines() * any.line_bytes(), threads = chunk_bytes / kVectorBytes / kVectors;
    const auto place = static_cast<int32_t>(threadIdx.x >> (__ffs(static_cast<int>(threads)) - 1));
    if (place >= params_.chunk_entries) return;
    const schedule::SddmmChunk chunk{
        __ldg(&params_.chunks[size_t{params_.groups.remainder(index_)} * params_.chunk_entries + place].bits)};
    const Operand& operand = chunk.of_dy() ? params_.dy : params_.x;
    is_active_ = chunk.mode() != schedule::LoadMode::kUnused;
    k_major_ = operand.k_major;

    const TileLayout layout = chunk_layout(params_, k_major_);
    const TileCopy<kVectors> copy(layout, threadIdx.x & (threads - 1));
    const int32_t side = chunk.feature() + copy.side(), k = row + copy.k();
    const int32_t sides = (chunk.of_dy() ? params_.target.cols : params_.target.rows) - side, depth = params_.rows - k;
    const auto line_step = static_cast<int32_t>(layout.lines() / kVectors);
    from_ = operand.entry(entry) + int64_t{k_major_ ? side : k} * operand.line_stride +
            int64_t{k_major_ ? k : side} * layout.element_bytes;
    jump_ = int64_t{line_step} * operand.line_stride;
    to_ = place * chunk_bytes + layout.offset(copy.side(), copy.k());
    flips_ = layout.in_line(line_step, 0) | layout.in_line(2 * line_step, 0) << 16;
    length_ = k_major_ ? depth : sides;
    vectors_ = (((k_major_ ? sides : depth) - 1) >> (__ffs(line_step) - 1)) + 1;
  }

  const SddmmParams& params_;
  uint32_t index_;
  int opened_ = 0;  ///< Of the item's steps.
  bool is_active_ = false, k_major_ = false;
  const std::byte* from_ = nullptr;
  int64_t jump_ = 0;                  ///< From one of the thread's vectors to the next,
  uint32_t to_ = 0, flips_ = 0;       ///< and in a stage, the bits that flip to the second and to the third.
  int32_t length_ = 0, vectors_ = 0;  ///< The elements that are left in each line, and the vectors whose lines exist.
};

}  // namespace bsgemm::cuda::sm80
