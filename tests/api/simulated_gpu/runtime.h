// Stands in for the CUDA runtime with one H100 whose memory is the host's, and whose kernels do nothing. The GPU back
// end's host code can then be tested on any machine.
#pragma once

#include <cstdint>

namespace api_test {

/// How many kernels have been launched since it was last asked.
int64_t take_launch_count();

}  // namespace api_test
