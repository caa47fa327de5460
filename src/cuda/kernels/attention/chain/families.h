// The chain's kernel families.
#pragma once

#include <optional>

#include "cuda/runtime/dense_product.h"
#include "cuda/runtime/device_pattern.h"

namespace bsgemm::cuda {

struct ChainProblem {
  Chain chain;
  std::optional<DevicePattern> mask;
  Preferences preferences;
};

using ChainFamily = Family<ChainProblem>;
using ChainFamilies = Families<ChainProblem>;

/// Family "composed": any chain, as dense products over tiles of bounded size. `dense` outlives it.
std::unique_ptr<ChainFamily> make_composed_chain(const DenseFamilies& dense);

/// Families "fused" and "mma": 16-bit chains that are not reassociated, with inner and output widths up to 128, and
/// with no mask or one whose block sides are multiples of 16. They copy the inputs that their kernels cannot read.
namespace sm90 {
std::unique_ptr<ChainFamily> make_fused_chain(const Gpu& gpu);
}
namespace sm80 {
std::unique_ptr<ChainFamily> make_mma_chain(const Gpu& gpu);
}

}  // namespace bsgemm::cuda
