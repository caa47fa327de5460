// One allocation for the scratch memory of all of a call's workers. An allocator keeps a freed block for the next call,
// but returns several smaller ones to the system, and faulting them in again can cost a fifth of a product's time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "cpu/simd/kernels.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace bsgemm::cpu {

class Arena {
 public:
  /// One that only counts, and hands out null.
  Arena() = default;
  explicit Arena(int64_t bytes) : memory_(std::make_unique_for_overwrite<std::byte[]>(bytes + kCacheLine)) {
    first_ = memory_.get() + -reinterpret_cast<uintptr_t>(memory_.get()) % kCacheLine;
  }

  /// Uninitialised, in whole cache lines.
  std::byte* take(int64_t bytes) {
    const int64_t start = taken_;
    taken_ += round_up(bytes, kCacheLine) + kCacheLine;  // The extra line lets a sanitizer see overruns.
    if (first_ == nullptr) return nullptr;
#ifdef __SANITIZE_ADDRESS__
    ASAN_POISON_MEMORY_REGION(first_ + taken_ - kCacheLine, kCacheLine);
#endif
    return first_ + start;
  }
  [[nodiscard]] int64_t taken() const { return taken_; }

 private:
  std::unique_ptr<std::byte[]> memory_;
  std::byte* first_ = nullptr;
  int64_t taken_ = 0;
};

}  // namespace bsgemm::cpu
