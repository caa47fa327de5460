// The tables that drive the SpMM kernel, which computes forward and backward_input.
//
// A *strip* is 64 output features: any four 16-wide columns, two 32-wide columns or one 64-wide column. One warpgroup
// computes a strip for 128 rows. A *CTA tile* is the strips of one CTA, and a *column tile* the CTA tiles of one
// cluster. The main loop walks the summed dimension in k-steps, each of which takes as much of a ring of shared memory
// as it needs: first subblocks of W, then the *chunks* that they meet, 64 features of the activations each. In
// fp8, a chunk and a slice of it are twice as deep, and so have as many bytes.
#pragma once

#include <cstdint>

#include "core/portable.h"
#include "cuda/schedule/load_mode.h"

namespace bsgemm::schedule {

inline constexpr int kSliceWidth = 16;  ///< The output features of one warp, and the depth of one multiply.
inline constexpr int kStripWidth = 64;
inline constexpr int kStripRows = 128;
inline constexpr int kChunkWidth = 64;
inline constexpr int kSlicesPerStrip = kStripWidth / kSliceWidth;
inline constexpr int kSlicesPerChunk = kChunkWidth / kSliceWidth;
inline constexpr int kSpmmWarpgroups = 4;
inline constexpr int kCtaSlices = kSpmmWarpgroups * kSlicesPerStrip;
inline constexpr int kChunkBytes = kStripRows * kChunkWidth * 2;  ///< For each group of 128 rows.

inline constexpr int kSpmmRingBytes = 224 * 1024;
inline constexpr int kResultBytes = kChunkBytes / 2;  ///< For each warpgroup, which writes half of its rows at a time.
inline constexpr int kStepsInFlight = 8;
inline constexpr int kStepChunks = 3;

/// The shared memory that a tile's results leave through. A step of their own, which loads nothing, costs each tile
/// some time, but between those steps the ring has more room for loads. Splits need none.
enum class ResultRoom : int32_t { kAfterRing, kOwnStep, kNone };

/// A column's part in one multiply of its strip, in 16 bits. A strip has an *MMA op* for each depth at which any of its
/// columns has a subblock, and the others multiply by zeros there.
namespace mma_op {
inline constexpr uint32_t kSlice = 0x3;        ///< The depth in the chunk, in slices.
inline constexpr uint32_t kChunk = 0xC;        ///< The chunk's place in the step.
inline constexpr uint32_t kMade = 0x10;        ///< Clear past the strip's last MMA op.
inline constexpr uint32_t kSubblock = 0x3FE0;  ///< The subblock's offset in the step, in units of 16 bytes.
inline constexpr uint32_t kPresent = 0x4000;
inline constexpr uint32_t kFollowed = 0x8000;  ///< The step has another MMA op for this strip.
}  // namespace mma_op

/// MMA ops travel in *lists* of four, two to a word.
inline constexpr int kListMmaOps = 4;
inline constexpr int kListWords = kListMmaOps / 2;

/// How a step gets one of its chunks.
struct ChunkLoad {
  uint32_t bits = 0;

  BSGEMM_PORTABLE static ChunkLoad make(int32_t chunk, LoadMode mode) {
    return {static_cast<uint32_t>(chunk) << 2 | static_cast<uint32_t>(mode)};
  }
  [[nodiscard]] BSGEMM_PORTABLE int32_t chunk() const { return static_cast<int32_t>(bits >> 2); }
  [[nodiscard]] BSGEMM_PORTABLE LoadMode mode() const { return static_cast<LoadMode>(bits & 3); }
};

/// A step's *words* are its ChunkLoads, from kListsAt its columns' lists, and from subblocks_at() its subblocks.
inline constexpr int kListsAt = 4;

/// What a kernel multiplies: subblocks of W with `side` output features, and the sizes of both operands' elements.
struct SubblockFormat {
  int side = 0, depth = side;
  int weight_bytes = 2, input_bytes = 2;

  /// Along the sum.
  [[nodiscard]] constexpr int line_bytes() const { return depth * weight_bytes; }
  [[nodiscard]] constexpr int slices() const { return depth * input_bytes / (2 * kSliceWidth); }
  [[nodiscard]] constexpr int subblocks_per_chunk() const { return kSlicesPerChunk / slices(); }
  [[nodiscard]] constexpr int bytes() const { return side * line_bytes(); }
  /// In the ring, where an MMA op can address only multiples of 512 bytes.
  [[nodiscard]] constexpr int room() const { return round_up(bytes(), 512); }

  /// A producer lane describes two of 16 x 16, or copies one larger. Eight lanes copy chunks instead, if that leaves
  /// enough for all of the subblocks that one chunk can meet.
  [[nodiscard]] constexpr int most_step_subblocks() const {
    if (side == 16) return 64;
    return slices() == 1 ? 32 : 24;
  }
  /// A 16 x 16 subblock is its offset in contiguous packed weights, in units of 16 bytes; their blocks are row-major,
  /// or column-major in 8 bits. A larger subblock is its block, then a word with its place along the summed dimension
  /// in the low half and along the output in the high half, in subblocks.
  [[nodiscard]] constexpr int words() const { return side == 16 ? 1 : 2; }
  [[nodiscard]] constexpr int lists_per_column() const { return slices() == 1 ? 2 : 1; }
  [[nodiscard]] constexpr int lists_per_strip() const { return kStripWidth / side * lists_per_column(); }
  [[nodiscard]] constexpr int subblocks_at(int strips) const {
    return kListsAt + strips * lists_per_strip() * kListWords;
  }
};

/// Producer lanes read this far from a step's first word, whatever it holds.
inline constexpr int kMostStepWords =
    SubblockFormat{16}.subblocks_at(kSpmmWarpgroups) + SubblockFormat{16}.most_step_subblocks();

struct alignas(8) KStep {
  uint32_t first_pair = 0;  ///< Of its words.
  uint32_t sizes = 0;

  BSGEMM_PORTABLE static uint32_t make_sizes(uint32_t bytes, uint32_t chunks, uint32_t subblocks) {
    return bytes | chunks << 16 | subblocks << 24;
  }
  /// Its room in the ring: a multiple of 1,024, and the same in both CTAs of a pair.
  [[nodiscard]] BSGEMM_PORTABLE uint32_t bytes() const { return sizes & 0xFFFF; }
  [[nodiscard]] BSGEMM_PORTABLE uint32_t chunks() const { return sizes >> 16 & 0xFF; }
  [[nodiscard]] BSGEMM_PORTABLE uint32_t subblocks() const { return sizes >> 24; }
};

/// CTA tile `col_tile * ranks + rank`. The CTA tiles of a column tile have equally many steps.
struct TileHead {
  int32_t first_step = 0;
  int32_t steps = 0;                  ///< Not counting the results'.
  int32_t features[kCtaSlices] = {};  ///< Each slice's first output feature, or -1.
};

}  // namespace bsgemm::schedule
