// A regular file that is open for reading.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

namespace bsgemm::io {

/// It is read, not mapped, so that a file that shrinks while it is open gives an error and no signal.
class File {
 public:
  explicit File(std::string path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] uint64_t size() const { return size_; }
  /// Fails if the file has been written to since it was opened.
  void read(uint64_t offset, size_t bytes, void* target) const;

 private:
  std::string path_;
  int descriptor_;
  uint64_t size_ = 0;
  std::pair<int64_t, int64_t> modified_;  ///< Seconds and nanoseconds.
};

}  // namespace bsgemm::io
