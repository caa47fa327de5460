// One warp's pass over its share of a column. Each step loads several subblocks and then multiplies them; the CTA's
// other warps keep the memory busy meanwhile.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/kernels/spmm/decode/params.h"
#include "cuda/kernels/spmm/decode/subblock.cuh"
#include "cuda/parts/element.cuh"

namespace bsgemm::cuda::decode {

/// As many as the registers hold.
template <typename Weights>
BSGEMM_PORTABLE constexpr int subblocks_per_step(int tile_rows) {
  if (Weights::kHas8Bits && Weights::kSide == 16) return tile_rows == 16 ? 14 : 8;
  if (Weights::kHas8Bits) return tile_rows == 16 && Weights::kDepth == 32 ? 4 : 2;
  if (Weights::kSide == 16) return tile_rows == 32 ? 6 : 8;
  return tile_rows == kTallestTile ? 3 : 2;
}

/// The lanes look up the share's next 32 subblocks side by side, one each. Past its end they repeat the last subblock,
/// since the compiler makes many conditional loads wait for each other.
template <typename Weights, int kRows>
class Mainloop {
 public:
  using Sums = ColumnSums<Weights, kRows>;

  /// Reads plan tables only.
  __device__ Mainloop(const Params& params, const schedule::WarpWork& work, int entry, int first_row)
      : params_(params),
        first_entry_(work.first_entry),
        subblock_(warp_uniform(work.first_subblock / kSquares)),
        end_(warp_uniform(work.end_subblock / kSquares)),
        last_row_(params.rows - 1 - first_row),
        next_(look_up(subblock_)),
        weights_(params.weights.data, first_weight(params, work, entry)),
        input_(params.input.data, entry * params.input.batch_stride + int64_t{first_row} * params.input.pitch * kUnit +
                                      quarter_start<kDepth>()) {}

  /// It may run before the prior grid ends: it reads no values, and L2 is where that grid's writes land.
  __device__ void prefetch_lead() const {
    const SubblockOffsets offsets = locate(params_.subblock_stride);
    const int end = min(params_.lead, min(32, end_ - subblock_));
#pragma unroll 2
    for (int lane = 0; lane < end; lane++) {
      Weights::prefetch(weights_, shuffle(offsets.weights, lane), params_.weights.pitch);
    }
  }

  /// Likewise, with one instruction for each subblock. Its lines may be fractions of its block's, so it asks instead
  /// for as many bytes in one piece, and the block's subblocks ask for the whole of it between them.
  __device__ void prefetch_pieces(const schedule::WarpWork& work, int entry) const {
    constexpr int kElements = Weights::kSide * kDepth;
    const Operand& weights = params_.weights;
    const int64_t feature_stride = params_.k_major ? weights.pitch * kUnit : kDepth;
    const Origin column(weights.data, entry * weights.batch_stride + work.feature_in_block * feature_stride);
    const int32_t offsets = locate(params_.k_major ? kElements / kUnit : params_.subblock_stride).weights;
    const int end = min(params_.lead, end_ - subblock_);
#pragma unroll 1
    for (int lane = 0; lane < end; lane++) {
      const uint64_t piece = column.at(shuffle(offsets, lane));
      if (lane_index() == 0) bulk_prefetch_to_l2(piece, 2 * kElements);
    }
  }

  __device__ void add_all(Sums& sums) {
#pragma unroll 1
    for (; subblock_ < end_; subblock_ += kSubblocks) add_step(sums);
  }

 private:
  static constexpr int kDepth = Weights::kDepth, kSubblocks = subblocks_per_step<Weights>(kRows);
  static constexpr int kSquares = kDepth / Weights::kSide;  ///< In a subblock. The work list counts squares.

  using Input = InputSubblock<kDepth, kRows>;

  /// In units.
  struct SubblockOffsets {
    int32_t weights, input;
  };

  __device__ static int64_t first_weight(const Params& params, const schedule::WarpWork& work, int entry) {
    const int64_t feature = params.dense ? work.feature : work.feature_in_block;
    const int64_t pitch = int64_t{params.weights.pitch} * kUnit;
    return entry * params.weights.batch_stride + (params.k_major ? feature * pitch : feature) +
           Weights::line(0) * pitch + Weights::start();
  }

  [[nodiscard]] __device__ uint32_t own_subblock(int first) const { return min(first + lane_index(), end_ - 1); }

  [[nodiscard]] __device__ LineEntry look_up(int first) const {
    if (subblock_ >= end_) return {};
    const LineEntry* found = params_.entries + (first_entry_ + params_.subblocks_per_block.divide(own_subblock(first)));
    const int2 entry = __ldg(reinterpret_cast<const int2*>(found));
    return {entry.x, entry.y};
  }

