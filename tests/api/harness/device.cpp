#include "harness/device.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "harness/gpu.h"
#include "harness/text.h"

namespace api_test {
namespace {

/// Smaller allocations come from the heap, where sanitizers watch their ends.
constexpr size_t kLazyBytes = size_t{1} << 30U;

}  // namespace

void require_ok(bsgemm_status status) {
  if (status != BSGEMM_OK) throw std::runtime_error(text(bsgemm_status_name(status), ": ", bsgemm_last_error()));
}

int32_t compute_capability(int32_t device) {
  bsgemm_device_info info{};
  info.size = sizeof info;
  require_ok(bsgemm_query_device(device, &info));
  return info.compute_capability;
}

Memory::Memory(int32_t device, size_t bytes) : device_(device) {
  if (device != BSGEMM_CPU) {
    data_ = {static_cast<std::byte*>(gpu::try_allocate(device, bytes)), gpu::release};
  } else if (bytes < kLazyBytes) {
    void* memory = nullptr;
    if (posix_memalign(&memory, 256, bytes) == 0) data_ = {static_cast<std::byte*>(memory), std::free};
  } else {
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory != MAP_FAILED) data_ = {static_cast<std::byte*>(memory), [bytes](void* start) { munmap(start, bytes); }};
  }
  if (!data_) throw std::runtime_error(text("no room for ", bytes, " bytes on device ", device));
}

void Memory::write(size_t offset, const Bytes& bytes) const {
  if (device_ == BSGEMM_CPU) {
    std::ranges::copy(bytes, data() + offset);
  } else {
    gpu::copy(device_, data() + offset, bytes.data(), bytes.size());
  }
}

Bytes Memory::read(size_t offset, size_t count) const {
  if (device_ == BSGEMM_CPU) return {data() + offset, data() + offset + count};
  Bytes bytes(count);
  gpu::copy(device_, bytes.data(), data() + offset, count);
  return bytes;
}

void Memory::fill(size_t offset, size_t count, std::byte value) const {
  if (device_ == BSGEMM_CPU) {
    std::fill_n(data() + offset, count, value);
  } else if (count > 0) {
    gpu::fill(device_, data() + offset, std::to_integer<uint8_t>(value), count);
  }
}

Workspace::Workspace(int32_t device, size_t bytes, std::byte garbage)
    : bytes_(bytes), memory_(device, bytes + (2 * kGuardBytes)) {
  memory_.fill(0, bytes + (2 * kGuardBytes), kPoison);
  memory_.fill(kGuardBytes, bytes, garbage);
}

void Workspace::attach(bsgemm_options& options) const {
  options.workspace = memory_.data() + kGuardBytes;
  options.workspace_bytes = bytes_;
}

bool Workspace::guards_are_intact() const {
  const Bytes guard(kGuardBytes, kPoison);
  return memory_.read(0, kGuardBytes) == guard && memory_.read(kGuardBytes + bytes_, kGuardBytes) == guard;
}

Stream::Stream(int32_t device) : stream_(device == BSGEMM_CPU ? nullptr : gpu::create_stream(), gpu::destroy_stream) {}

void Stream::queue_copy(void* to, const void* from, size_t bytes) const {
  if (stream_) {
    gpu::queue_copy(to, from, bytes, get());
  } else {
    std::memcpy(to, from, bytes);
  }
}

void Stream::wait() const {
  if (stream_) gpu::wait(get());
}

Graph::Graph(const Stream& stream, const std::function<void()>& body)
    : stream_(&stream), graph_(gpu::capture(stream.get(), body), gpu::destroy_graph) {}

void Graph::replay() const {
  gpu::launch_graph(graph_.get(), stream_->get());
  stream_->wait();
}

}  // namespace api_test
