// How the SpMM kernel's epilogue meets memory. A warp holds 16 output features, as its fragments' rows, by 128 rows.
#pragma once

#include <cstdint>

#include "cuda/kernels/spmm/sm90/shared_storage.cuh"
#include "cuda/parts/epilogue.cuh"
#include "cuda/parts/fragment_io.cuh"
#include "cuda/parts/split_k.cuh"
#include "cuda/ptx/sm90/tma.cuh"
#include "cuda/ptx/sm90/wgmma.cuh"

namespace bsgemm::cuda::sm90 {

/// With kTwoStrips, a warpgroup may also stand for the one that is two later, and then has its buffer too.
template <bool kTwoStrips>
class SpmmEpilogue {
 public:
  /// Starts the loads that it needs, so that they overlap the main loop. `feature` is the warp's first, or -1.
  __device__ SpmmEpilogue(const SpmmParams& params, const OutputTile& tile, int32_t feature, int warp,
                          Mbarrier addend_barrier)
      : params_(params),
        warp_(warp),
        feature_(feature),
        first_row_(tile.first_row + row_group_of(params, warp / 4) * kStripRows),
        entry_(tile.entry),
        addend_barrier_(addend_barrier) {
    if (params.only_rounds) return;
    if (params.boxed_output && read_beta<float>(params.epilogue) != 0) {
      if (lane_index() < 2 && has_box()) {
        tma_prefetch(params.addend_map.descriptor, {params.addend_map, corner(lane_index())});
      }
      __syncwarp();
    }
    const View& bias = params.epilogue.bias;
    if (bias.data == nullptr || feature_ < 0) return;
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const int32_t own = feature_ + fragment_row(2 * half, current_lane());
      if (own >= params.features) continue;
      const int64_t offset = own * bias.col_stride;
      bias_bits_[half] = bias.dtype == DType::kF32 ? static_cast<const uint32_t*>(bias.data)[offset]
                                                   : static_cast<const uint16_t*>(bias.data)[offset];
    }
  }

  [[nodiscard]] __device__ int32_t first_row() const { return first_row_; }

  /// Goes on to another of the warpgroup's strips, which have the same rows.
  __device__ void continue_with(const SpmmEpilogue& next) {
    warp_ = next.warp_;
    feature_ = next.feature_;
    addend_barrier_ = next.addend_barrier_;
    bias_bits_[0] = next.bias_bits_[0];
    bias_bits_[1] = next.bias_bits_[1];
  }

  /// The results leave through `room`. TMA may still be reading it afterwards.
  __device__ void finish(Accumulators& acc, uint32_t room) {
    buffer_ = room + warp_ / 4 * schedule::kResultBytes;
    if (params_.only_rounds) {
      switch_half_type(params_.out.dtype, [&](auto half) BSGEMM_INLINED {
        static_switch(params_.out_map.column_major, [&](auto column_major) BSGEMM_INLINED {
          store_boxes<decltype(half), column_major, false, !column_major>(params_.out_map, acc, 0);
        });
      });
      return;
    }
    if (params_.partials.first != nullptr) {
      store_partials(acc);
      return;
    }
    const Epilogue& epilogue = params_.epilogue;
    const auto add_bias = [&]() BSGEMM_INLINED {
      const float bias[] = {from_bits(bias_bits_[0], epilogue.bias.dtype),
                            from_bits(bias_bits_[1], epilogue.bias.dtype)};
#pragma unroll
      for (int i = 0; i < kWarpFragments * 8; i++) acc[i] += bias[i / 2 % 2];
    };
    const auto store = [&](bool is_output) BSGEMM_INLINED {
      const float beta = is_output ? read_beta<float>(epilogue) : 0;
      const View& view = is_output ? params_.out : epilogue.preactivation;
      if (params_.boxed_output) {
        const TensorMap& map = is_output ? params_.out_map : params_.preactivation_map;
        static_switch(params_.bfloat, params_.out_map.column_major, beta != 0,
                      [&](auto half, auto column_major, auto adds)
                          BSGEMM_INLINED { store_boxes<decltype(half), column_major, adds>(map, acc, beta); });
      } else if (beta == 0 && view.col_stride == 1 && view.dtype != DType::kF32) {
        store_rows(view, acc);
      } else {
        store_elements(view, acc, beta);
      }
    };
    run_epilogue<true>(epilogue, params_.out, acc, [&] { return epilogue.alpha.read<float>(); }, add_bias, store);
  }

 private:
  static constexpr int kHalfFragments = kWarpFragments / 2;

  /// For a split, whose features are those of its partials.
  __device__ void store_partials(const Accumulators& acc) const {
    if (feature_ < 0) return;
    const SplitPartials& partials = params_.partials;
    const int32_t first = first_row_ / kFragmentSide;
    PartialSums* to = partials.first + partials.index(entry_, first, feature_ / kFragmentSide);
#pragma unroll
    for (int j = 0; j < kWarpFragments; j++, to += partials.partials) {
      if (first + j < partials.row_fragments) to->store(acc + 8 * j);
    }
  }

  [[nodiscard]] __device__ BoxCorner corner(int half) const {
    return {first_row_ + half * kHalfRows, feature_, 0, entry_};
  }

  /// Of this warp's first feature.
  [[nodiscard]] __device__ int place_in_box() const { return warp_ * kFragmentSide & (params_.box_width - 1); }

  /// Whether this warp is the first of a box, and so the one to copy it.
  [[nodiscard]] __device__ bool has_box() const { return feature_ >= 0 && place_in_box() == 0; }

