// A checkpoint in memory, and the use of all that the reader makes of it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace api_test {

/// A file with no name in any folder, which lasts as long as this object.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view bytes);
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile();
  [[nodiscard]] std::string path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

 private:
  int descriptor_;
};

/// Opens the bytes as a checkpoint, reads every layer, and runs the small ones. Returns the status of opening, and
/// throws if any other call fails, or that one does through no fault of the file.
int32_t exercise_checkpoint(std::string_view bytes);

}  // namespace api_test
