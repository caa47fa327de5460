// The tensors of a safetensors file, or of all the shards that an index names.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "io/file.h"
#include "io/json.h"

namespace bsgemm::io {

/// A tensor that lies inside its file, with as many bytes as its shape implies if its type is one that we read.
struct StoredTensor : Entry {
  std::shared_ptr<const File> file;
  uint64_t data_start = 0;

  [[nodiscard]] size_t bytes() const { return end - begin; }
  void read(void* target) const { file->read(data_start + begin, bytes(), target); }
  template <typename Element>
  [[nodiscard]] std::vector<Element> elements() const {
    std::vector<Element> values((bytes() + sizeof(Element) - 1) / sizeof(Element));
    read(values.data());
    return values;
  }
};

using StoredTensors = std::map<std::string, StoredTensor>;

/// `path` is a file, an index whose name ends in .json, or a folder with either under the name that Hugging Face uses.
StoredTensors open_safetensors(const std::string& path);

}  // namespace bsgemm::io
