// Lets the GPU tests compile and link in a build without CUDA, where they are skipped.
#include <stdexcept>

#include "harness/gpu.h"

namespace api_test::gpu {
namespace {

[[noreturn]] void absent() { throw std::logic_error("the tests were built without CUDA"); }

}  // namespace

bool is_lost() { return false; }
void* try_allocate(int32_t /*device*/, size_t /*bytes*/) { absent(); }
size_t used_memory() { absent(); }
void release(void* /*memory*/) noexcept {}
void copy(int32_t /*device*/, void* /*to*/, const void* /*from*/, size_t /*bytes*/) { absent(); }
void fill(int32_t /*device*/, void* /*to*/, uint8_t /*value*/, size_t /*bytes*/) { absent(); }
void queue_copy(void* /*to*/, const void* /*from*/, size_t /*bytes*/, void* /*stream*/) { absent(); }
void* create_stream() { absent(); }
void destroy_stream(void* /*stream*/) noexcept {}
void wait(void* /*stream*/) { absent(); }
bool hold_during(void* /*stream*/, std::chrono::milliseconds /*limit*/, const std::function<void()>& /*body*/) {
  absent();
}
void* capture(void* /*stream*/, const std::function<void()>& /*body*/) { absent(); }
void launch_graph(void* /*graph*/, void* /*stream*/) { absent(); }
void destroy_graph(void* /*graph*/) noexcept {}
void* queue_allocation(size_t /*bytes*/, void* /*stream*/) { absent(); }
void queue_release(void* /*memory*/, void* /*stream*/) { absent(); }
void queue_late_copy(void* /*to*/, const void* /*from*/, size_t /*bytes*/, void* /*stream*/) { absent(); }
void in_new_context(bool /*green*/, const std::function<void()>& /*body*/) { absent(); }
int32_t current_device() { absent(); }

}  // namespace api_test::gpu
