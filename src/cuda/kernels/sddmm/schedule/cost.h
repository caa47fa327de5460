// Estimates how long a set of groups takes, and into how many parts their sum is best split.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "cuda/kernels/sddmm/schedule/shape.h"
#include "cuda/schedule/gpu.h"

namespace bsgemm::schedule {

struct SddmmVariant {
  std::string_view name;
  SddmmShape shape;
};

inline constexpr std::array<SddmmVariant, 6> kSddmmVariants = {{{"16", {16, 64}},
                                                                {"16-narrow", {16, 32}},
                                                                {"32", {32, 64}},
                                                                {"32-narrow", {32, 32}},
                                                                {"64", {64, 64}},
                                                                {"64-large", {.large = true}}}};

inline constexpr std::array<SddmmVariant, 4> kMmaSddmmVariants = {
    {{"16", {16, 64, true}}, {"16-narrow", {16, 32, true}}, {"32", {32, 64, true}}, {"32-narrow", {32, 32, true}}}};
/// A line of 128 bytes holds 32 features.
inline constexpr std::array<SddmmVariant, 2> kTf32SddmmVariants = {{{"16", {16, 32, true}}, {"32", {32, 32, true}}}};

/// The features of x and dy that memory delivers, if it reads whole lines of 64 or halves of them.
struct UsedFeatures {
  int64_t in_lines = 0, in_halves = 0;

  /// Where both halves of most lines are used, reading them apart is slower.
  [[nodiscard]] bool favour_halves() const { return 10 * in_halves < 9 * in_lines; }
};

/// How the rows are shared among CTAs.
struct SddmmSplit {
  int parts = 1;
  bool in_cluster = false;

  [[nodiscard]] bool takes_second_kernel() const { return parts > 1 && !in_cluster; }
};

/// Enough about a set of groups to estimate its time for any number of rows, in clocks. A row of TF32
/// counts as two.
struct SddmmCost {
  SddmmShape shape;
  int ctas = 1;  ///< 2 if the groups run in pairs. Their number is then even, and the last may be empty.
  int32_t groups = 0;
  int most_tiles = 0, most_chunks = 0;  ///< In one group.
  int64_t tiles = 0, chunks = 0;        ///< In all.
  UsedFeatures used_features;

  /// Whether L2 is to read only the half of a line that a narrow chunk asks for.
  [[nodiscard]] bool reads_half_lines() const {
    return shape.chunk < 64 && !shape.for_sm80 && used_features.favour_halves();
  }

  /// The rows of a step: 64, or as many as leave room for `stages`, down to 16 (32 for 64 x 64 tiles).
  [[nodiscard]] int step_rows(int stages) const;
  [[nodiscard]] int stage_bytes(int rows) const { return 2 * rows * most_chunks * shape.chunk; }
  [[nodiscard]] double loaded_row_bytes() const { return 2.0 * static_cast<double>(chunks) * shape.chunk; }
  /// What one part of one split result takes in the workspace.
  [[nodiscard]] int64_t partial_bytes() const { return 4 * tiles * shape.tile * shape.tile; }

  /// For `entries` results that each sum `rows` rows.
  [[nodiscard]] double clocks(int64_t rows, int64_t entries, SddmmSplit split, const GpuSpec& gpu) const;

  struct Best {
    SddmmSplit split;
    double clocks;
  };
  /// The quickest whose partial sums take less workspace than x and dy, which have `features` columns together.
  [[nodiscard]] Best best_split(int64_t rows, int64_t entries, int64_t features, const GpuSpec& gpu) const;
};

}  // namespace bsgemm::schedule
