// The checkpoint reader, on a file that release 1.0 wrote and on damaged copies of it.
#include <array>
#include <cstring>
#include <filesystem>
#include <memory>
#include <random>
#include <string>

#include "harness/checkpoint_file.h"
#include "testing.h"

namespace api_test {
namespace {

/// Compiled in, so that the program runs on any machine.
const std::string& format_1() {
  static const std::string kBytes = [] {
    constexpr unsigned char kFile[] = {
#include "version_1.inc"
    };
    return std::string(std::begin(kFile), std::end(kFile));
  }();
  return kBytes;
}

uint64_t header_length(const std::string& file) {
  uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  return length;
}

/// With a leaky ReLU of slope 1/4 for the first layer, and no activation for the second.
const std::string& with_activations() {
  static const std::string kBytes = [] {
    constexpr unsigned char kFile[] = {
#include "version_1_activations.inc"
    };
    return std::string(std::begin(kFile), std::end(kFile));
  }();
  return kBytes;
}

/// The first layer has int8 weights. The second has e4m3 weights, and its model quantised its inputs to e4m3.
const std::string& format_2() {
  static const std::string kBytes = [] {
    constexpr unsigned char kFile[] = {
#include "version_2.inc"
    };
    return std::string(std::begin(kFile), std::end(kFile));
  }();
  return kBytes;
}

std::string with_length(uint64_t length, const std::string& rest) {
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + rest;
}

std::string with_text(const std::string& from, const std::string& to) {
  std::string rest = format_1().substr(8);
  rest.replace(rest.find(from), from.size(), to);
  return with_length(header_length(format_1()) + to.size() - from.size(), rest);
}

/// The data starts with the first layer's header.
std::string with_field(size_t index, int64_t value) {
  std::string file = format_1();
  std::memcpy(&file[8 + header_length(file) + index * sizeof value], &value, sizeof value);
  return file;
}

auto open(const std::string& path) {
  bsgemm_checkpoint* checkpoint = nullptr;
  require_ok(bsgemm_checkpoint_open(&checkpoint, path.c_str()));
  return std::unique_ptr<bsgemm_checkpoint, decltype(&bsgemm_checkpoint_close)>(checkpoint, bsgemm_checkpoint_close);
}

std::vector<float> forward(const bsgemm_checkpoint* checkpoint, const char* name, std::vector<float> input) {
  bsgemm_layer layer{.size = sizeof layer};
  require_ok(bsgemm_checkpoint_read_layer(checkpoint, name, &layer));
  bsgemm_plan* plan = nullptr;
  require_ok(bsgemm_plan_create_for_layer(&plan, &layer, BSGEMM_CPU));
  std::vector<float> output(layer.cols, -99);
  bsgemm_tensor x;
  bsgemm_tensor y;
  require_ok(bsgemm_tensor_init(&x, input.data(), BSGEMM_F32, BSGEMM_CPU, 1, &layer.rows));
  require_ok(bsgemm_tensor_init(&y, output.data(), BSGEMM_F32, BSGEMM_CPU, 1, &layer.cols));
  bsgemm_options options{
      .size = sizeof options, .activation = layer.activation, .bias = layer.bias, .gate = layer.gate};
  options.slope = layer.slope;
  options.w_scale = layer.w_scale;
  if (layer.activation == BSGEMM_UNKNOWN_ACTIVATION) {
    expect_refusal(bsgemm_forward(plan, &x, layer.weight, &y, &options), "options.activation");
    options.activation = BSGEMM_ACTIVATION_NONE;
  }
  require_ok(bsgemm_forward(plan, &x, layer.weight, &y, &options));
  bsgemm_plan_destroy(plan);
  return output;
}

TEST_CASE("format 1 gives its layers' numbers, wherever its data starts", "[cpu][checkpoints]") {
  for (size_t padding = 0; padding < 8; padding++) {
    const MemoryFile file(with_text("}} ", "}}" + std::string(padding, ' ')));
    const auto checkpoint = open(file.path());
    CHECK(forward(checkpoint.get(), "0", {1, 10, 100}) == std::vector<float>{601, 802, 1003, 25});
    CHECK(forward(checkpoint.get(), "1", {1, 10, 100, 1000}) == std::vector<float>{31, 42, 3250});
  }
}

TEST_CASE("format 2 gives 8-bit weights with their scales", "[cpu][checkpoints]") {
  const MemoryFile file(format_2());
  const auto checkpoint = open(file.path());
  CHECK(forward(checkpoint.get(), "0", {1, 10, 100}) == std::vector<float>{151, 402, -1497, 25});
  CHECK(forward(checkpoint.get(), "1", {448, 2, 4, 8}) == std::vector<float>{448, 1, -9});
  bsgemm_layer layer{.size = sizeof layer};
  require_ok(bsgemm_checkpoint_describe_layer(checkpoint.get(), 0, &layer));
  CHECK((layer.dtype == BSGEMM_F32 && layer.weight_dtype == BSGEMM_I8 && layer.input_dtype == BSGEMM_F32));
  require_ok(bsgemm_checkpoint_describe_layer(checkpoint.get(), 1, &layer));
  CHECK((layer.format == 2 && layer.weight_dtype == BSGEMM_F8_E4M3 && layer.input_dtype == BSGEMM_F8_E4M3));
}

TEST_CASE("a layer has the activation that its checkpoint records", "[cpu][checkpoints]") {
  const MemoryFile file(with_activations());
  const auto checkpoint = open(file.path());
  CHECK(forward(checkpoint.get(), "0", {1, 10, -100}) == std::vector<float>{-149.75, -199.5, -249.25, 25});
  bsgemm_layer layer{.size = sizeof layer};
  require_ok(bsgemm_checkpoint_describe_layer(checkpoint.get(), 1, &layer));
  CHECK(layer.activation == BSGEMM_ACTIVATION_NONE);
}

TEST_CASE("a checkpoint lists its layers, and refuses others", "[cpu][checkpoints]") {
  const MemoryFile file(format_1());
  const auto checkpoint = open(file.path());
  int64_t count = 0;
  require_ok(bsgemm_checkpoint_layer_count(checkpoint.get(), &count));
  CHECK(count == 2);
  bsgemm_layer layer{.size = sizeof layer};
  require_ok(bsgemm_checkpoint_describe_layer(checkpoint.get(), 1, &layer));
  CHECK(text(layer.name, ' ', layer.rows, 'x', layer.cols, ' ', layer.block_rows, 'x', layer.block_cols) ==
        "1 4x3 2x2");
  CHECK((layer.storage == BSGEMM_STORAGE_DENSE && layer.format == 1 && layer.weight == nullptr));
  expect_refusal(bsgemm_checkpoint_describe_layer(checkpoint.get(), 2, &layer), "index");
  expect_refusal(bsgemm_checkpoint_read_layer(checkpoint.get(), "2", &layer), "name");
  expect_refusal(bsgemm_checkpoint_read_layer(checkpoint.get(), nullptr, &layer), "name");
  expect_refusal(bsgemm_checkpoint_read_layer(nullptr, "0", &layer), "checkpoint");
  expect_refusal(bsgemm_plan_create_for_layer(nullptr, nullptr, BSGEMM_CPU), "layer");

  std::filesystem::resize_file(file.path(), 16);
  CHECK(bsgemm_checkpoint_read_layer(checkpoint.get(), "0", &layer) == BSGEMM_INVALID);
  CHECK(text(bsgemm_last_error()).ends_with("has changed since it was opened"));
}

TEST_CASE("a damaged checkpoint is refused, with the cause", "[cpu][checkpoints]") {
  const std::pair<std::string, const char*> cases[] = {
      {format_1() + "x", "is too long"},
      {with_length(BSGEMM_MAX_HEADER_BYTES + 1, "{}"), "at most 16777216"},
      {with_length(~uint64_t{0}, "{}"), "at most 16777216"},
      {with_length(2, "[]"), "not an object"},
      {with_length(100005, "{\"a\":" + std::string(100000, '[')), "nests 'a'"},
      {with_text("{\"0.", "{0."), "malformed JSON"},
      {with_text("\"dtype\"", "\"type\""), "'0.bsgemm_header' wrongly"},
      {with_text("[0,56]", "[56,0]"), "no start and end"},
      {with_text("[0,56]", "[-8,48]"), "other than sizes"},
      {with_text("[0,56]", "[8,64]"), "a gap or an overlap"},
      {with_text("[2,2,3]", "[2,2,4]"), "not its shape's size"},
      {with_text("[2,2,3]", "[4611686018427387916]"), "not its shape's size"},
      {with_text("[2,2,3]", "[2,3,2]"), "expected floats [2, 2, 3]"},
      {with_text("1.gate", "0.gate"), "'0.gate' twice"},
      {with_text("0.weight", "0.height"), "lacks '0.weight'"},
      {with_text("BOOL", "U8"), "expected BOOL [2, 2]"},
      {with_text("0.gate", "0.bsgemm_activation"), "expected I64 [2]"},
      {with_text("0.gate", "0.weight_scale"), "8-bit weights"},
      {with_field(0, 99), "format version 99"},
      {with_field(1, 5), "expected BOOL [3, 2]"},
      {with_field(2, -1), "out features as -1"},
      {with_field(3, 0), "rows as 0"},
      {with_field(5, 2), "storage as 2"},
      {with_field(6, 0), "checksum"},
  };
  for (const auto& [bytes, cause] : cases) {
    const bool is_refused = exercise_checkpoint(bytes) != BSGEMM_OK;
    const std::string message = bsgemm_last_error();
    expect_no_fault(is_refused && message.find(cause) != std::string::npos ? "" : text(cause, ", but: ", message));
  }
  for (size_t length = 0; length < format_1().size(); length++) {
    REQUIRE(exercise_checkpoint(format_1().substr(0, length)) == BSGEMM_INVALID);
    REQUIRE(text(bsgemm_last_error()).find("is truncated") != std::string::npos);
  }
}

TEST_CASE("a checkpoint with random bytes changed is refused, or else runs", "[cpu][checkpoints]") {
  std::mt19937 random(1);  // NOLINT(cert-msc*, bugprone-random-generator-seed): the same cases in every run.
  std::array<int, 2> outcomes{};
  for (int trial = 0; trial < 3000; trial++) {
    std::string bytes = trial % 5 == 0 ? format_1() : with_activations();
    if (trial % 5 == 1) bytes = format_2();
    for (int change = 0; change <= trial % 3; change++) {
      bytes[random() % bytes.size()] = static_cast<char>(trial % 2 == 0 ? random() : '0' + random() % 10);
    }
    outcomes[exercise_checkpoint(bytes) == BSGEMM_OK ? 1 : 0]++;
  }
  CHECK((outcomes[0] > 100 && outcomes[1] > 100));
}

}  // namespace
}  // namespace api_test
