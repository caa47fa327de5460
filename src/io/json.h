// The JSON of a safetensors checkpoint: a file's header, and the index of its shards.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace bsgemm::io {

/// What a header says of one tensor.
struct Entry {
  std::string dtype;
  std::vector<uint64_t> shape;
  uint64_t begin = 0, end = 0;  ///< In bytes, from the end of the header.
};

/// By the tensors' names. `path` is for messages.
std::map<std::string, Entry> parse_header(const std::string& text, const std::string& path);

/// The name of each tensor's file.
std::map<std::string, std::string> parse_index(const std::string& text, const std::string& path);

}  // namespace bsgemm::io
