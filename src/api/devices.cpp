#include "api/devices.h"

#include "api/arguments.h"
#include "api/guard.h"
#include "cpu/backend.h"
#include "cuda/dispatch/backend.h"

namespace bsgemm::api {

const Backend& backend_of(int32_t device, const char* name) {
  if (device == BSGEMM_CPU) return cpu::backend();  // Without waking the GPU driver.
  const int gpus = cuda::device_count();
  if (gpus == 0) fail(BSGEMM_INVALID, name, " is ", device, "; expected BSGEMM_CPU (0), as ", cuda::why_no_device());
  check_range(device, BSGEMM_CPU, gpus, name);
  return cuda::backend(device - BSGEMM_CUDA);
}

}  // namespace bsgemm::api

using namespace bsgemm;
using namespace bsgemm::api;

int32_t bsgemm_version() { return BSGEMM_VERSION; }

int32_t bsgemm_device_count() { return BSGEMM_CUDA + cuda::device_count(); }

bsgemm_status bsgemm_query_device(int32_t device, bsgemm_device_info* info) {
  return guard(__func__, [&] {
    check_size(info, "info");
    const DeviceDescription description = backend_of(device, "device").description();
    bsgemm_device_info result{.processors = description.processors,
                              .compute_capability = description.compute_capability};
    append_text(result.name, description.name);
    write_sized(info, result);
  });
}
