#include <cuda_runtime_api.h>

#include <atomic>
#include <chrono>
#include <future>
#include <stdexcept>
#include <thread>

#include "bsgemm.h"
#include "harness/gpu.h"
#include "harness/text.h"

namespace api_test::gpu {
namespace {

constexpr std::chrono::seconds kLongestWait(30);

std::atomic<bool>& lost() {
  static std::atomic<bool> flag;
  return flag;
}

void check(cudaError_t error, const char* action) {
  if (error == cudaSuccess) return;
  // Only an error that has ruined the context outlives being read.
  cudaGetLastError();
  if (cudaDeviceSynchronize() != cudaSuccess) lost() = true;
  throw std::runtime_error(text(action, ": ", cudaGetErrorName(error)));
}

cudaStream_t as_stream(void* stream) { return static_cast<cudaStream_t>(stream); }

void on_device(int32_t device, const std::function<void()>& body) {
  const int32_t previous = current_device();
  check(cudaSetDevice(device - BSGEMM_CUDA), "choosing a device");
  body();
  check(cudaSetDevice(previous - BSGEMM_CUDA), "choosing a device");
}

}  // namespace

bool is_lost() { return lost(); }

void* try_allocate(int32_t device, size_t bytes) {
  void* memory = nullptr;
  cudaError_t error = cudaSuccess;
  on_device(device, [&] { error = cudaMalloc(&memory, bytes); });
  if (error != cudaErrorMemoryAllocation) check(error, "allocating");
  cudaGetLastError();
  return error == cudaSuccess ? memory : nullptr;
}

size_t used_memory() {
  size_t unused = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&unused, &total), "measuring memory");
  return total - unused;
}

void release(void* memory) noexcept {
  if (!is_lost()) cudaFree(memory);
}

void copy(int32_t device, void* to, const void* from, size_t bytes) {
  on_device(device, [&] {
    wait(nullptr);
    check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault), "copying");
    wait(nullptr);
  });
}

void fill(int32_t device, void* to, uint8_t value, size_t bytes) {
  on_device(device, [&] {
    check(cudaMemset(to, value, bytes), "filling");
    wait(nullptr);
  });
}

void queue_copy(void* to, const void* from, size_t bytes, void* stream) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, as_stream(stream)), "queueing a copy");
}

void* create_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return stream;
}

void destroy_stream(void* stream) noexcept {
  if (!is_lost()) cudaStreamDestroy(as_stream(stream));
}

void wait(void* stream) {
  const auto deadline = std::chrono::steady_clock::now() + kLongestWait;
  while (cudaStreamQuery(as_stream(stream)) == cudaErrorNotReady) {
    if (is_lost() || std::chrono::steady_clock::now() > deadline) {
      lost() = true;
      throw std::runtime_error("the GPU hangs");
    }
    std::this_thread::yield();
  }
  check(cudaStreamSynchronize(as_stream(stream)), "running the stream");
}

bool hold_during(void* stream, std::chrono::milliseconds limit, const std::function<void()>& body) {
  struct Hold {
    std::chrono::milliseconds limit;
    std::promise<void> done{};
    std::future<void> signal = done.get_future();
    std::atomic<bool> lasted = false;
  } hold{.limit = limit};
  const cudaHostFn_t block = [](void* argument) {
    auto& state = *static_cast<Hold*>(argument);
    state.lasted = state.signal.wait_for(state.limit) == std::future_status::ready;
  };
  const auto let_go = [&] {
    hold.done.set_value();
    wait(stream);
  };
  check(cudaLaunchHostFunc(as_stream(stream), block, &hold), "holding a stream");
  try {
    body();
  } catch (...) {
    let_go();
    throw;
  }
  let_go();
  return hold.lasted;
}

void* capture(void* stream, const std::function<void()>& body) {
  check(cudaStreamBeginCapture(as_stream(stream), cudaStreamCaptureModeGlobal), "starting a capture");
  cudaGraph_t graph = nullptr;
  try {
    body();
  } catch (...) {
    if (cudaStreamEndCapture(as_stream(stream), &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  check(cudaStreamEndCapture(as_stream(stream), &graph), "ending a capture");
  cudaGraphExec_t executable = nullptr;
  const cudaError_t error = cudaGraphInstantiateWithFlags(&executable, graph, 0);
  cudaGraphDestroy(graph);
  check(error, "instantiating a graph");
  return executable;
}

void launch_graph(void* graph, void* stream) {
  check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph), as_stream(stream)), "launching a graph");
}

void destroy_graph(void* graph) noexcept {
  if (!is_lost()) cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(graph));
}

void* queue_allocation(size_t bytes, void* stream) {
  void* memory = nullptr;
  check(cudaMallocAsync(&memory, bytes, as_stream(stream)), "queueing an allocation");
  return memory;
}

void queue_release(void* memory, void* stream) {
  check(cudaFreeAsync(memory, as_stream(stream)), "queueing a release");
}

int32_t current_device() {
  int ordinal = 0;
  check(cudaGetDevice(&ordinal), "reading the current device");
  return BSGEMM_CUDA + ordinal;
}

}  // namespace api_test::gpu
