// The inner loops that are compiled once per instruction set, and their arguments. Plain data only: see vector.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/problem.h"

namespace bsgemm::cpu {

inline constexpr int64_t kCacheLine = 64;

/// Consecutive terms of a sum; in a sparse product, those of one block.
template <typename Real>
struct Run {
  const Real* scalars;
  const Real* vectors;
  int64_t terms;              ///< At least 1.
  const std::byte* upcoming;  ///< Memory to prefetch meanwhile, from afar.
  int64_t vectors_ahead;      ///< From each vector to one that is needed soon, to prefetch from the second-level cache.
};

/// For each i < height and each vector v, the sum over the runs and their terms k, in order, of
/// scalars[k * scalar_step + i * scalar_stride] * vectors[k * vector_step + vector_offsets[v]].
template <typename Real>
struct Accumulation {
  const Run<Real>* runs;
  int64_t run_count;
  int64_t height, scalar_step, scalar_stride;
  const int32_t* vector_offsets;
  int64_t vector_count, vector_step;
  Real* sums;  ///< Row i has its vectors side by side.
  int64_t sums_stride;
  bool adds;                ///< To what `sums` holds, or else replaces it.
  bool sums_are_far;        ///< Beyond the first-level cache, so that they are worth prefetching.
  int64_t upcoming_bytes;   ///< To prefetch per term.
  int64_t upcoming_stride;  ///< In bytes, between those of one term and the next; 0 if they are contiguous.
};

/// A block of weights in the caller's memory: sums[m][j] += gate * (sum over k < terms of inputs[m][k] *
/// weights[k][j]).
template <typename Real>
struct StreamedBlock {
  const std::byte* weights;
  const Real* inputs;
  Real* sums;
  Real gate;
};

/// Blocks of one shape. The weights are contiguous along j or k, depending on the kernel.
template <typename Real>
struct Stream {
  const StreamedBlock<Real>* blocks;
  int64_t count;
  int64_t lookahead;  ///< Block b prefetches block b + lookahead, which must exist.
  int64_t terms, outputs, weight_stride;
  int64_t rows, input_stride, sums_stride;
};

template <typename Real>
struct StreamKernels {
  void (*along_outputs)(const Stream<Real>&);  ///< `outputs` is a multiple of the lanes.
  void (*along_terms)(const Stream<Real>&);    ///< So is `terms`.
};

/// Between two matrices with contiguous rows. The extent is the source's.
struct Transfer {
  const std::byte* from;
  std::byte* to;
  int64_t from_stride, to_stride, rows, cols;
};

struct CopyKernels {
  void (*straight)(const Transfer&);    ///< `cols` is a multiple of the lanes.
  void (*transposed)(const Transfer&);  ///< So is `rows`.
};

/// What works on one element type in the caller's memory. Null where the instruction set cannot convert it.
template <typename Real>
struct ElementKernels {
  CopyKernels load, store;  ///< To and from Real.
  StreamKernels<Real> stream;
};

/// Attention's scores, with a row for each key, of which there is at least one, and a column for each query.
template <typename Real>
struct ScoreTile {
  Real* scores;
  int64_t keys, queries, stride;
};

/// A step of the online softmax. The scores become exp(score - maximum), and what earlier steps summed is rescaled to
/// the new maxima.
template <typename Real>
struct SoftmaxStep {
  ScoreTile<Real> scores;
  Real *maxima, *totals;  ///< For each query.
  Real* sums;             ///< With the scores' columns and stride.
  int64_t sum_rows;
};

/// The same for one query, whose scores lie side by side, and are followed by minus infinity up to a cache line.
template <typename Real>
struct RowSoftmaxStep {
  Real* scores;
  int64_t keys;
  Real *maximum, *total, *sums;
  int64_t sum_count;
};

/// The scores become probabilities, exp(score - lse), and the probabilities' gradients become the scores'.
template <typename Real>
struct SoftmaxGradient {
  ScoreTile<Real> scores;
  Real* gradients;          ///< Laid out like the scores.
  const Real *lse, *delta;  ///< For each query.
};

/// Element-wise kernels may touch `count` values rounded up to a cache line.
template <typename Real>
struct Kernels {
  int64_t lanes;         ///< Of a vector.
  int64_t tile_vectors;  ///< How many vectors wide the register tile is.
  void (*accumulate)(const Accumulation<Real>&);
  void (*scale)(Real* values, Real factor, int64_t count);
  void (*add_scaled)(Real* values, const Real* terms, Real factor, int64_t count);
  void (*advance_softmax)(const SoftmaxStep<Real>&);
  void (*advance_row_softmax)(const RowSoftmaxStep<Real>&);
  void (*differentiate_softmax)(const SoftmaxGradient<Real>&);
  ElementKernels<Real> elements[kTypes.size()];  ///< In the order of DType.
};

/// For a dot product of bf16 pairs. A pair is two consecutive terms in the bits of a float, the first in the low half.
struct PairKernels {
  /// From bf16 to pairs, of any extent. They store whole vectors, with zeros past the source's edge.
  void (*along_rows)(const Transfer&);             ///< to[row][col / 2]
  void (*along_rows_transposed)(const Transfer&);  ///< to[col / 2][row]
  void (*across_rows)(const Transfer&);            ///< to[row / 2][col]
  /// The exponent field of the least nonzero value, or 256.
  int (*least_exponent)(const float* pairs, int64_t rows, int64_t cols, int64_t stride);
  void (*accumulate)(const Accumulation<float>&);          ///< Flushes subnormal factors and sums to zero.
  void (*accumulate_widened)(const Accumulation<float>&);  ///< Keeps them, and is slower.
};

struct InstructionSet {
  const char* name;
  Kernels<float> fp32;
  Kernels<double> fp64;
  void (*activate)(float* values, Activation activation, float slope, int64_t count);
  const PairKernels* pairs;  ///< Null without such an instruction.
};

// Each exists only in a build for its architecture.
extern const InstructionSet kAvx512Bf16, kAvx512, kAvx2, kNeon, kBaseline;
extern const PairKernels kAvx512Pairs;

}  // namespace bsgemm::cpu
