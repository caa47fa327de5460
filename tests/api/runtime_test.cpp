// The library among other users of the GPU: their kernels, contexts, allocators and drivers.
#include <string>

#include "harness/gpu.h"
#include "small_layer.h"
#include "testing.h"

namespace api_test {
namespace {

/// The small layer in a type of each kernel family, with room for a second x of twos.
class DoubledInput {
 public:
  DoubledInput(int32_t device, int32_t dtype)
      : trial(device, small_layer(kForward, dtype)), twos_(device, dtype, {5, 64}) {
    trial.prepare();
    twos = twos_.fill(2).view()->data;
    bytes = static_cast<size_t>(twos_.count() * size_of(dtype));
  }

  /// A product that does not wait for the copy reads ones.
  void multiply_after_late_copy(void* stream) {
    require_ok(trial.launch(stream));  // Loading its code would wait, and so hide a fault.
    gpu::wait(stream);
    gpu::queue_late_copy(trial.a().view()->data, twos, bytes, stream);
    require_ok(trial.launch(stream));
    gpu::wait(stream);
  }

  std::string faults() { return output_faults("y", trial.out().fetch(), {.values = by_block({96, 0, 64})}); }

  ProductTrial trial;
  const void* twos = nullptr;
  size_t bytes = 0;

 private:
  Tensor twos_;
};

// CTest runs this again with the driver compiling the PTX, as it does for a GPU that is newer than the build.
GPU_TEST("a product waits for a kernel that has let it start", "[runtime][from_ptx]") {
  for (const int32_t dtype : kAllTypes) {
    DoubledInput input(device, dtype);
    const Stream stream(device);
    input.multiply_after_late_copy(stream.get());
    expect_no_fault(input.faults());
  }
}

GPU_TEST("a product runs in order in the caller's context", "[runtime]") {
  for (const bool green : {true, false}) {
    for (const int32_t dtype : kAllTypes) {
      DoubledInput input(device, dtype);
      gpu::in_new_context(green, [&] { input.multiply_after_late_copy(nullptr); });
      expect_no_fault(input.faults());
    }
  }
}

GPU_TEST("kernels get their shared memory and workspace in the caller's context", "[runtime]") {
  const ProductCase large{.dtype = BSGEMM_BF16, .pattern = {2048, 512, {32, 32}}, .m = 300, .a = Layout::kScattered};
  for (const bool green : {true, false}) {
    for (const ProductCase& test : for_each_product({large})) {
      ProductTrial trial(device, test);
      expect_no_fault(trial, [&] {
        trial.prepare();
        gpu::in_new_context(green, [&] {
          require_ok(trial.launch(nullptr));
          gpu::wait(nullptr);
        });
        trial.fetch();
        return trial.faults();
      });
    }
  }
}

GPU_TEST("a capture takes memory that its graph allocates", "[runtime][capture]") {
  DoubledInput input(device, BSGEMM_F16);
  const Stream stream(device);
  bsgemm_tensor x = *input.trial.a().view();
  input.trial.call().a = &x;
  void* graph = gpu::capture(stream.get(), [&] {
    x.data = gpu::queue_allocation(input.bytes, stream.get());
    gpu::queue_copy(x.data, input.twos, input.bytes, stream.get());
    require_ok(input.trial.launch(stream.get()));
    gpu::queue_release(x.data, stream.get());
  });
  gpu::launch_graph(graph, stream.get());
  stream.wait();
  gpu::destroy_graph(graph);
  expect_no_fault(input.faults());
}

// CTest runs this with old_driver.c in the driver's place.
TEST_CASE("a driver that is too old is named", "[.old_driver]") {
  bsgemm_device_info info{.size = sizeof(info)};
  expect_refusal(bsgemm_query_device(BSGEMM_CUDA, &info), "device");
  CHECK(std::string(bsgemm_last_error()).find("too old: it supports CUDA 11.4") != std::string::npos);
}

}  // namespace
}  // namespace api_test
