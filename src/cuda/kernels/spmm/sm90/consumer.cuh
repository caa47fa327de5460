// What the SpMM kernels' consumer warps do besides multiplying: they follow a tile's steps, and read their MMA ops.
#pragma once

#include <cstdint>

#include "cuda/kernels/spmm/sm90/shared_storage.cuh"
#include "cuda/ptx/sm90/tma.cuh"
#include "cuda/ptx/sm90/wgmma.cuh"

namespace bsgemm::cuda::sm90 {

inline constexpr uint32_t kChunkLineBytes = 128;

/// Hands a step's room back on behalf of this warp.
template <typename Format>
class StepRelease {
 public:
  __device__ StepRelease(const SpmmParams& params, SharedStorage<Format> smem)
      : smem_(smem), done_(smem.done(0), cluster_ctas(params)) {}

  __device__ void operator()(uint32_t iter) const {
    // The warp's arrival would be enough, but racecheck orders a lane's reads only by that lane's own.
    smem_.done(iter).arrive();
    done_.arrive(smem_.barrier_offset(iter));
  }
  /// The same for a tile's results, once TMA has read them.
  __device__ void after_stores(uint32_t iter) const {
    tma_store_wait<0>();
    (*this)(iter);
  }

 private:
  SharedStorage<Format> smem_;
  ClusterMbarrier done_;
};

/// A warp's way through its CTA's steps.
template <typename Format>
class StepWalk {
 public:
  __device__ StepWalk(const SpmmParams& params, SharedStorage<Format> smem) : params_(params), smem_(smem) {}

  /// Calls `body(iter)`, which waits for the step to be full, for each of the tile's.
  template <typename Body>
  __device__ __forceinline__ void for_each_step(const OutputTile& tile, Body body) const {
    const uint32_t end_iter = iter_ + tile.steps;
    const StepRelease release(params_, smem_);
    // The previous tile's results leave during this one's first step.
    const uint32_t after_results = params_.results_in_ring && iter_ > 0 ? iter_ : end_iter;
#pragma unroll 1
    for (uint32_t iter = iter_; iter != end_iter; iter++) {
      body(iter);
      if (iter == after_results) release.after_stores(iter - 1);
      release(iter);
    }
  }

  /// Moves past the tile, and gives the room that its results leave through.
  __device__ __forceinline__ uint32_t end_tile(const OutputTile& tile) {
    const uint32_t end_iter = iter_ + tile.steps;
    uint32_t room = smem_.ring + params_.ring_bytes;
    if (params_.results_in_ring) {
      if (tile.steps == 0 && iter_ > 0) StepRelease(params_, smem_).after_stores(iter_ - 1);
      room = smem_.await_room(end_iter);
    }
    iter_ = end_iter + (params_.results_in_ring ? 1 : 0);
    return room;
  }

  __device__ __forceinline__ void finish() const {
    tma_store_drain();
    if (params_.results_in_ring && iter_ > 0) StepRelease(params_, smem_)(iter_ - 1);
  }

 private:
  const SpmmParams& params_;
  SharedStorage<Format> smem_;
  uint32_t iter_ = 0;
};

/// Where a warp finds its column's lists in a step.
struct ListAddresses {
  uint32_t inputs, mma_ops;

  template <typename Format>
  __device__ ListAddresses(SharedStorage<Format> smem, uint32_t iter, int warp)
      : inputs(smem.inputs(iter, warp / 4, 0)),
        mma_ops(smem.mma_ops(iter, warp / (Format::kSide / kFragmentSide) * Format::kColumnLists)) {}
};

/// One of them, in uniform registers.
class MmaOps {
 public:
  __device__ MmaOps(const ListAddresses& at, uint32_t index)
      : mma_ops_(read(at.mma_ops + 8 * index)), inputs_(read(at.inputs + 8 * index)) {}

  [[nodiscard]] __device__ uint32_t field(int i, uint32_t mask) const {
    return word_of(mma_ops_, i) & mask << i % 2 * 16;
  }
  [[nodiscard]] __device__ bool has(int i, uint32_t flag) const { return field(i, flag) != 0; }
  [[nodiscard]] __device__ uint32_t subblock_offset(int i) const {
    return i % 2 == 0 ? field(i, mma_op::kSubblock) << 4 : field(i, mma_op::kSubblock) >> 12;
  }
  template <bool kKMajor>
  [[nodiscard]] __device__ SmemDescriptor<kKMajor> input(int i) const {
    const auto origin = SmemDescriptor<kKMajor>::at(0, kChunkLineBytes, kHalfBytes);
    return {__byte_perm(word_of(inputs_, i), origin.low, i % 2 == 0 ? 0x7610 : 0x7632), origin.high};
  }

 private:
  __device__ static uint2 read(uint32_t address) {
    const uint2 words = load_shared_pair(address);
    return {warp_uniform(words.x), warp_uniform(words.y)};
  }
  __device__ static uint32_t word_of(uint2 words, int i) { return i < 2 ? words.x : words.y; }

  uint2 mma_ops_, inputs_;
};

/// Calls `multiply(list)` for the first of a column's lists, and for the next if there is one.
template <typename Format, typename Multiply>
__device__ __forceinline__ void for_each_list(const MmaOps& first, const ListAddresses& at, Multiply multiply) {
  if (!first.has(0, mma_op::kMade)) return;
  multiply(first);
  if (Format::kColumnLists == 2 && first.has(3, mma_op::kFollowed)) multiply(MmaOps(at, 1));
}

/// The slice of the CTA tile that a warp computes, for for_each_tile().
struct FirstFeature {
  int slice;

  __device__ FirstFeature(const SpmmParams& params, int warp) : slice(strip_of(params, warp / 4) * 4 + warp % 4) {}
  __device__ const int32_t& operator()(const schedule::TileHead& head) const { return head.features[slice]; }
};

}  // namespace bsgemm::cuda::sm90
