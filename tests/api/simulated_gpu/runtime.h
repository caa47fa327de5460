// Stands in for the CUDA runtime with one GPU whose memory is the host's, and whose kernels do nothing. The GPU back
// end's host code can then be tested on any machine. BSGEMM_SIMULATED_GPU names one in simulated_gpus.h; H100 if unset.
#pragma once

#include <cstdint>

namespace api_test {

/// How many kernels have been launched since it was last asked.
int64_t take_launch_count();

}  // namespace api_test
