// Lays out arrays in a call's workspace, one after another.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/error.h"
#include "core/portable.h"

namespace bsgemm::cuda {

class WorkspaceLayout {
 public:
  /// `workspace` is 256-byte aligned, and is never dereferenced. Its first `taken` bytes, a multiple of 256, are in
  /// use.
  explicit WorkspaceLayout(std::byte* workspace, size_t taken = 0)
      : workspace_(reinterpret_cast<uintptr_t>(workspace)), bytes_(taken) {}

  template <typename T>
  T* add(int64_t rows, int64_t cols = 1) {
    constexpr int64_t kMostElements = int64_t{1} << 40;
    if (cols > 0 && rows > kMostElements / cols) fail(BSGEMM_OUT_OF_MEMORY, "the workspace would take over a terabyte");
    const uintptr_t start = workspace_ + bytes_;
    bytes_ += round_up(static_cast<size_t>(rows * cols) * sizeof(T), 256);
    return reinterpret_cast<T*>(start);  // NOLINT(performance-no-int-to-ptr): a query's workspace has no extent.
  }

  [[nodiscard]] size_t bytes() const { return bytes_; }

 private:
  uintptr_t workspace_;
  size_t bytes_;
};

}  // namespace bsgemm::cuda
