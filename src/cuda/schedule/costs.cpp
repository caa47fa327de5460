#include "cuda/schedule/costs.h"

#include "cuda/schedule/gpu.h"

namespace bsgemm::schedule {

const Costs kFittedCosts;

}  // namespace bsgemm::schedule
