// The device memory of plans' tables.
//
// A plan may be destroyed by a finalizer: on any thread, with its kernels still queued, during a capture, or after the
// CUDA runtime has shut down. So destruction makes no CUDA call, and only retires the tables. A later upload frees them
// in bulk, which waits for the device; memory thus never exceeds what plans held at their peak by more than one bulk.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <list>
#include <mutex>

#include "cuda/runtime/table_builder.h"

namespace bsgemm::cuda {

/// One per device. It outlives its tables.
class TableStore {
 private:
  struct Allocation {
    void* data = nullptr;
    size_t bytes = 0;
  };
  /// A list, so that retiring a node allocates nothing and cannot fail.
  using Allocations = std::list<Allocation>;

 public:
  class Tables {
   public:
    /// Returns when the tables are on the device, which must be in scope, and uses none of the caller's streams.
    /// Unless it `may_wait` for the device, it frees retired tables only when memory runs out.
    Tables(TableStore& store, const TableBuilder& builder, bool may_wait = true);
    ~Tables() { store_.retire(allocation_); }
    Tables(const Tables&) = delete;
    Tables& operator=(const Tables&) = delete;

    [[nodiscard]] const std::byte* data() const { return static_cast<const std::byte*>(allocation_.front().data); }

   private:
    TableStore& store_;
    Allocations allocation_{1};
  };

 private:
  void* allocate(size_t bytes);
  cudaStream_t upload_stream();
  void retire(Allocations& allocation) noexcept;
  void free_retired(size_t least_bytes);

  std::mutex mutex_;
  cudaStream_t stream_ = nullptr;
  Allocations retired_;
  size_t retired_bytes_ = 0;
};

}  // namespace bsgemm::cuda
