#include "cuda/runtime/launch.h"

#include <array>
#include <utility>

#include "cuda/runtime/device.h"

namespace bsgemm::cuda {
namespace {

struct CacheEntry {
  const void* entry = nullptr;
  unsigned long long context = 0;  ///< Its ID, which unlike its address is never reused.
  LoadedKernel kernel;
};

LoadedKernel load(const void* entry, size_t shared_bytes) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, entry), "loading a kernel");
  int allowed = attributes.maxDynamicSharedSizeBytes;
  if (std::cmp_less(allowed, shared_bytes)) {
    // All that there is, so that threads that race here agree.
    int ordinal = 0;
    check(cudaGetDevice(&ordinal), "loading a kernel");
    check(cudaDeviceGetAttribute(&allowed, cudaDevAttrMaxSharedMemoryPerBlockOptin, ordinal), "loading a kernel");
    allowed -= static_cast<int>(attributes.sharedSizeBytes);
    check(cudaFuncSetAttribute(entry, cudaFuncAttributeMaxDynamicSharedMemorySize, allowed), "loading a kernel");
  }
  return {attributes.ptxVersion >= 90 && !acts_as_sm80(), static_cast<size_t>(allowed), attributes.numRegs};
}

}  // namespace

LoadedKernel loaded_kernel(const void* entry, size_t shared_bytes) {
  static auto* const context_id = driver_function<decltype(cuCtxGetId)>("cuCtxGetId");
  // Of a fixed size, so that no allocation can fail between a call's launches.
  static thread_local std::array<CacheEntry, 32> cache;
  static thread_local size_t misses = 0;

  unsigned long long context = 0;
  check_driver(context_id(nullptr, &context), "reading the current context");
  const auto* found = std::ranges::find_if(cache, [&](const CacheEntry& each) {
    return each.entry == entry && each.context == context && each.kernel.shared_bytes_allowed >= shared_bytes;
  });
  if (found != cache.end()) return found->kernel;
  const LoadedKernel kernel = load(entry, shared_bytes);
  cache.at(misses++ % cache.size()) = {entry, context, kernel};
  return kernel;
}

}  // namespace bsgemm::cuda
