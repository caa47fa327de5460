// Stands in for json.cpp where the JSON library was not found.
#include "core/error.h"
#include "io/json.h"

namespace bsgemm::io {
namespace {

[[noreturn]] void refuse(const std::string& path) {
  fail(BSGEMM_UNSUPPORTED, "this build cannot read ", path, "; install nlohmann/json, and build the library again");
}

}  // namespace

std::map<std::string, Entry> parse_header(const std::string& /*text*/, const std::string& path) { refuse(path); }

std::map<std::string, std::string> parse_index(const std::string& /*text*/, const std::string& path) { refuse(path); }

}  // namespace bsgemm::io
