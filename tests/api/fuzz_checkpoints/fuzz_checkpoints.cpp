// A libFuzzer target: whatever a file holds, it is refused, or else every layer in it can be read and run.
#include <cstddef>
#include <cstdint>

#include "harness/checkpoint_file.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT(*-identifier-naming)
  api_test::exercise_checkpoint({reinterpret_cast<const char*>(data), size});
  return 0;
}
