// Multiplies a few rows by blocks of weights that are read once, where they lie.
#pragma once

#include <cstdint>

#include "cpu/parts/tile.h"

namespace bsgemm::cpu {

inline bool runs_along_outputs(const Tile& weights) { return weights.col_stride == 1; }

/// Null unless the weights are contiguous one way, and of a type that the instruction set converts.
template <typename Real>
auto stream_kernel(const Tile& weights, const InstructionSet& set) {
  const StreamKernels<Real>& kernels = kernels_of<Real>(set, weights.dtype).stream;
  if (runs_along_outputs(weights)) return kernels.along_outputs;
  return weights.row_stride == 1 ? kernels.along_terms : nullptr;
}

/// Whether streaming is possible, and faster than packing.
inline bool is_worth_streaming(int64_t rows, const Tile& weights, const InstructionSet& set) {
  const bool has_kernel = weights.dtype == DType::kF64 ? stream_kernel<double>(weights, set) != nullptr
                                                       : stream_kernel<float>(weights, set) != nullptr;
  const int64_t lanes = lanes_of(set, weights.dtype);
  return has_kernel && rows <= (runs_along_outputs(weights) ? lanes : lanes / 2);
}

template <typename Real>
class BlockStreamer {
 public:
  /// `weights` gives the type and the strides of every block.
  BlockStreamer(const Tile& weights, int64_t rows, int64_t input_stride, int64_t sums_stride, const InstructionSet& set)
      : weights_(weights),
        rows_(rows),
        input_stride_(input_stride),
        sums_stride_(sums_stride),
        set_(set),
        kernel_(stream_kernel<Real>(weights, set)) {}

  /// Blocks that consist of whole vectors. `lookahead` is as in Stream.
  void add_whole(const StreamedBlock<Real>* blocks, int64_t count, Extent extent, int64_t lookahead) const {
    kernel_({blocks, count, lookahead, extent.rows, extent.cols,
             runs_along_outputs(weights_) ? weights_.row_stride : weights_.col_stride, rows_, input_stride_,
             sums_stride_});
  }

  /// One block of any extent: its whole vectors, then the rest.
  void add(const StreamedBlock<Real>* block, Extent extent, int64_t lookahead) const {
    const int64_t whole = -kernels_of<Real>(set_).lanes;
    const Extent body{runs_along_outputs(weights_) ? extent.rows : extent.rows & whole, extent.cols & whole};
    add_whole(block, 1, body, lookahead);
    add_elements(*block, 0, body.cols, {body.rows, extent.cols - body.cols});
    add_elements(*block, body.rows, 0, {extent.rows - body.rows, extent.cols});
  }

 private:
  void add_elements(const StreamedBlock<Real>& block, int64_t term, int64_t output, Extent extent) const {
    Tile weights = weights_;
    weights.data = const_cast<std::byte*>(block.weights);
    for_each_fragment(extent, [&](int64_t row, int64_t col, Extent part) {
      Fragment<Real> fragment(weights.at(term + row, output + col), part, set_);
      for (int64_t m = 0; m < rows_; m++) {
        const Real* inputs = block.inputs + m * input_stride_ + term + row;
        Real* sums = block.sums + m * sums_stride_ + output + col;
        for (int64_t j = 0; j < part.cols; j++) {
          Real sum = 0;
          for (int64_t k = 0; k < part.rows; k++) sum += inputs[k] * fragment[k * part.cols + j];
          sums[j] += block.gate * sum;
        }
      }
    });
  }

  Tile weights_;
  int64_t rows_, input_stride_, sums_stride_;
  const InstructionSet& set_;
  void (*kernel_)(const Stream<Real>&);
};

}  // namespace bsgemm::cpu
