// Checks of plain arguments: pointers, numbers and the structs that grow.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "core/error.h"

namespace bsgemm::api {

template <typename T>
T& dereference(T* pointer, const char* name) {
  if (pointer == nullptr) fail(BSGEMM_INVALID, name, " is NULL; expected a pointer");
  return *pointer;
}

/// The name's parts are streamed one after another.
template <typename... Name>
void check_range(int64_t value, int64_t least, int64_t most, Name... name) {
  if (value < least || value > most) fail(BSGEMM_INVALID, name..., " is ", value, "; expected ", least, " to ", most);
}

template <typename... Name>
void check_reserved(int32_t value, Name... name) {
  if (value != 0) fail(BSGEMM_INVALID, name..., ".reserved is ", value, "; expected 0");
}

template <typename... Name>
void check_aligned(const void* pointer, size_t alignment, Name... name) {
  if ((reinterpret_cast<uintptr_t>(pointer) & (alignment - 1)) == 0) return;
  fail(BSGEMM_INVALID, name..., " is ", pointer, "; expected an address aligned to ", alignment, " bytes");
}

/// A struct's size in the first release that had it: the end of what was then its last field.
constexpr size_t first_size(const bsgemm_plan_desc* desc) {
  return offsetof(bsgemm_plan_desc, reserved) + sizeof desc->reserved;
}
constexpr size_t first_size(const bsgemm_options* options) {
  return offsetof(bsgemm_options, kernel_hint) + sizeof options->kernel_hint;
}
constexpr size_t first_size(const bsgemm_attention_options* /*options*/) {
  return offsetof(bsgemm_attention_options, page_table) + sizeof(void*);
}
constexpr size_t first_size(const bsgemm_selection* selection) {
  return offsetof(bsgemm_selection, nearby) + sizeof selection->nearby;
}
constexpr size_t first_size(const bsgemm_call_info* info) {
  return offsetof(bsgemm_call_info, kernel) + sizeof info->kernel;
}
constexpr size_t first_size(const bsgemm_device_info* info) {
  return offsetof(bsgemm_device_info, name) + sizeof info->name;
}
constexpr size_t first_size(const bsgemm_layer* /*layer*/) { return offsetof(bsgemm_layer, gate) + sizeof(void*); }

/// A larger size is taken for garbage, and nothing is read on its word.
inline constexpr size_t kLargestStruct = size_t{1} << 16;

template <typename Struct>
void check_size(const Struct* given, const char* name) {
  const size_t size = dereference(given, name).size;
  if (size == sizeof(Struct)) return;
  if (size < first_size(given) || size > kLargestStruct) {
    fail(BSGEMM_INVALID, name, ".size is ", size, "; expected the struct's sizeof, which is ", sizeof(Struct),
         " in this version");
  }
  const auto* bytes = reinterpret_cast<const unsigned char*>(given);
  for (size_t offset = sizeof(Struct); offset < size; offset++) {
    if (bytes[offset] == 0) continue;
    fail(BSGEMM_UNSUPPORTED, name, ".size is ", size, " and byte ", offset, " is set; expected zeros past the ",
         sizeof(Struct), " bytes that this version knows");
  }
}

/// The caller's fields, with zeros for those that its header lacks.
template <typename Struct>
Struct read_sized(const Struct* given, const char* name) {
  check_size(given, name);
  if (given->size >= sizeof(Struct)) return *given;
  Struct known{};
  std::memcpy(&known, given, given->size);
  return known;
}

/// Writes the fields that the caller's header has, to a struct that has passed check_size().
template <typename Struct>
void write_sized(Struct* target, Struct value) {
  value.size = target->size;
  std::memcpy(target, &value, std::min(value.size, sizeof(Struct)));
}

/// Appends as much as fits to a zeroed field, and leaves it terminated.
template <size_t Capacity>
void append_text(char (&field)[Capacity], std::string_view text) {
  const size_t length = std::strlen(field);
  text.copy(field + length, Capacity - 1 - length);
}

}  // namespace bsgemm::api
