// What the tests need from the CUDA runtime. Each function throws on failure, and always in a build without CUDA.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>

namespace api_test::gpu {

/// Whether a kernel has faulted or hung, after which every GPU test would fail and bury the cause. Never throws.
bool is_lost();

/// Null if the device has no room.
void* try_allocate(int32_t device, size_t bytes);
/// By every process.
size_t used_memory();
void release(void* memory) noexcept;
/// Each waits for the device's default stream first, and has finished when it returns.
void copy(int32_t device, void* to, const void* from, size_t bytes);
void fill(int32_t device, void* to, uint8_t value, size_t bytes);
void queue_copy(void* to, const void* from, size_t bytes, void* stream);

/// A stream of the current device that does not wait for the default one.
void* create_stream();
void destroy_stream(void* stream) noexcept;
/// Gives up on work that takes far longer than any test's should.
void wait(void* stream);
/// Keeps the stream from running anything queued later until `body` has returned, then waits for it. False if the limit
/// ran out first, as it does when `body` waits for the stream.
bool hold_during(void* stream, std::chrono::milliseconds limit, const std::function<void()>& body);

/// Captures what `body` queues on the stream, in the strictest mode, and returns an executable graph.
void* capture(void* stream, const std::function<void()>& body);
void launch_graph(void* graph, void* stream);
void destroy_graph(void* graph) noexcept;

/// From the stream-ordered allocator. In a capture, it has no memory behind it until the graph runs.
void* queue_allocation(size_t bytes, void* stream);
void queue_release(void* memory, void* stream);

/// Copies after some milliseconds, in a kernel that from sm_90 on has first let the stream's next one start.
void queue_late_copy(void* to, const void* from, size_t bytes, void* stream);
/// Runs `body` with a new context of the first GPU current: a green one with a few multiprocessors, or a whole one.
void in_new_context(bool green, const std::function<void()>& body);

/// As a bsgemm device number.
int32_t current_device();

}  // namespace api_test::gpu
