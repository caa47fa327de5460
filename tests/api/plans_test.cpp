// Plans, queries, and the small functions: what they give back and what they refuse.
#include <cstring>
#include <functional>
#include <limits>
#include <set>
#include <string>
#include <thread>

#include "small_layer.h"
#include "testing.h"

namespace api_test {
namespace {

constexpr int64_t kMaxExtent = std::numeric_limits<int32_t>::max();

BACKEND_TEST("a plan gives back its blocks in its own order", "[plans]") {
  for (uint64_t seed = 1; seed <= 60; seed++) {
    const Pattern pattern(random_case(seed).pattern, seed);
    const Plan plan = pattern.make_plan(pattern.desc(device, kAllTypes[seed % 4]));
    int64_t count = -1;
    require_ok(bsgemm_plan_block_count(plan.get(), &count));
    REQUIRE(count == pattern.count());
    constexpr int32_t kUnwritten = -7;
    std::vector<int32_t> rows(static_cast<size_t>(count) + 1, kUnwritten);
    std::vector<int32_t> cols = rows;
    require_ok(bsgemm_plan_get_blocks(plan.get(), count + 1, rows.data(), cols.data()));
    const bool stops_at_count = rows.back() == kUnwritten && cols.back() == kUnwritten;
    rows.pop_back();
    cols.pop_back();
    const bool is_right = stops_at_count && rows == pattern.block_rows() && cols == pattern.block_cols();
    expect_no_fault(is_right ? "" : text("seed ", seed, ' ', pattern.describe()));
  }
}

BACKEND_TEST("a plan keeps its own copy of its description", "[plans]") {
  const Pattern pattern({.rows = 70, .cols = 33, .block = {16, 8}}, 1);
  std::string hint = "no-such-family,nor:this-one";
  bsgemm_plan_desc given = pattern.desc(device, BSGEMM_F32, BSGEMM_STORAGE_DENSE);
  given.precision = BSGEMM_PRECISION_TF32;
  given.batch_hint = 77;
  given.kernel_hint = hint.c_str();
  const Plan plan = pattern.make_plan(given);
  hint.assign(hint.size(), 'x');

  bsgemm_plan_desc read{.size = sizeof read};
  require_ok(bsgemm_plan_get_desc(plan.get(), &read));
  CHECK(std::string(read.kernel_hint) == "no-such-family,nor:this-one");
  CHECK(std::memcmp(&read, &given, offsetof(bsgemm_plan_desc, kernel_hint)) == 0);
}

BACKEND_TEST("a hint that is unknown or cannot serve is passed over", "[plans]") {
  ProductCases cases;
  for (const char* hint : {"", ",,", ":", "no-such-family", "spmm:no-such-variant,sddmm:", "tf32", "sddmm,spmm"}) {
    cases.push_back({.pattern = {64, 96, {32, 32}}, .hint = hint});
    cases.push_back({.pattern = {64, 96, {3, 5}}, .hint = hint});
  }
  expect_correct(device, for_each_product(for_each_type(cases)));
}

BACKEND_TEST("a query describes a call without running it", "[plans]") {
  for (const ProductCase& test : for_each_product(for_each_type({small_layer()}))) {
    ProductTrial trial(device, test);
    trial.prepare();
    INFO(trial.describe());
    const bsgemm_call_info& info = trial.info();
    CHECK(info.size == sizeof info);
    CHECK(info.kernel[0] != '\0');
    CHECK(std::memchr(info.kernel, '\0', sizeof info.kernel) != nullptr);
    CHECK((info.launches > 0) == (device != BSGEMM_CPU));

    trial.call().options.workspace_bytes = 1;
    bsgemm_call_info again{};
    CHECK(trial.call().query(again) == BSGEMM_OK);
    CHECK(std::memcmp(&again, &info, sizeof info) == 0);
    trial.fetch();
    expect_no_fault(trial.operands().changed_outputs());
  }
}

BACKEND_TEST("a plan may reach the limits of size", "[plans]") {
  bsgemm_plan_desc desc = Pattern({.block = {1024, 128}}, 1).desc(device, BSGEMM_F32);
  desc.rows = kMaxExtent;
  desc.cols = 1;
  const int32_t row = (1 << 21) - 1;
  const int32_t col = 0;
  bsgemm_plan* plan = nullptr;
  CHECK(bsgemm_plan_create_from_blocks(&plan, &desc, 1, &row, &col) == BSGEMM_OK);
  bsgemm_plan_destroy(plan);
}

BACKEND_TEST("a bad description is refused", "[plans][errors]") {
  const Pattern pattern(small_layer().pattern, 1);
  const Plan earlier = pattern.make_plan(pattern.desc(device, BSGEMM_F16));
  const auto refuse = [&](const char* name, const std::function<void(bsgemm_plan_desc&)>& corrupt) {
    bsgemm_plan_desc desc = pattern.desc(device, BSGEMM_F16);
    corrupt(desc);
    bsgemm_plan* plan = earlier.get();
    expect_refusal(bsgemm_plan_create(&plan, &desc, pattern.mask().data()), name);
    expect_refusal(bsgemm_plan_create_from_blocks(&plan, &desc, 0, nullptr, nullptr), name);
    CHECK(plan == earlier.get());
  };
  using Desc = bsgemm_plan_desc;
  for (const size_t size : {size_t{0}, sizeof(size_t), sizeof(Desc) - 8})
    refuse("size", [&](Desc& d) { d.size = size; });
  for (const int64_t extent : {int64_t{-1}, kMaxExtent + 1, INT64_MAX, INT64_MIN, (int64_t{16} << 24U) + 1}) {
    refuse("rows", [&](Desc& d) { d.rows = extent; });
    refuse("cols", [&](Desc& d) { d.cols = extent; });
  }
  for (const int32_t side : {0, -16, 1025, INT32_MAX}) {
    refuse("block_rows", [&](Desc& d) { d.block_rows = side; });
    refuse("block_cols", [&](Desc& d) { d.block_cols = side; });
  }
  for (const int32_t dtype : {0, -1, 5, 6, 7, 33}) refuse("dtype", [&](Desc& d) { d.dtype = dtype; });
  for (const int32_t unknown : {-1, bsgemm_device_count(), INT32_MAX})
    refuse("device", [&](Desc& d) { d.device = unknown; });
  for (const int32_t unknown : {-1, 2}) {
    refuse("storage", [&](Desc& d) { d.storage = unknown; });
    refuse("precision", [&](Desc& d) { d.precision = unknown; });
    refuse("tuning", [&](Desc& d) { d.tuning = unknown; });
  }
  refuse("batch_hint", [](Desc& d) { d.batch_hint = -1; });
  refuse("batch_hint", [](Desc& d) { d.tuning = BSGEMM_TUNING_MEASURE; });
  refuse("reserved", [](Desc& d) { d.reserved = 1; });
}

BACKEND_TEST("a bad pattern is refused", "[plans][errors]") {
  const Pattern pattern(small_layer().pattern, 1);
  const bsgemm_plan_desc desc = pattern.desc(device, BSGEMM_F16);
  bsgemm_plan* plan = nullptr;
  expect_refusal(bsgemm_plan_create(nullptr, &desc, pattern.mask().data()), "plan");
  expect_refusal(bsgemm_plan_create(&plan, nullptr, pattern.mask().data()), "desc");
  expect_refusal(bsgemm_plan_create(&plan, &desc, nullptr), "mask");

  using List = std::vector<int32_t>;
  const auto from = [&](int64_t count, const List& rows, const List& cols) {
    return bsgemm_plan_create_from_blocks(&plan, &desc, count, rows.data(), cols.data());
  };
  expect_refusal(from(-1, {0}, {0}), "count");
  expect_refusal(from(kMaxExtent + 1, {0}, {0}), "count");
  expect_refusal(from(1, {}, {0}), "block_row");
  expect_refusal(from(1, {0}, {}), "block_col");
  for (const int32_t row : {-1, 4, INT32_MAX, INT32_MIN}) expect_refusal(from(2, {0, row}, {0, 0}), "block_row");
  for (const int32_t col : {-1, 3, INT32_MAX, INT32_MIN}) expect_refusal(from(2, {0, 0}, {0, col}), "block_col");
  expect_refusal(from(4, {3, 0, 1, 3}, {2, 0, 1, 2}), "block_row");
  CHECK(plan == nullptr);
  bsgemm_plan_destroy(nullptr);
}

TEST_CASE("cpu: bad queries are refused", "[cpu][plans][errors]") {
  ProductTrial trial(BSGEMM_CPU, small_layer());
  trial.prepare();
  const Call& call = trial.call();
  int64_t count = -1;
  std::vector<int32_t> list(5, -1);
  bsgemm_plan_desc desc{};
  expect_refusal(bsgemm_plan_block_count(nullptr, &count), "plan");
  expect_refusal(bsgemm_plan_block_count(call.plan, nullptr), "count");
  expect_refusal(bsgemm_plan_get_blocks(nullptr, 5, list.data(), list.data()), "plan");
  expect_refusal(bsgemm_plan_get_blocks(call.plan, 4, list.data(), list.data()), "capacity");
  expect_refusal(bsgemm_plan_get_blocks(call.plan, 5, nullptr, list.data()), "block_row");
  expect_refusal(bsgemm_plan_get_blocks(call.plan, 5, list.data(), nullptr), "block_col");
  expect_refusal(bsgemm_plan_get_desc(call.plan, nullptr), "desc");
  expect_refusal(bsgemm_plan_get_desc(call.plan, &desc), "size");
  CHECK(count == -1);
  CHECK(list == std::vector<int32_t>(5, -1));

  const auto query = [&](int32_t product, bsgemm_call_info* info) {
    return bsgemm_query_product(product, call.plan, call.a, call.b, call.out, nullptr, info);
  };
  bsgemm_call_info info{};
  expect_refusal(query(kForward, nullptr), "info");
  expect_refusal(query(kForward, &info), "size");
  info.size = sizeof info;
  for (const int32_t product : {0, 4, -1}) expect_refusal(query(product, &info), "product");

  bsgemm_device_info device{};
  expect_refusal(bsgemm_query_device(BSGEMM_CPU, nullptr), "info");
  expect_refusal(bsgemm_query_device(BSGEMM_CPU, &device), "size");
  device.size = sizeof device;
  for (const int32_t unknown : {-1, bsgemm_device_count()})
    expect_refusal(bsgemm_query_device(unknown, &device), "device");
}

BACKEND_TEST("a device describes itself", "[plans]") {
  bsgemm_device_info info{.size = sizeof info};
  require_ok(bsgemm_query_device(device, &info));
  CHECK(info.processors >= 1);
  CHECK((info.compute_capability > 0) == (device != BSGEMM_CPU));
  CHECK(info.name[0] != '\0');
  CHECK(std::memchr(info.name, '\0', sizeof info.name) != nullptr);
}

TEST_CASE("cpu: the library has a version and a name for each status", "[cpu][plans]") {
  CHECK(bsgemm_version() == BSGEMM_VERSION);
  CHECK(std::string(bsgemm_status_name(BSGEMM_INVALID)) == "invalid");
  std::set<std::string> names;
  for (bsgemm_status status = -1; status <= BSGEMM_INTERNAL_ERROR; status++) names.insert(bsgemm_status_name(status));
  CHECK(names.size() == 7);
}

TEST_CASE("cpu: the last error is the thread's own and outlasts a success", "[cpu][errors]") {
  REQUIRE(bsgemm_query_device(BSGEMM_CPU, nullptr) == BSGEMM_INVALID);
  const std::string mine = bsgemm_last_error();
  std::string before;
  std::string after;
  std::thread([&] {
    before = bsgemm_last_error();
    bsgemm_plan_block_count(nullptr, nullptr);
    after = bsgemm_last_error();
  }).join();
  CHECK(before != mine);
  CHECK(after != before);
  CHECK(compute_capability(BSGEMM_CPU) == 0);
  CHECK(bsgemm_last_error() == mine);
}

TEST_CASE("cpu: a contiguous view is filled in or refused whole", "[cpu][plans][errors]") {
  float data = 0;
  bsgemm_tensor tensor;
  std::memset(&tensor, 0xFF, sizeof tensor);
  const auto init = [&](const Shape& shape, int32_t dtype = BSGEMM_F32, int32_t device = BSGEMM_CPU) {
    return bsgemm_tensor_init(&tensor, &data, dtype, device, static_cast<int32_t>(shape.size()), shape.data());
  };
  CHECK(init({}) == BSGEMM_OK);
  CHECK(tensor.ndim == 0);
  CHECK(init({2, 3, 4}) == BSGEMM_OK);

  expect_refusal(init({2}, 0), "dtype");
  expect_refusal(init({2}, BSGEMM_F32, -1), "device");
  expect_refusal(init(Shape(BSGEMM_MAX_DIMS + 1, 1)), "ndim");
  for (const Shape& shape : {Shape{2, -1}, Shape{kMaxExtent + 1}, Shape(3, kMaxExtent)})
    expect_refusal(init(shape), "shape");
  expect_refusal(bsgemm_tensor_init(&tensor, &data, BSGEMM_F32, BSGEMM_CPU, 1, nullptr), "shape");
  expect_refusal(bsgemm_tensor_init(nullptr, &data, BSGEMM_F32, BSGEMM_CPU, 0, nullptr), "tensor");

  const bsgemm_tensor expected{&data, BSGEMM_F32, BSGEMM_CPU, 3, 0, {2, 3, 4}, {12, 4, 1}};
  CHECK(std::memcmp(&tensor, &expected, sizeof tensor) == 0);
}

/// A struct as a later header would declare it.
template <typename Struct>
struct Grown {
  explicit Grown(const Struct& fields) : known(fields) { known.size = sizeof(Grown); }

