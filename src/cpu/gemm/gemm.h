// Products of dense matrices.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "core/backend.h"
#include "cpu/parts/epilogue.h"

namespace bsgemm::cpu {

struct GemmOperands {
  Tile left, right;
  Destination destination;
  Tile term_scales{};  ///< A row with a factor for each term, or null.
};

/// Each of `outputs` matrices is the sum of `terms` products of a rows x depth by a depth x cols matrix.
struct GemmProblem {
  int64_t rows, cols, depth;
  int64_t outputs, terms = 1;
  /// Every output and term has the same types and strides.
  std::function<GemmOperands(int64_t output, int64_t term)> locate;
  Epilogue epilogue;

  /// It refers to `product`.
  static GemmProblem of(const DenseLayer& layer, const Product& product);
};

/// A worker owns a tile of an output, and sums it over the whole depth in an order that does not depend on the tile.
class Gemm {
 public:
  /// Allocates all that run() needs.
  static std::unique_ptr<Gemm> prepare(GemmProblem problem, const InstructionSet& set, int threads);
  virtual ~Gemm() = default;
  /// Computes the first `outputs` outputs.
  virtual void run(int64_t outputs) = 0;
};

CallInfo describe_gemm(GemmProblem problem, const InstructionSet& set);

}  // namespace bsgemm::cpu
