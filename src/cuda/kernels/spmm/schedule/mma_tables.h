// The tables that drive the SpMM kernel for sm_80.
//
// Four warps, one for each tensor core, share a CTA tile's rows, and so have equal work whatever the pattern. Four more
// do the same for the other *half* of its columns. A step loads a few *slots* of the activations, each at any depth,
// and the subblocks that meet them. Those are as deep as a slot, and lie in the order of half, slot and column.
//
// The tiles' heads are as in tables.h, with each half's features in a half of the array. Every tile has a step.
#pragma once

#include <array>
#include <cstdint>

#include "core/portable.h"

namespace bsgemm::schedule {

struct MmaSpmmShape {
  int rows, cols;         ///< Of a CTA tile.
  int width;              ///< A subblock's output features.
  int slot_bytes, slots;  ///< A slot's depth, and how many a step has.

  [[nodiscard]] constexpr int half_columns() const { return cols / 2 / width; }
  [[nodiscard]] constexpr int subblock_bytes() const { return width * slot_bytes; }
  [[nodiscard]] constexpr int input_bytes() const { return rows * slots * slot_bytes; }
  /// In a step: with the activations, they fill a third of 99 KB at most.
  [[nodiscard]] constexpr int most_subblocks() const {
    return slots == 1 ? 2 * half_columns() : (32 * 1024 - input_bytes()) / subblock_bytes();
  }
};

inline constexpr auto kMmaSpmmShapes =
    std::to_array<MmaSpmmShape>({{128, 256, 16, 32, 4}, {128, 256, 32, 64, 2}, {256, 128, 64, 64, 1}});

/// The words of a step. Steps are equally long, so that a thread can read one without having read the one before.
namespace mma_step {
inline constexpr int kMasksAt = 0;  ///< For each half, bit `slot * half_columns() + column` of the subblocks there are.
inline constexpr int kSlotsAt = 4;  ///< Each slot's first feature, or a multiple of 8 past the last if it is unused.
inline constexpr int kSubblocksAt = 8;  ///< Two for each: its block; and its first output feature, plus its slot.
inline constexpr uint32_t kSlot = 3;

BSGEMM_PORTABLE constexpr int words(int subblocks) { return kSubblocksAt + 2 * subblocks; }
}  // namespace mma_step

/// What a schedule's steps are for.
struct MmaSpmmFormat {
  int32_t shape = 0;      ///< In kMmaSpmmShapes.
  int32_t subblocks = 0;  ///< That a step has room for.

  [[nodiscard]] int stage_bytes() const {
    return kMmaSpmmShapes.at(shape).input_bytes() + subblocks * kMmaSpmmShapes.at(shape).subblock_bytes();
  }
};

}  // namespace bsgemm::schedule
