#include "io/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "core/error.h"

namespace bsgemm::io {
namespace {

std::pair<int64_t, int64_t> modified(const struct stat& status) {
  return {status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

[[noreturn]] void fail_to_read(const std::string& path) {
  fail(BSGEMM_INVALID, "cannot read ", path, ": ", std::generic_category().message(errno));
}

}  // namespace

// Without O_NONBLOCK, opening a named pipe would wait for its writer.
File::File(std::string path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail_to_read(path_);
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    fail(BSGEMM_INVALID, path_, " is not a regular file");
  }
  size_ = status.st_size;
  modified_ = modified(status);
}

File::~File() { close(descriptor_); }

void File::read(uint64_t offset, size_t bytes, void* target) const {
  size_t done = 0;
  while (done < bytes) {
    const ssize_t count =
        pread(descriptor_, static_cast<char*>(target) + done, bytes - done, static_cast<off_t>(offset + done));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail_to_read(path_);
    if (count > 0) done += count;
  }
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail_to_read(path_);
  if (done < bytes || modified(status) != modified_) fail(BSGEMM_INVALID, path_, " has changed since it was opened");
}

}  // namespace bsgemm::io
