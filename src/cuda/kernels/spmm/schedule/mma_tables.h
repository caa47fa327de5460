// The tables that drive the SpMM kernels for sm_80.
//
// In the general kernel, a warp computes 32 rows of a *strip* of 64 features. Every strip has warps on all four tensor
// cores, so these have equal work whatever the pattern. A step loads a few *slots* of the activations, each at any
// depth, and the subblocks that meet them. Those are as deep as a slot, and lie in the order of strip, slot and column.
//
// In the kernel for large blocks, a tile lies in one block column, and a step is a part of one of its blocks.
//
// The tiles' heads are as in tables.h. Every tile has a step.
#pragma once

#include <array>
#include <cstdint>

#include "core/portable.h"
#include "cuda/kernels/spmm/schedule/tables.h"
#include "cuda/schedule/sm80_gemm_shape.h"

namespace bsgemm::schedule {

struct MmaSpmmShape {
  int rows, cols;         ///< Of a CTA tile.
  int width;              ///< A subblock's output features.
  int slot_bytes, slots;  ///< A slot's depth, and how many a step has.

  [[nodiscard]] constexpr int strips() const { return cols / kStripWidth; }
  [[nodiscard]] constexpr int strip_columns() const { return kStripWidth / width; }
  [[nodiscard]] constexpr int subblock_bytes() const { return width * slot_bytes; }
  [[nodiscard]] constexpr int input_bytes() const { return rows * slots * slot_bytes; }
  /// In a step: with the activations, they fill a third of 99 KB at most.
  [[nodiscard]] constexpr int most_subblocks() const { return (32 * 1024 - input_bytes()) / subblock_bytes(); }
};

inline constexpr auto kMmaSpmmShapes = std::to_array<MmaSpmmShape>({{128, 256, 16, 32, 4}, {128, 256, 32, 64, 2}});

/// The words of a step. Steps are equally long, so that a thread can read one without having read the one before.
namespace mma_step {
/// First comes a word for each strip: bit `slot * strip_columns() + column` for each subblock that it has, and from
/// this bit on the place of its first.
inline constexpr int kPlaceShift = 16;
inline constexpr int kSlotsAt = 4;  ///< Each slot's first feature, or a multiple of 8 past the last if it is unused.
inline constexpr int kSubblocksAt =
    8;  ///< Two for each: its block, or less than 0; and its first output feature, plus its slot.
inline constexpr uint32_t kSlot = 3;

BSGEMM_PORTABLE constexpr int words(int subblocks) { return kSubblocksAt + 2 * subblocks; }
}  // namespace mma_step

/// For blocks whose sides are multiples of the tile's columns.
inline constexpr auto kColumnShapes = std::to_array<GemmShape>({{256, 128, 128, 64, 64, 1}, {128, 64, 128, 64, 32, 2}});

/// The table's first step, and one after its last, lie past the depth and so load nothing.
struct alignas(16) ColumnStep {
  static constexpr int kWords = 4;

  int32_t k = 0, feature = 0;  ///< Its corner in W.
  int32_t block = 0, unused = 0;
};

/// What a schedule's steps are for.
struct MmaSpmmFormat {
  static constexpr int kWordsBytes = 128;  ///< A stage starts with the strips' words.

  int32_t shape = 0;        ///< In kMmaSpmmShapes, or in kColumnShapes.
  int32_t subblocks = 0;    ///< That a step has room for.
  bool in_columns = false;  ///< Whether they are for the kernel for large blocks.

  [[nodiscard]] int stage_bytes() const {
    if (in_columns) return kColumnShapes.at(shape).stage_bytes();
    return kWordsBytes + kMmaSpmmShapes.at(shape).input_bytes() + subblocks * kMmaSpmmShapes.at(shape).subblock_bytes();
  }
};

}  // namespace bsgemm::schedule
