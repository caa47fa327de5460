// Takes the CUDA back end's place in a CPU-only build.
#include "core/error.h"
#include "cuda/dispatch/backend.h"

namespace bsgemm::cuda {

int device_count() noexcept { return 0; }

std::string why_no_device() { return "this build has no CUDA"; }

const Backend& backend(int ordinal) { fail(BSGEMM_UNSUPPORTED, "CUDA device ", ordinal, ": this build has no CUDA"); }

}  // namespace bsgemm::cuda
