// Grouped products and the layer of experts on one GPU.
#pragma once

#include "cuda/kernels/gemm/grouped/families.h"

namespace bsgemm::cuda {

using GroupedFamilies = Families<grouped::GroupedCall>;

namespace experts {

/// What a call runs on.
struct Kernels {
  const GroupedFamilies& families;
  const Gpu& gpu;
  Preferences preferences;
};

/// Each returns what the call runs, with the family of its first product. It queues the work too unless `launch` is
/// null.
CallInfo run(const GroupedProduct& product, const Kernels& kernels, const Launch* launch);
CallInfo run(const Experts& layer, const Kernels& kernels, const Launch* launch);
CallInfo run(const ExpertsBackward& backward, const Kernels& kernels, const Launch* launch);

}  // namespace experts
}  // namespace bsgemm::cuda