  /// `stride` is that of the weights along the depth.
  [[nodiscard]] __device__ SubblockOffsets locate(int32_t stride) const {
    const auto in_block = static_cast<int32_t>(params_.subblocks_per_block.remainder(own_subblock(subblock_)));
    const int32_t in_matrix = next_.cross * static_cast<int32_t>(params_.subblocks_per_block.value()) + in_block;
    return {next_.block * params_.block_stride + (params_.dense ? in_matrix : in_block) * stride,
            in_matrix * (Weights::kHas8Bits || kDepth == 16 ? params_.input_step : kDepth / kUnit)};
  }

  /// Whether a step loads its `i`th subblock.
  [[nodiscard]] __device__ auto loads(int i) const {
    if constexpr (takes_pieces(Weights::kHas8Bits, Weights::kSide, kRows)) {
      return i == 0 || subblock_ + i < end_;
    } else {
      return std::true_type{};
    }
  }

  __device__ void add_step(Sums& sums) {
    const SubblockOffsets offsets = locate(params_.subblock_stride);
    const int32_t block = next_.block;
    next_ = look_up(subblock_ + kSubblocks);
    Weights weights[kSubblocks];
    Input inputs[kSubblocks];
    static_switch(params_.whole_lines, [&](auto whole_lines) {
      constexpr Reuse kReuse = whole_lines ? Reuse::kOnceWithNeighbours : Reuse::kOnce;
#pragma unroll
      for (int i = 0; i < kSubblocks; i++)
        weights[i].template load<kReuse>(loads(i), weights_, shuffle(offsets.weights, i), params_.weights.pitch);
    });
#pragma unroll
    for (int i = 0; i < kSubblocks; i++) {
      // 8-bit weights take L1 less time than their activations' rows do, so a repeated subblock reads only one.
      const bool is_repeat = Weights::kHas8Bits && i > 0 && subblock_ + i >= end_;
      inputs[i].load(loads(i), input_, shuffle(offsets.input, i), is_repeat ? 0 : params_.input.pitch, last_row_);
    }
    if constexpr (Weights::kHas8Bits) {
      multiply_8_bits(weights, inputs, sums);
    } else {
      multiply_16_bits(weights, inputs, load_gate<float>(params_.gate, block), sums);
    }
  }

  /// Calls `body(i)` for those of a step's subblocks that are in the share.
  template <typename Body>
  __device__ __forceinline__ void for_each_subblock(Body body) const {
#pragma unroll
    for (int i = 0; i < kSubblocks; i++) {
      if (i > 0 && subblock_ + i >= end_) break;
      body(i);
    }
  }

  /// Each lane has the gate of the subblock that it looked up.
  __device__ __forceinline__ void multiply_16_bits(Weights* weights, const Input* inputs, float gates,
                                                   Sums& sums) const {
    const auto multiply = [&](auto half, auto k_major, auto gated) BSGEMM_INLINED {
      using Half = decltype(half);
      for_each_subblock([&](int i) BSGEMM_INLINED {
        if constexpr (!decltype(k_major)::value) weights[i].transpose();
        const float gate = gated ? shuffle(gates, i) : 1;
        const auto get_fragment = [&](int across, int down, HalfFragment& fragment) BSGEMM_INLINED {
          weights[i].template get_fragment<Half, decltype(gated)::value>(across, down, gate, fragment);
        };
        sums.template add_product<Half>(get_fragment, inputs[i]);
      });
    };
    static_switch(params_.bfloat, params_.k_major, params_.gate.data != nullptr, multiply);
  }

  __device__ __forceinline__ void multiply_8_bits(const Weights* weights, const Input* inputs, Sums& sums) const {
    switch_half_type(params_.bfloat ? DType::kBF16 : DType::kF16, [&](auto half) BSGEMM_INLINED {
      using Half = decltype(half);
      switch_8_bit_type(params_.weight_type, [&](auto type) BSGEMM_INLINED {
        for_each_subblock([&](int i) BSGEMM_INLINED {
          const auto get_fragment = [&](int across, int down, HalfFragment& fragment) BSGEMM_INLINED {
            weights[i].template get_fragment<Half, decltype(type)::value>(across, down, fragment);
          };
          sums.template add_product<Half>(get_fragment, inputs[i]);
        });
      });
    });
  }

  const Params& params_;
  int first_entry_, subblock_, end_, last_row_;
  LineEntry next_;
  Origin weights_, input_;
};

}  // namespace bsgemm::cuda::decode
