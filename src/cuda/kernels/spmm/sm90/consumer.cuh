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

/// The `iter`s of one tile, each of which every consumer warp waits for and then releases.
template <typename Format>
struct TileSteps {
  uint32_t first, end;
  uint32_t after_results;  ///< The previous tile's results leave during this one's first step.
  StepRelease<Format> room;

  __device__ __forceinline__ void release(uint32_t iter) const {
    if (iter == after_results) room.after_stores(iter - 1);
    room(iter);
  }
};

/// A warp's way through its CTA's steps.
template <typename Format>
class StepWalk {
 public:
  __device__ StepWalk(const SpmmParams& params, SharedStorage<Format> smem) : params_(params), smem_(smem) {}

  [[nodiscard]] __device__ __forceinline__ TileSteps<Format> steps_of(const OutputTile& tile) const {
    const uint32_t end_iter = iter_ + tile.steps;
    return {iter_, end_iter, params_.results_in_ring && iter_ > 0 ? iter_ : end_iter, {params_, smem_}};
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

/// One of them, or a part of one, in uniform registers.
class MmaOps {
 public:
  /// The kCount from `first` on, which is a multiple of that.
  template <int kCount = schedule::kListMmaOps>
  __device__ static MmaOps read(const ListAddresses& at, uint32_t first) {
    MmaOps list;
    list.mma_ops_ = read_words<kCount>(at.mma_ops + 2 * first);
    list.inputs_ = read_words<kCount>(at.inputs + 2 * first);
    return list;
  }

  [[nodiscard]] __device__ uint32_t field(int i, uint32_t mask) const {
    return word_of(mma_ops_, i) & mask << i % 2 * 16;
  }
  [[nodiscard]] __device__ bool has(int i, uint32_t flag) const { return field(i, flag) != 0; }
  [[nodiscard]] __device__ int count() const {
    constexpr uint32_t kBoth = mma_op::kMade * 0x10001;
    return __popc((mma_ops_.x & kBoth) | (mma_ops_.y & kBoth) << 1);
  }
  [[nodiscard]] __device__ uint32_t subblock_offset(int i) const {
    return i % 2 == 0 ? field(i, mma_op::kSubblock) << 4 : field(i, mma_op::kSubblock) >> 12;
  }
  template <bool kKMajor>
  [[nodiscard]] __device__ SmemDescriptor<kKMajor> input(int i) const {
    const auto origin = SmemDescriptor<kKMajor>::at(0, kChunkLineBytes, kHalfBytes);
    return {__byte_perm(word_of(inputs_, i), origin.low, i % 2 == 0 ? 0x7610 : 0x7632), origin.high};
  }

 private:
  template <int kCount>
  __device__ static uint2 read_words(uint32_t address) {
    if constexpr (kCount == schedule::kListMmaOps) {
      const uint2 words = load_shared_pair(address);
      return {warp_uniform(words.x), warp_uniform(words.y)};
    } else {
      return {warp_uniform(kCount == 2 ? load_shared(address) : load_shared_half(address)), 0};
    }
  }
  __device__ static uint32_t word_of(uint2 words, int i) { return i < 2 ? words.x : words.y; }

  uint2 mma_ops_{}, inputs_{};
};

/// The slice of the CTA tile that a warp computes, for for_each_tile().
struct FirstFeature {
  int slice;

  __device__ FirstFeature(const SpmmParams& params, int warp) : slice(strip_of(params, warp / 4) * 4 + warp % 4) {}
  __device__ const int32_t& operator()(const schedule::TileHead& head) const { return head.features[slice]; }
};

}  // namespace bsgemm::cuda::sm90
