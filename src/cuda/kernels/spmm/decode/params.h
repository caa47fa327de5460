// What the decode kernels are given.
#pragma once

#include <cstdint>

#include "cuda/kernels/spmm/schedule/decode.h"
#include "cuda/runtime/family.h"
#include "cuda/runtime/scales.h"
#include "cuda/schedule/fast_divmod.h"

namespace bsgemm::cuda::decode {

inline constexpr int kShortestTile = 16, kTallestTile = 64, kTallest8BitTile = 32;
/// How many neighbouring outputs a thread finishes at once.
inline constexpr int kQuad = 4;

/// Offsets in the inputs count units of this many 16-bit elements, or pairs of 8-bit ones, and fit 32 bits.
inline constexpr int kUnit = 8;

/// The tallest tile needs twice the registers.
BSGEMM_PORTABLE constexpr int most_warps(int tile_rows) { return tile_rows == kTallestTile ? 8 : 16; }

/// Whether a kernel has Params::in_pieces, and skips the loads past a share's end. The others were no quicker so.
BSGEMM_PORTABLE constexpr bool takes_pieces(bool has_8_bits, int side, int tile_rows) {
  return !has_8_bits && side == 32 && tile_rows == kShortestTile;
}

/// Which kernel runs, and on how many threads.
struct KernelShape {
  int side;       ///< Of a subblock: 16 or 32.
  int depth;      ///< The same, or 64 for 8-bit weights with a side of 32 and the shortest tile.
  int tile_rows;  ///< 16, 32 or 64.
  int warps;
  unsigned ctas, entries, split_columns;
};

struct Operand {
  const void* data;
  int64_t batch_stride;  ///< In elements.
  int32_t pitch;         ///< In units: the stride that is not 1.
};

struct Params {
  const schedule::WarpWork* work_list;
  const LineEntry* entries;
  schedule::FastDivmod subblocks_per_block;  ///< Along the depth.
  int32_t rows, depth, features;
  int32_t lead;        ///< How many of its subblocks a warp asks L2 for while the grid before is still running.
  bool in_pieces;      ///< Whether it asks for contiguous pieces of packed blocks, and for the activations too.
  bool whole_lines;    ///< Whether the 128 bytes round any weight are all of present blocks.
  bool bfloat, dense;  ///< The inputs' type and the weights' storage.
  bool k_major;        ///< Otherwise the weights are contiguous along the features.
  bool plain_output;   ///< Whether the epilogue only rounds to the inputs' type, four aligned neighbours at a time.
  int32_t block_stride, subblock_stride;  ///< Of the weights, in units; the second is along the depth.
  Operand input, weights;
  Batch batch;
  View out, gate;
  const schedule::SplitColumn* splits;
  float* partial_sums;  ///< [entries, partials, rows, side].
  int32_t partials;
  Epilogue epilogue;
  DType weight_type;
  int32_t input_step;  ///< In units, from what one subblock multiplies to what the next does.
  Scales scales;       ///< For 8-bit weights.
};

struct Instance {
  void (*kernel)(Params);
  int warp_bytes;  ///< Of shared memory.
};

Instance instance_for_8_bits(int side, int depth, int tile_rows);

void prepare_kernels(int side, bool has_8_bit_weights);
void launch_kernels(const KernelShape& shape, const Params& params, cudaStream_t stream);

}  // namespace bsgemm::cuda::decode
