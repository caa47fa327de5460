// One GPU, and the scope in which the library talks to it.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <atomic>
#include <string_view>

#include "cuda/runtime/family.h"

namespace bsgemm::cuda {

/// Whether BSGEMM_ARCH has every GPU run as the least that the library supports. Throws if its value is wrong.
bool acts_as_sm80();

class Device {
 public:
  /// Creates no context, so that asking about a GPU takes none of its memory.
  explicit Device(int ordinal);

  [[nodiscard]] const Gpu& gpu() const { return gpu_; }
  [[nodiscard]] const DeviceDescription& description() const { return description_; }
  [[nodiscard]] bool reaches_pageable_memory() const { return reaches_pageable_memory_; }
  /// The primary context, which the CUDA runtime and the frameworks share. It is retained on first use, for good.
  [[nodiscard]] CUcontext context() const;

 private:
  Gpu gpu_;
  DeviceDescription description_;
  bool reaches_pageable_memory_ = false;
  mutable std::atomic<CUcontext> context_ = nullptr;
};

/// Makes a device current, and puts back what the thread had, even if that was no context at all; cudaSetDevice would
/// create one on device 0. It also relaxes the thread's capture mode: set-up and allocation are no part of any graph,
/// and must not invalidate a capture that this thread or another has open.
class DeviceScope {
 public:
  /// In the primary context, for what outlives a call.
  explicit DeviceScope(const Device& device);
  /// In the stream's own context if that is on this device, as a green context is. A default stream belongs to the
  /// thread's current context, and work queued in any other would not be ordered with the caller's.
  DeviceScope(const Device& device, cudaStream_t stream);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  DeviceScope();
  void enter(CUcontext context);
  void relax_capture_mode();

  CUcontext previous_ = nullptr, current_ = nullptr;
  bool relaxed_ = false;
  cudaStreamCaptureMode capture_mode_ = cudaStreamCaptureModeRelaxed;
};

/// Throws if the device is known to be unable to reach `pointer`, the argument called `name`. Legal during a capture.
void require_reachable(const Device& device, const void* pointer, std::string_view name, cudaStream_t stream);

}  // namespace bsgemm::cuda
