// The simulated GPU computes nothing, so a launch counts as a write.
#include "allocation/outcome.h"

#include "simulated_gpu/runtime.h"

namespace api_test {

std::string outcome_faults(Trial& /*trial*/, bool succeeded) {
  const bool launched = take_launch_count() > 0;
  return launched && !succeeded ? " | refused after a launch" : "";
}

}  // namespace api_test
