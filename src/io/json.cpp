#include "io/json.h"

#include <functional>
#include <nlohmann/json.hpp>

#include "core/error.h"

namespace bsgemm::io {
namespace {

using Json = nlohmann::json;

/// Visits the members of the outer object one at a time and drops each, so that a large text takes little memory.
void for_each_member(const std::string& text, const std::string& path,
                     const std::function<void(const std::string&, const Json&)>& visit) {
  using Event = Json::parse_event_t;
  std::string key;
  const auto on_event = [&](int depth, Event event, const Json& value) {
    if (depth == 0 && event != Event::object_start && event != Event::object_end) {
      fail(BSGEMM_INVALID, path, " holds JSON that is not an object");
    }
    if ((event == Event::object_start && depth > 1) || (event == Event::array_start && depth != 2)) {
      fail(BSGEMM_INVALID, path, " nests '", key, "' in a way that the safetensors format does not");
    }
    if (depth != 1 || event == Event::object_start) return true;
    if (event == Event::key) {
      key = value.get<std::string>();
      return true;
    }
    visit(key, value);
    return event != Event::object_end;
  };
  try {
    [[maybe_unused]] const Json rest = Json::parse(text, on_event);
  } catch (const Json::parse_error& error) {
    fail(BSGEMM_INVALID, path, " has malformed JSON, at its byte ", error.byte);
  } catch (const Json::exception& error) {
    fail(BSGEMM_INVALID, path, " describes '", key, "' wrongly: ", error.what());
  }
}

}  // namespace

std::map<std::string, Entry> parse_header(const std::string& text, const std::string& path) {
  std::map<std::string, Entry> entries;
  for_each_member(text, path, [&](const std::string& name, const Json& value) {
    if (name == "__metadata__") return;
    const auto sizes = [&](const char* field) {
      std::vector<uint64_t> numbers;
      for (const Json& number : value.at(field).get_ref<const Json::array_t&>()) {
        if (!number.is_number_unsigned()) fail(BSGEMM_INVALID, path, " has other than sizes in ", field, " of ", name);
        numbers.push_back(number.get<uint64_t>());
      }
      return numbers;
    };
    const std::vector<uint64_t> offsets = sizes("data_offsets");
    if (offsets.size() != 2 || offsets[0] > offsets[1]) {
      fail(BSGEMM_INVALID, path, " has no start and end in data_offsets of ", name);
    }
    const Entry entry{value.at("dtype").get<std::string>(), sizes("shape"), offsets[0], offsets[1]};
    if (!entries.emplace(name, entry).second) fail(BSGEMM_INVALID, path, " has '", name, "' twice");
  });
  return entries;
}

std::map<std::string, std::string> parse_index(const std::string& text, const std::string& path) {
  std::map<std::string, std::string> files;
  for_each_member(text, path, [&](const std::string& name, const Json& value) {
    if (name == "weight_map") value.get_to(files);
  });
  if (files.empty()) fail(BSGEMM_INVALID, path, " has no weight_map; expected the index of a sharded checkpoint");
  return files;
}

}  // namespace bsgemm::io
