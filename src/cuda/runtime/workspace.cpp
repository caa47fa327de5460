#include "cuda/runtime/workspace.h"

#include <cstdint>
#include <limits>

#include "cuda/runtime/status.h"

namespace bsgemm::cuda {

cudaMemPool_t WorkspacePool::handle() {
  cudaMemPool_t existing = handle_.load();
  if (existing != nullptr) return existing;

  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = ordinal_;
  cudaMemPool_t made = nullptr;
  check(cudaMemPoolCreate(&made, &properties), "creating the workspace pool");
  uint64_t keep_everything = std::numeric_limits<uint64_t>::max();
  const cudaError_t result = cudaMemPoolSetAttribute(made, cudaMemPoolAttrReleaseThreshold, &keep_everything);
  if (result == cudaSuccess && handle_.compare_exchange_strong(existing, made)) return made;
  cudaMemPoolDestroy(made);
  check(result, "setting up the workspace pool");
  return existing;  // Another thread's came first.
}

Workspace::Workspace(WorkspacePool& pool, const Execution& execution, size_t bytes)
    : stream_(static_cast<cudaStream_t>(execution.stream)),
      data_(execution.workspace),
      pooled_(bytes != 0 && execution.workspace == nullptr) {
  if (pooled_) {
    check(cudaMallocFromPoolAsync(&data_, bytes, pool.handle(), stream_), "allocating a workspace");
  } else if (execution.workspace_bytes < bytes) {
    fail(BSGEMM_INVALID, "options.workspace_bytes is ", execution.workspace_bytes, "; expected at least ", bytes,
         ", as the call's query says");
  }
}

Workspace::~Workspace() {
  // It fails only on a broken stream, which the caller hears of from CUDA itself.
  if (pooled_ && cudaFreeAsync(data_, stream_) != cudaSuccess) cudaGetLastError();
}

}  // namespace bsgemm::cuda