  Struct known;
  uint8_t added[16] = {};
};

BACKEND_TEST("a larger struct is accepted if and only if its extra bytes are zero", "[plans][growth]") {
  ProductTrial trial(device, small_layer());
  trial.prepare();
  const Call& call = trial.call();
  Grown options(default_options());
  Grown desc(trial.pattern().desc(device, BSGEMM_F32));
  bsgemm_plan* plan = nullptr;
  for (const size_t byte : {0, 15}) {
    options.added[byte] = desc.added[byte] = 1;
    expect_refusal(call.run_with(&options.known), "options", BSGEMM_UNSUPPORTED);
    expect_refusal(bsgemm_plan_create(&plan, &desc.known, trial.pattern().mask().data()), "desc", BSGEMM_UNSUPPORTED);
    options.added[byte] = desc.added[byte] = 0;
  }
  trial.fetch();
  expect_no_fault(trial.operands().changed_outputs());

  const Plan accepted = trial.pattern().make_plan(desc.known);
  trial.call().plan = accepted.get();
  require_ok(call.run_with(&options.known));
  trial.fetch();
  expect_no_fault(trial.faults());

  Grown read_desc(bsgemm_plan_desc{});
  Grown call_info(bsgemm_call_info{});
  Grown device_info(bsgemm_device_info{});
  require_ok(bsgemm_plan_get_desc(call.plan, &read_desc.known));
  require_ok(bsgemm_query_product(kForward, call.plan, call.a, call.b, call.out, nullptr, &call_info.known));
  require_ok(bsgemm_query_device(device, &device_info.known));
  CHECK(read_desc.known.rows == 64);
  CHECK(std::string(call_info.known.kernel) == trial.info().kernel);
  CHECK(device_info.known.size == sizeof device_info);
  for (const uint8_t* added : {read_desc.added, call_info.added, device_info.added}) {
    CHECK(std::memcmp(added, options.added, sizeof options.added) == 0);
  }
}

}  // namespace
}  // namespace api_test