  /// Half of the rows at a time. TMA takes them from the warpgroup's buffer while the warpgroup goes on.
  template <typename Half, bool kColumnMajor, bool kAdds, bool kMayStream = false>
  __device__ __forceinline__ void store_boxes(const TensorMap& map, const Accumulators& acc, float beta) const {
    const bool copies = has_box() && lane_index() == 0;
    const bool has_two_buffers = kTwoStrips && active_warpgroups(params_) == kSpmmWarpgroups;
#pragma unroll
    for (int half = 0; half < 2; half++) {
      uint32_t buffer = buffer_;
      if (has_two_buffers) {
        buffer += (half - warp_ / 8) * 2 * schedule::kResultBytes;
        tma_store_wait<1>();
      } else {
        tma_store_wait<0>();
      }
      const uint32_t box = buffer + warp_ % 4 * kFragmentSide * kHalfRows * 2;
      if constexpr (!kAdds) {
        warpgroup_sync(warp_ / 4);
      } else {
        if (lane_index() == 0) addend_barrier_.arrive_and_expect_tx(copies ? params_.box_width * kHalfRows * 2 : 0);
        if (copies) tma_load(box, params_.addend_map, corner(half), addend_barrier_);
        __syncwarp();
        addend_barrier_.wait(half);
      }
      fill_boxes<Half, kColumnMajor, kAdds>(buffer, acc + half * kHalfFragments * 8, beta);
      fence_proxy_async();
      warpgroup_sync(warp_ / 4);
      const BoxCoordinates at{kColumnMajor, true, corner(half)};
      if (copies && kMayStream && params_.streams_output) {
        tma_store_streaming(box, map.descriptor, at);
      } else if (copies) {
        tma_store(box, map.descriptor, at);
      }
      __syncwarp();
      tma_store_commit();
    }
  }

  /// The boxes hold the addend beforehand if kAdds.
  template <typename Half, bool kColumnMajor, bool kAdds>
  __device__ void fill_boxes(uint32_t buffer, const float* acc, float beta) const {
    using Boxes = SmemFragments<!kColumnMajor>;
    const uint32_t feature = warp_ % 4 * kFragmentSide;
    const uint32_t pitch = 2 * (kColumnMajor ? kHalfRows : params_.box_width);
    const uint32_t in_box = kColumnMajor ? feature : feature & (params_.box_width - 1);
    const uint32_t first = buffer + (feature - in_box) * kHalfRows * 2 + Boxes::offset(pitch, in_box, 0);
#pragma unroll
    for (int j = 0; j < kHalfFragments; j++) {
      const uint32_t address = Boxes::right(first, pitch, j);
      HalfFragment fragment;
      FloatFragment values;
      if constexpr (kAdds) Boxes::load(fragment, address);
#pragma unroll
      for (int i = 0; i < 8; i++) values[i] = kAdds ? acc[8 * j + i] + beta * widen<Half>(fragment, i) : acc[8 * j + i];
      round_fragment<Half>(values, fragment);
      Boxes::store(fragment, address);
    }
  }

  /// For rows that TMA cannot write, as with an odd number of features. The boxes turn the results round,
  /// so that each store fills a stretch of a row.
  __device__ void store_rows(const View& view, const Accumulators& acc) const {
    const int width = params_.box_width;
    const int in_box = place_in_box();
    const int columns = feature_ < 0 ? 0 : min(width, params_.features - (feature_ - in_box));
    const uint32_t box = buffer_ + (warp_ % 4 * kFragmentSide - in_box) * kHalfRows * 2;
#pragma unroll
    for (int half = 0; half < 2; half++) {
      switch_half_type(view.dtype, [&](auto type) BSGEMM_INLINED {
        fill_boxes<decltype(type), false, false>(buffer_, acc + half * kHalfFragments * 8, 0);
      });
      warpgroup_sync(warp_ / 4);
      // The warps that have columns in the box share its rows.
      const int32_t first_row = corner(half).row;
      const int rows = in_box < columns ? min(kHalfRows, params_.rows - first_row) : 0;
      auto* first = static_cast<uint16_t*>(view.data) + offset_in(view, entry_, {0, first_row, feature_ - in_box});
#pragma unroll 2
      for (int row = in_box / kFragmentSide; row < rows; row += ceil_div(columns, kFragmentSide)) {
#pragma unroll
        for (int part = 0; part < 2; part++) {
          const int col = 32 * part + lane_index();
          if (col >= columns) continue;
          first[row * view.row_stride + col] = load_shared_half(box + swizzled(2 * (row * width + col), 2 * width));
        }
      }
      warpgroup_sync(warp_ / 4);
    }
    fence_proxy_async();  // It writes here next.
  }

  __device__ void store_elements(const View& view, const Accumulators& acc, float beta) const {
    if (feature_ < 0) return;
#pragma unroll 1
    for (int j = 0; j < kWarpFragments && j * kFragmentSide < params_.rows - first_row_; j++) {
      const int32_t row = first_row_ + j * kFragmentSide;
      const FragmentElements<true> elements{
          {entry_, {0, row, feature_}, params_.rows - row, params_.features - feature_}};
      FloatFragment values;
      pick<0, kWarpFragments>(acc, j, values);
      if (beta != 0) elements.add(params_.epilogue.addend, beta, values);
      elements.store(view, values);
    }
  }

  const SpmmParams& params_;
  int warp_;
  int32_t feature_, first_row_, entry_;
  uint32_t buffer_ = 0;
  Mbarrier addend_barrier_;     ///< It has two phases in each tile with an addend.
  uint32_t bias_bits_[2] = {};  ///< Not yet converted, which would wait for the load.
};

}  // namespace bsgemm::cuda::sm90
