// Memory and streams that behave alike on every back end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "bsgemm.h"

namespace api_test {

using Bytes = std::vector<std::byte>;

/// Every element type reads a run of these as NaN.
inline constexpr std::byte kPoison{0xFF};
/// How much poison lies on each side of an operand or a workspace. It keeps their 256-byte alignment.
inline constexpr size_t kGuardBytes = 512;

/// Throws the library's message unless the status is BSGEMM_OK.
void require_ok(bsgemm_status status);
/// 0 for the CPU.
int32_t compute_capability(int32_t device);

/// 256-byte aligned. Host memory takes room only where it is touched, if there is a great deal of it.
class Memory {
 public:
  Memory() = default;
  Memory(int32_t device, size_t bytes);

  [[nodiscard]] std::byte* data() const { return data_.get(); }
  void write(size_t offset, const Bytes& bytes) const;
  [[nodiscard]] Bytes read(size_t offset, size_t count) const;
  void fill(size_t offset, size_t count, std::byte value) const;

 private:
  int32_t device_ = BSGEMM_CPU;
  std::unique_ptr<std::byte, std::function<void(void*)>> data_;
};

/// A caller's workspace of an exact size, full of garbage and between guards.
class Workspace {
 public:
  Workspace(int32_t device, size_t bytes, std::byte garbage);

  void attach(bsgemm_options& options) const;
  [[nodiscard]] bool guards_are_intact() const;

 private:
  size_t bytes_;
  Memory memory_;
};

/// Null on the CPU, whose calls have finished when they return.
class Stream {
 public:
  explicit Stream(int32_t device);

  [[nodiscard]] void* get() const { return stream_.get(); }
  void queue_copy(void* to, const void* from, size_t bytes) const;
  void wait() const;

 private:
  std::unique_ptr<void, void (*)(void*)> stream_;
};

/// What `body` queues on a GPU's stream, captured.
class Graph {
 public:
  Graph(const Stream& stream, const std::function<void()>& body);

  /// Waits for it, too.
  void replay() const;

 private:
  const Stream* stream_;
  std::unique_ptr<void, void (*)(void*)> graph_;
};

}  // namespace api_test
