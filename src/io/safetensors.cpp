#include "io/safetensors.h"

#include <algorithm>
#include <bit>
#include <filesystem>
#include <set>
#include <string_view>
#include <utility>

#include "core/error.h"

namespace bsgemm::io {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

std::string read_json(const File& file, uint64_t offset, uint64_t bytes) {
  if (bytes > BSGEMM_MAX_HEADER_BYTES) {
    fail(BSGEMM_INVALID, file.path(), " has a header of ", bytes, " bytes; expected a safetensors file, with at most ",
         BSGEMM_MAX_HEADER_BYTES);
  }
  if (offset + bytes > file.size()) fail(BSGEMM_INVALID, file.path(), " is truncated: it ends inside its header");
  std::string text(bytes, ' ');
  file.read(offset, bytes, text.data());
  return text;
}

void check_length(const std::string& name, const Entry& entry, const std::string& path) {
  static constexpr std::pair<std::string_view, uint64_t> kSizes[] = {{"BOOL", 1}, {"F16", 2},     {"BF16", 2},
                                                                     {"F32", 4},  {"F64", 8},     {"I64", 8},
                                                                     {"I8", 1},   {"F8_E4M3", 1}, {"F8_E5M2", 1}};
  for (auto [dtype, bytes] : kSizes) {
    if (dtype != entry.dtype) continue;
    bool overflows = false;
    for (const uint64_t extent : entry.shape) overflows |= __builtin_mul_overflow(bytes, extent, &bytes);
    if (overflows || bytes != entry.end - entry.begin) {
      fail(BSGEMM_INVALID, path, " gives '", name, "' ", entry.end - entry.begin,
           " bytes, which is not its shape's size");
    }
  }
}

/// The format allows no gap, no overlap and nothing after the last tensor.
void check_coverage(const std::map<std::string, Entry>& entries, uint64_t data_bytes, const std::string& path) {
  std::vector<std::pair<uint64_t, uint64_t>> ranges;
  ranges.reserve(entries.size());
  for (const auto& [name, entry] : entries) ranges.emplace_back(entry.begin, entry.end);
  std::ranges::sort(ranges);
  uint64_t covered = 0;
  for (const auto& [begin, end] : ranges) {
    if (begin != covered) fail(BSGEMM_INVALID, path, " has a gap or an overlap at byte ", covered, " of its data");
    covered = end;
  }
  if (covered != data_bytes) {
    fail(BSGEMM_INVALID, path, covered > data_bytes ? " is truncated" : " is too long", ": it has ", data_bytes,
         " bytes of data, and its header says ", covered);
  }
}

void add_file(const fs::path& path, StoredTensors& tensors) {
  const auto file = std::make_shared<const File>(path);
  uint64_t header_bytes = 0;
  if (file->size() < sizeof header_bytes) fail(BSGEMM_INVALID, file->path(), " is truncated: it has no header");
  file->read(0, sizeof header_bytes, &header_bytes);
  const auto entries = parse_header(read_json(*file, sizeof header_bytes, header_bytes), file->path());
  const uint64_t data_start = sizeof header_bytes + header_bytes;
  check_coverage(entries, file->size() - data_start, file->path());
  for (const auto& [name, entry] : entries) {
    check_length(name, entry, file->path());
    if (!tensors.emplace(name, StoredTensor{entry, file, data_start}).second) {
      fail(BSGEMM_INVALID, file->path(), " has '", name, "', as another shard does");
    }
  }
}

void add_shards(const fs::path& path, StoredTensors& tensors) {
  const File index(path);
  std::set<std::string> opened;
  for (const auto& [name, shard] : parse_index(read_json(index, 0, index.size()), index.path())) {
    if (shard.find('/') != std::string::npos) {
      fail(BSGEMM_INVALID, index.path(), " names the shard '", shard, "'; expected a file in its own folder");
    }
    if (opened.insert(shard).second) add_file(path.parent_path() / shard, tensors);
    if (!tensors.contains(name))
      fail(BSGEMM_INVALID, index.path(), " puts '", name, "' in ", shard, ", which lacks it");
  }
}

}  // namespace

StoredTensors open_safetensors(const std::string& path) {
  fs::path found = path;
  std::error_code ignored;  // Opening the file will report it.
  if (fs::is_directory(found, ignored)) {
    const fs::path index = found / "model.safetensors.index.json";
    found /= "model.safetensors";
    if (!fs::exists(found, ignored) && fs::exists(index, ignored)) found = index;
  }
  StoredTensors tensors;
  (found.extension() == ".json" ? add_shards : add_file)(found, tensors);
  return tensors;
}

}  // namespace bsgemm::io
