// Products in which each group of rows has its own dense matrix.
#pragma once

#include <memory>

#include "core/backend.h"
#include "core/experts.h"
#include "cpu/runtime/instruction_set.h"

namespace bsgemm::cpu {

/// A worker owns a tile of the output, which lies in one group, and sums it in an order that only the groups decide.
class Grouped {
 public:
  /// Allocates all that run() needs, and reads neither the ends nor any other operand.
  static std::unique_ptr<Grouped> prepare(const GroupedProduct& grouped, const InstructionSet& set, int threads);
  virtual ~Grouped() = default;
  virtual void run() = 0;
};

CallInfo describe_grouped(const GroupedProduct& grouped);

}  // namespace bsgemm::cpu
