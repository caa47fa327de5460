// The producer warps: they stream the chunks of a CTA's groups past it.
#pragma once

#include <cstdint>

#include "cuda/kernels/sddmm/items.cuh"
#include "cuda/kernels/sddmm/sm80/params.h"
#include "cuda/parts/sm80/producer_ring.cuh"
#include "cuda/parts/sm80/smem_tile.cuh"

namespace bsgemm::cuda::sm80 {

__device__ __forceinline__ TileLayout chunk_layout(const SddmmParams& params, bool k_major) {
  return {params.dtype == DType::kF32 ? 4U : 2U, static_cast<uint32_t>(params.chunk_width),
          static_cast<uint32_t>(params.step_rows), k_major};
}

/// Some vectors of one chunk, of x or of dy. Neighbouring threads may differ in their operand's order, so each works
/// out once how its vectors move on.
class ChunkShare {
 public:
  static constexpr int kVectors = 8;

  /// For the stage's share numbered `index`, from `row` of an entry on.
  __device__ __forceinline__ void aim(const SddmmParams& params, uint32_t group, uint32_t index, int32_t entry,
                                      int32_t row) {
    const TileLayout any = chunk_layout(params, false);
    const uint32_t chunk_bytes = any.lines() * any.line_bytes(), shares = chunk_bytes / kVectorBytes / kVectors;
    const auto place = static_cast<int32_t>(index >> (__ffs(static_cast<int>(shares)) - 1));
    const schedule::SddmmChunk chunk{
        place < params.chunk_entries ? __ldg(&params.chunks[size_t{group} * params.chunk_entries + place].bits) : 0};
    const Operand& operand = chunk.of_dy() ? params.dy : params.x;
    is_used_ = chunk.mode() != schedule::LoadMode::kUnused;

    const bool k_major = operand.k_major;
    const TileLayout layout = chunk_layout(params, k_major);
    const TileCopy<kVectors> copy(layout, index & (shares - 1));
    const int32_t sides = (chunk.of_dy() ? params.target.cols : params.target.rows) - chunk.feature() - copy.side();
    const int32_t depth = params.rows - row - copy.k();
    const auto line_step = static_cast<int32_t>(layout.lines() / kVectors);
    from_ = copy.source(operand.entry(entry), operand.line_stride, {chunk.feature(), row})(0);
    jump_ = int64_t{line_step} * operand.line_stride;
    advance_ = k_major ? layout.line_bytes() : kVectors * jump_;
#pragma unroll
    for (int i = 0; i < kVectors; i++)
      to_[i] = place * chunk_bytes + (layout.offset(copy.side(), copy.k()) ^ layout.in_line(i * line_step, 0));
    length_ = k_major ? depth : sides;
    length_step_ = k_major ? params.step_rows : 0;
    vectors_ = (((k_major ? sides : depth) - 1) >> (__ffs(line_step) - 1)) + 1;
  }

  __device__ __forceinline__ void fetch(const SddmmParams& params, uint32_t stage) {
    if (!is_used_) return;
    const int vectors = length_ > 0 ? vectors_ : 0;
    const std::byte* from = from_;
    if (params.x.has_whole_vectors && params.dy.has_whole_vectors) {
#pragma unroll
      for (int i = 0; i < kVectors; i++, from += jump_) cp_async_or_zero_if(true, stage + to_[i], from, i < vectors);
    } else {
      const int bytes = min(min(length_, 8) * (params.dtype == DType::kF32 ? 4 : 2), 16);
#pragma unroll
      for (int i = 0; i < kVectors; i++, from += jump_) cp_async_zfill(stage + to_[i], from, i < vectors ? bytes : 0);
    }
    from_ += advance_;
    length_ -= length_step_;
    vectors_ -= length_step_ == 0 ? kVectors : 0;
  }

 private:
  bool is_used_ = false;
  const std::byte* from_ = nullptr;
  int64_t jump_ = 0, advance_ = 0;  ///< To the next vector, and to the next step.
  uint32_t to_[kVectors] = {};
  int32_t length_ = 0, length_step_ = 0;  ///< The elements that are left in each line, and those that a step takes.
  int32_t vectors_ = 0;                   ///< Whose lines exist.
};

/// A run is an item's steps in one entry of a summed batch.
class SddmmLoader {
 public:
  int steps = 0;

  __device__ explicit SddmmLoader(const SddmmParams& params) : params_(params), index_(blockIdx.x) { open(); }

  __device__ __forceinline__ void open() {
    if (index_ >= params_.items) return;
    const WorkItem item(params_, index_);
    const schedule::FastDivmod& per_entry = params_.steps_per_entry;
    const uint32_t first = item.first_step + opened_, in_entry = per_entry.remainder(first);
#pragma unroll
    for (int i = 0; i < kShares; i++) {
      shares_[i].aim(params_, params_.groups.remainder(index_), i * kProducerThreads + producer_thread(),
                     item.entry + static_cast<int32_t>(per_entry.divide(first)),
                     static_cast<int32_t>(in_entry) * params_.step_rows);
    }
    steps = min(item.steps - opened_, static_cast<int>(per_entry.value() - in_entry));
    opened_ += steps;
    if (opened_ < item.steps) return;
    opened_ = 0;
    index_ += gridDim.x;
  }

  __device__ __forceinline__ void fetch(uint32_t stage) {
#pragma unroll
    for (ChunkShare& share : shares_) share.fetch(params_, stage);
  }

 private:
  static constexpr int kShares =
      schedule::kSm80PipelineBytes / schedule::kSddmmStages / kVectorBytes / ChunkShare::kVectors / kProducerThreads;

  const SddmmParams& params_;
  uint32_t index_;
  int opened_ = 0;  ///< Of the item's steps.
  ChunkShare shares_[kShares];
};

}  // namespace bsgemm::cuda::sm80
