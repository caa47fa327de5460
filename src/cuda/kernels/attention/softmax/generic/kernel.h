// Attention for any type, head size, block size and layout, without tensor cores.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "cuda/kernels/attention/softmax/tiling.h"

namespace bsgemm::cuda::attention::generic {

inline constexpr int kCtaRows = 32, kStepCols = 64, kCtaWidth = 128;

/// Each output has a pass of its own, which weights the rows of `values` by the probabilities or their gradients.
enum class Weights : uint8_t { kOnlineSoftmax, kProbabilities, kScoreGradients };

/// A product of a row's features and a column's.
struct Factors {
  HeadView rows, cols;
  int32_t depth = 0;
};

struct Params {
  Tiling tiling;
  const Tile* tiles = nullptr;
  Weights weights = Weights::kOnlineSoftmax;
  Factors scores;     ///< q and k.
  Factors gradients;  ///< dout and v.
  HeadView values, result;
  int32_t width = 0;
  const void* deltas = nullptr;
};

void launch_pass(const Params& params, cudaStream_t stream);

/// Writes dout . out - dlse for each query, contiguously and in the compute type.
void launch_deltas(const AttentionBackward& backward, void* deltas, cudaStream_t stream);

}  // namespace bsgemm::cuda::attention::generic
