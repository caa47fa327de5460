#include "cuda/runtime/device.h"

#include <cstdlib>

#include "cuda/runtime/status.h"

namespace bsgemm::cuda {
namespace {

constexpr int kOldestComputeCapability = 80;
constexpr int kLeastSharedBytes = 99 * 1024;  ///< That any GPU since then gives a CTA.

struct ContextCalls {
  decltype(cuDeviceGet)* get_device = driver_function<decltype(cuDeviceGet)>("cuDeviceGet");
  decltype(cuDevicePrimaryCtxRetain)* retain_primary =
      driver_function<decltype(cuDevicePrimaryCtxRetain)>("cuDevicePrimaryCtxRetain");
  decltype(cuCtxGetCurrent)* get_current = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  decltype(cuCtxSetCurrent)* set_current = driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  decltype(cuCtxGetDevice)* current_device = driver_function<decltype(cuCtxGetDevice)>("cuCtxGetDevice");
  decltype(cuStreamGetCtx)* of_stream = driver_function<decltype(cuStreamGetCtx)>("cuStreamGetCtx");
};

const ContextCalls& context_calls() {
  static const ContextCalls calls;
  return calls;
}

}  // namespace

bool acts_as_sm80() {
  static const bool forced = [] {
    const char* given = std::getenv("BSGEMM_ARCH");  // NOLINT(concurrency-mt-unsafe)
    const std::string_view value = given != nullptr ? given : "";
    if (!value.empty() && value != "80") fail(BSGEMM_INVALID, "BSGEMM_ARCH is \"", value, "\"; expected 80 or nothing");
    return !value.empty();
  }();
  return forced;
}

Device::Device(int ordinal) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "reading a device's properties");
  gpu_.ordinal = ordinal;
  gpu_.compute_capability = properties.major * 10 + properties.minor;
  gpu_.multiprocessors = properties.multiProcessorCount;
  gpu_.shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin);
  gpu_.l2_bytes = properties.l2CacheSize;
  if (acts_as_sm80() && gpu_.compute_capability >= kOldestComputeCapability) {
    gpu_.compute_capability = kOldestComputeCapability;
    gpu_.shared_bytes = kLeastSharedBytes;
  }
  static_cast<schedule::GpuSpec&>(gpu_) = with_own_rates(gpu_);
  // CUDA's own switch makes the driver ignore machine code, and the kernels for sm_90a have no PTX.
  const char* from_ptx = std::getenv("CUDA_FORCE_PTX_JIT");  // NOLINT(concurrency-mt-unsafe)
  gpu_.runs_sm90a = gpu_.compute_capability == 90 && (from_ptx == nullptr || from_ptx[0] != '1');
  description_ = {properties.name, gpu_.multiprocessors, gpu_.compute_capability};
  reaches_pageable_memory_ = properties.pageableMemoryAccess != 0;
}

CUcontext Device::context() const {
  CUcontext context = context_.load();
  if (context != nullptr) return context;
  if (gpu_.compute_capability < kOldestComputeCapability) {
    fail(BSGEMM_UNSUPPORTED, "CUDA device ", gpu_.ordinal, " (", description_.name, ") has compute capability ",
         gpu_.compute_capability / 10, ".", gpu_.compute_capability % 10, "; expected 8.0 or later");
  }
  // Threads that race here get the same context.
  CUdevice handle = 0;
  check_driver(context_calls().get_device(&handle, gpu_.ordinal), "finding a device");
  check_driver(context_calls().retain_primary(&context, handle), "creating a device's context");
  context_.store(context);
  return context;
}

DeviceScope::DeviceScope() {
  check_driver(context_calls().get_current(&previous_), "reading the current context");
  current_ = previous_;
}

DeviceScope::DeviceScope(const Device& device) : DeviceScope() {
  enter(device.context());
  relax_capture_mode();
}

DeviceScope::DeviceScope(const Device& device, cudaStream_t stream) : DeviceScope() {
  CUcontext primary = device.context();
  CUcontext own = nullptr;
  if (context_calls().of_stream(stream, &own) != CUDA_SUCCESS || own == nullptr) own = primary;
  enter(own);
  CUdevice owner = device.gpu().ordinal;
  if (own != primary) check_driver(context_calls().current_device(&owner), "reading a context's device");
  if (owner != device.gpu().ordinal) enter(primary);
  relax_capture_mode();
}

void DeviceScope::enter(CUcontext context) {
  if (context != current_) check_driver(context_calls().set_current(context), "making a device current");
  current_ = context;
}

void DeviceScope::relax_capture_mode() {
  // If this fails, the context is broken, and the next call says how.
  relaxed_ = cudaThreadExchangeStreamCaptureMode(&capture_mode_) == cudaSuccess;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only the first context_calls(), in the constructor, can throw.
DeviceScope::~DeviceScope() {
  if (relaxed_) cudaThreadExchangeStreamCaptureMode(&capture_mode_);
  if (current_ != previous_) context_calls().set_current(previous_);
}

}  // namespace bsgemm::cuda
