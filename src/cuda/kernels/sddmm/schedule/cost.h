// Estimates how long a set of groups takes, and into how many parts their sum is best split.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "cuda/kernels/sddmm/schedule/tables.h"
#include "cuda/schedule/gpu.h"

namespace bsgemm::schedule {

struct SddmmShape {
  int tile = 64;          ///< A tile's side: the pattern's subblock side, or the largest.
  int chunk = 64;         ///< A chunk's features: 64, or 32 for a tile no larger.
  bool for_sm80 = false;  ///< The groups then fit 99 KB, and have no pairs.

  [[nodiscard]] int pipeline_bytes() const { return for_sm80 ? kSm80PipelineBytes : kSddmmPipelineBytes; }
  [[nodiscard]] int most_chunks() const { return (for_sm80 ? kSm80GroupFeatures : kGroupFeatures) / chunk; }
  [[nodiscard]] int most_tiles() const { return kGroupElements / (tile * tile); }
};

struct SddmmVariant {
  std::string_view name;
  SddmmShape shape;
};

inline constexpr std::array<SddmmVariant, 5> kSddmmVariants = {
    {{"16", {16, 64}}, {"16-narrow", {16, 32}}, {"32", {32, 64}}, {"32-narrow", {32, 32}}, {"64", {64, 64}}}};

inline constexpr std::array<SddmmVariant, 4> kMmaSddmmVariants = {
    {{"16", {16, 64, true}}, {"16-narrow", {16, 32, true}}, {"32", {32, 64, true}}, {"32-narrow", {32, 32, true}}}};
/// A line of 128 bytes holds 32 features.
inline constexpr std::array<SddmmVariant, 2> kTf32SddmmVariants = {{{"16", {16, 32, true}}, {"32", {32, 32, true}}}};

/// Enough about a set of groups to estimate its time for any number of rows, in clocks. A row of TF32
/// counts as two.
struct SddmmCost {
  SddmmShape shape;
  int ctas = 1;  ///< 2 if the groups run in pairs. Their number is then even, and the last may be empty.
  int32_t groups = 0;
  int most_tiles = 0, most_chunks = 0;  ///< In one group.
  int64_t tiles = 0, chunks = 0;        ///< In all.
  int64_t used_features = 0;            ///< As in TileGrid.

  /// The rows of a step: 64, or as many as leave room for `stages`, down to 16 (32 for 64 x 64 tiles).
  [[nodiscard]] int step_rows(int stages) const;
  [[nodiscard]] int stage_bytes(int rows) const { return 2 * rows * most_chunks * shape.chunk; }
  [[nodiscard]] double loaded_row_bytes() const { return 2.0 * static_cast<double>(chunks) * shape.chunk; }
  /// What one part of one split result takes in the workspace.
  [[nodiscard]] int64_t partial_bytes() const { return 4 * tiles * shape.tile * shape.tile; }

  /// For `entries` results that each sum `rows` rows, in `splits` parts.
  [[nodiscard]] double clocks(int64_t rows, int64_t entries, int splits, const GpuSpec& gpu) const;

  struct Split {
    int parts;
    double clocks;
  };
  /// The quickest whose partial sums take less memory than x and dy, which have `features` columns together.
  [[nodiscard]] Split best_split(int64_t rows, int64_t entries, int64_t features, const GpuSpec& gpu) const;
};

}  // namespace bsgemm::schedule
