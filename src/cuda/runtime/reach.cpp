#include <sys/uio.h>
#include <unistd.h>

#include "cuda/runtime/device.h"
#include "cuda/runtime/status.h"

namespace bsgemm::cuda {
namespace {

/// What a capture allocates has no memory until the graph runs, and the driver knows it no better than host memory.
/// The operating system can tell them apart, since the host cannot read it.
bool may_belong_to_graph(const void* pointer, cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream, &status), "looking up a stream");
  char byte = 0;
  const iovec to{&byte, 1}, from{const_cast<void*>(pointer), 1};
  return status != cudaStreamCaptureStatusNone && process_vm_readv(getpid(), &to, 1, &from, 1, 0) != 1;
}

/// The usual case, which needs no context and so takes one call.
bool is_memory_of(int ordinal, const void* pointer) {
  static auto* const get_attributes = driver_function<decltype(cuPointerGetAttributes)>("cuPointerGetAttributes");
  CUpointer_attribute wanted[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  unsigned type = 0;
  int owner = -1;
  void* found[] = {&type, &owner};
  return get_attributes(2, wanted, found, reinterpret_cast<CUdeviceptr>(pointer)) == CUDA_SUCCESS &&
         type == CU_MEMORYTYPE_DEVICE && owner == ordinal;
}

}  // namespace

void require_reachable(const Device& device, const void* pointer, std::string_view name, cudaStream_t stream) {
  const int ordinal = device.gpu().ordinal;
  if (pointer == nullptr || is_memory_of(ordinal, pointer)) return;
  const DeviceScope scope(device, stream);
  cudaPointerAttributes memory{};
  check(cudaPointerGetAttributes(&memory, pointer), "looking up a pointer");
  if (memory.type == cudaMemoryTypeManaged) return;
  if (memory.type != cudaMemoryTypeUnregistered && memory.devicePointer == pointer) return;
  if (memory.type == cudaMemoryTypeDevice) {
    if (memory.device == ordinal) return;
    fail(BSGEMM_INVALID, name, " points to memory of CUDA device ", memory.device, " (", pointer,
         "); expected memory that CUDA device ", ordinal, " can reach");
  }
  if (device.reaches_pageable_memory()) return;
  if (memory.type == cudaMemoryTypeUnregistered && may_belong_to_graph(pointer, stream)) return;
  fail(BSGEMM_INVALID, name, " points to host memory (", pointer, "); expected memory that CUDA device ", ordinal,
       " can reach");
}

}  // namespace bsgemm::cuda
