// Adds up the partial sums of the SpMM kernels' splits, and runs the epilogue.
#pragma once

#include <cstdint>

#include "cuda/runtime/family.h"
#include "cuda/runtime/scales.h"

namespace bsgemm::cuda {

struct PartialSums;

/// Where splits leave their sums: for each batch entry and each 16 rows, a fragment for each partial.
struct SplitPartials {
  PartialSums* first;
  int32_t row_fragments, partials;

  [[nodiscard]] BSGEMM_PORTABLE int64_t index(int64_t entry, int32_t row_fragment, int32_t partial) const {
    return (entry * row_fragments + row_fragment) * partials + partial;
  }
};

struct SpmmSplits {
  SplitPartials partials;
  /// The parts of the output's i-th slice are the partials from first_partials[i] to the next one's.
  const int32_t* first_partials;
  int32_t most_parts;
  int32_t entries, rows, features;
  bool transposed;   ///< Whether a fragment's rows are the output's features.
  bool only_rounds;  ///< Whether the epilogue does nothing.
  View out;
  Epilogue epilogue;
  Scales scales;
};

void prepare_spmm_reduce();
void launch_spmm_reduce(const SpmmSplits& sums, cudaStream_t stream);

}  // namespace bsgemm::cuda
