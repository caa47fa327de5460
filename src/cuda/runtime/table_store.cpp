#include "cuda/runtime/table_store.h"

#include <algorithm>

#include "cuda/runtime/status.h"

namespace bsgemm::cuda {
namespace {

constexpr size_t kBulkBytes = size_t{4} << 20;
/// What a small allocation counts as, which bounds how many one bulk holds.
constexpr size_t kLeastChargedBytes = size_t{16} << 10;

}  // namespace

TableStore::Tables::Tables(TableStore& store, const TableBuilder& builder, bool may_wait) : store_(store) {
  if (may_wait) store.free_retired(kBulkBytes);
  cudaStream_t stream = store.upload_stream();
  auto* data = static_cast<std::byte*>(store.allocate(builder.bytes()));
  allocation_.front() = {data, builder.bytes()};
  cudaError_t result = cudaSuccess;
  for (const TableBuilder::Table& table : builder.tables()) {
    if (result != cudaSuccess || table.bytes.empty()) continue;
    result =
        cudaMemcpyAsync(data + table.offset, table.bytes.data(), table.bytes.size(), cudaMemcpyHostToDevice, stream);
  }
  if (result == cudaSuccess) result = cudaStreamSynchronize(stream);
  if (result != cudaSuccess) store.retire(allocation_);
  check(result, "uploading a plan's tables");
}

void* TableStore::allocate(size_t bytes) {
  void* data = nullptr;
  cudaError_t result = cudaMalloc(&data, bytes);
  if (result == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    free_retired(0);
    result = cudaMalloc(&data, bytes);
  }
  check(result, "allocating a plan's tables");
  return data;
}

cudaStream_t TableStore::upload_stream() {
  const std::scoped_lock lock(mutex_);
  if (stream_ == nullptr) check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "creating a stream");
  return stream_;
}

void TableStore::retire(Allocations& allocation) noexcept {
  const std::scoped_lock lock(mutex_);
  retired_bytes_ += std::max(allocation.front().bytes, kLeastChargedBytes);
  retired_.splice(retired_.end(), allocation);
}

void TableStore::free_retired(size_t least_bytes) {
  Allocations bulk;
  {
    const std::scoped_lock lock(mutex_);
    if (retired_bytes_ < least_bytes) return;
    bulk.swap(retired_);
    retired_bytes_ = 0;
  }
  // cudaFree waits for queued work and, unlike cudaDeviceSynchronize, is legal beside a capture in relaxed mode.
  for (const Allocation& allocation : bulk) check(cudaFree(allocation.data), "freeing a plan's tables");
}

}  // namespace bsgemm::cuda
