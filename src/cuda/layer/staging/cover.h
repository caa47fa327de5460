// Covers blocks whose sides are not multiples of 16 with square subblocks that tensor cores can multiply.
#pragma once

#include <memory>
#include <utility>

#include "cuda/runtime/device_pattern.h"
#include "cuda/runtime/family.h"

namespace bsgemm::cuda {

struct Cover {
  Cover(Layer subblocks, TableBuilder& builder) : layer(std::move(subblocks)), tables(layer.pattern, builder) {}
  Cover(const Cover&) = delete;
  Cover& operator=(const Cover&) = delete;

  Layer layer;  ///< Packed, with a block for every subblock that one of the covered layer's blocks touches.
  PatternTables tables;
};

/// The cover that should run fastest. Null where every one is so empty that the generic kernel would be faster.
std::shared_ptr<const Cover> make_cover(const Layer& layer, TableBuilder& tables);

}  // namespace bsgemm::cuda
