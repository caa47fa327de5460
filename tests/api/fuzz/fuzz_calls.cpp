// A libFuzzer target: makes a plan on the CPU and one call on it, from arguments that are mostly valid. Besides the
// sanitizers' checks, a refusal must have a message and write nothing, and a query must agree with its product.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "fuzz/arena.h"
#include "harness/call.h"
#include "harness/pattern.h"
#include "harness/scales.h"

namespace api_test {
namespace {

constexpr int64_t kMostCells = 1 << 14;

void require(bool holds, const char* claim) {
  if (holds) return;
  (void)std::fprintf(stderr, "expected that %s; the last error is \"%s\"\n", claim, bsgemm_last_error());
  std::abort();
}

bsgemm_status checked(bsgemm_status status) {
  require(status == BSGEMM_OK || status == BSGEMM_INVALID || status == BSGEMM_UNSUPPORTED,
          "only arguments are at fault");
  require(status == BSGEMM_OK || bsgemm_last_error()[0] != '\0', "a refusal has a message");
  return status;
}

/// A copy of a growing struct in memory of exactly the size that it claims, which is mostly its own.
template <typename Struct>
const Struct* resized(Struct fields, Choices& choices, Arena& arena) {
  fields.size = choices.seldom() ? choices.below(256) : sizeof fields;
  const size_t bytes = std::max(fields.size, sizeof fields.size);
  auto* copy = static_cast<uint8_t*>(std::memset(arena.allocate(bytes), 0, bytes));
  std::memcpy(copy, &fields, std::min(bytes, sizeof fields));
  if (bytes > sizeof fields) copy[bytes - 1] = choices.below(2);
  return reinterpret_cast<const Struct*>(copy);
}

/// 0 where the description is invalid.
int64_t grid_side(int64_t extent, int32_t side) {
  return extent < 0 || extent > INT32_MAX || side < 1 ? 0 : ceil_div(extent, side);
}

Plan make_plan(Choices& choices, Arena& arena) {
  std::string hint;
  while (choices.sometimes()) hint += static_cast<char>(choices.below(256));
  const auto extent = [&] { return choices.mostly<int64_t>((choices.below(48) + 9) % 48); };
  const auto side = [&] { return choices.mostly(1 + ((choices.below(20) + 3) % 20)); };
  const bsgemm_plan_desc desc{.rows = extent(),
                              .cols = extent(),
                              .block_rows = side(),
                              .block_cols = side(),
                              .dtype = choices.mostly(BSGEMM_F16 + choices.below(4)),
                              .device = choices.mostly<int32_t>(BSGEMM_CPU),
                              .storage = choices.mostly(choices.below(2)),
                              .precision = choices.mostly(choices.below(2)),
                              .batch_hint = choices.mostly<int64_t>(0),
                              .kernel_hint = hint.empty() ? nullptr : hint.c_str(),
                              .tuning = choices.seldom() ? choices.below(3) : 0,
                              .reserved = choices.mostly(0)};
  const bsgemm_plan_desc* given = resized(desc, choices, arena);
  const int64_t rows = grid_side(desc.rows, desc.block_rows);
  const int64_t cols = grid_side(desc.cols, desc.block_cols);

  bsgemm_plan* plan = nullptr;
  bsgemm_status status = BSGEMM_OK;
  if (choices.below(8) == 7) {
    status = bsgemm_plan_create_dense(&plan, given);
  } else if (choices.sometimes()) {
    std::vector<int32_t> block_rows(choices.below(12));
    std::vector<int32_t> block_cols(block_rows.size());
    for (int32_t& row : block_rows) row = choices.mostly(choices.below(std::clamp<int64_t>(rows, 1, 256)));
    for (int32_t& col : block_cols) col = choices.mostly(choices.below(std::clamp<int64_t>(cols, 1, 256)));
    const int64_t listed = std::ssize(block_rows);
    const int64_t count = choices.mostly(listed);
    const bool would_overrun = count > listed && count <= INT32_MAX;
    status = bsgemm_plan_create_from_blocks(&plan, given, would_overrun ? listed : count, block_rows.data(),
                                            block_cols.data());
  } else {
    std::vector<uint8_t> mask(rows * cols <= kMostCells ? rows * cols : 0);
    const auto period = static_cast<uint32_t>(~choices.below(256));
    for (size_t i = 0; i < mask.size(); i++) mask[i] = (period >> (i % 9)) % 2;
    status = bsgemm_plan_create(&plan, given, mask.data());
  }
  require((checked(status) == BSGEMM_OK) == (plan != nullptr), "there is a plan just when creation succeeds");
  return {plan, bsgemm_plan_destroy};
}

/// Fills in a call's arguments with what the plan expects, which the arena and the choices then disturb.
class CallMaker {
 public:
  CallMaker(const bsgemm_plan* plan, Choices& choices, Arena& arena) : choices_(&choices), arena_(&arena) {
    call_.function = kForward + choices.below(kChain);
    const bool has_no_plan = call_.function == kChain ? choices.sometimes() : choices.seldom();
    call_.plan = has_no_plan ? nullptr : plan;
    require(bsgemm_plan_get_desc(plan, &desc_) == BSGEMM_OK && bsgemm_plan_block_count(plan, &blocks_) == BSGEMM_OK,
            "a plan describes itself");
    while (batch_.size() < BSGEMM_MAX_DIMS && choices.sometimes())
      batch_.push_back(choices.mostly<int64_t>((choices.below(4) + 1) % 4));
    m_ = choices.mostly<int64_t>((choices.below(10) + 2) % 10);
  }

  Call make() {
    const auto [a, b, out, c] = shapes();
    const bool is_per_block = call_.function == kBackwardGate || call_.function == kBlockNorms;
    const int32_t out_type = is_per_block || choices_->sometimes() ? compute_type(desc_.dtype) : desc_.dtype;
    call_.a = input(a, call_.options.x_scale, without_last(a));
    if (signature_of(call_.function).b != nullptr)
      call_.b = input(b, call_.options.w_scale, joined(batch_, {desc_.cols}));
    if (call_.function == kChain) call_.c = arena_->tensor(desc_.dtype, c);
    call_.out = arena_->tensor(out_type, out);

    bsgemm_options& options = call_.options;
    options.threads = choices_->seldom() ? choices_->below(5) - 1 : 1;
    if (choices_->sometimes()) options.activation = choices_->mostly(choices_->below(6));
    for (bsgemm_scalar* scalar : {&options.alpha, &options.beta, &options.slope, &options.scale}) {
      if (choices_->sometimes()) *scalar = make_scalar();
    }
    if (choices_->sometimes())
      options.addend = choices_->sometimes() ? call_.out : arena_->tensor(out_type, broadcasting(out));
    if (choices_->sometimes()) options.bias = arena_->tensor(out_type, {desc_.cols});
    if (choices_->sometimes()) options.preactivation = arena_->tensor(out_type, out);
    if (choices_->sometimes()) options.gate = arena_->tensor(compute_type(desc_.dtype), {blocks_});
    if (choices_->sometimes()) options.association = choices_->mostly(choices_->below(2));
    if (choices_->sometimes()) options.precision = choices_->mostly(choices_->below(2));
    if (choices_->seldom()) options.kernel_hint = desc_.kernel_hint;
    if (choices_->seldom()) add_workspace();
    return call_;
  }

 private:
  struct Shapes {
    Shape a, b, out, c;
  };

  Shape broadcasting(Shape shape) {
    while (!shape.empty() && choices_->sometimes()) shape.erase(shape.begin());
    for (int64_t& extent : shape) extent = choices_->sometimes() ? 1 : extent;
    return shape;
  }

  /// Sometimes in 8 bits, with scales for its lines.
  const bsgemm_tensor* input(const Shape& shape, const bsgemm_tensor*& scales, const Shape& lines) {
    if (!choices_->sometimes()) return arena_->tensor(desc_.dtype, shape);
    scales = arena_->tensor(BSGEMM_F32, broadcasting(lines));
    return arena_->tensor(k8BitTypes[choices_->below(3)], shape);
  }

  /// The plan has the shape of the middle matrix.
  Shapes chain_shapes() {
    const auto inner = choices_->mostly<int64_t>((choices_->below(20) + 5) % 20);
    return {.a = joined(batch_, {desc_.rows, inner}),
            .b = joined(broadcasting(batch_), {desc_.cols, inner}),
            .out = joined(batch_, {desc_.rows, m_}),
            .c = joined(broadcasting(batch_), {desc_.cols, m_})};
  }

  Shapes shapes() {
    if (call_.function == kChain) return chain_shapes();
    const Shape rows = batch_.empty() && choices_->seldom() ? Shape{} : joined(batch_, {m_});
    const Shape x = joined(rows, {desc_.rows});
    const Shape y = joined(rows, {desc_.cols});
    const Shape weight_batch = broadcasting(batch_);
    const Shape packed = joined(weight_batch, {blocks_, desc_.block_rows, desc_.block_cols});
    const Shape dense = joined(weight_batch, {desc_.rows, desc_.cols});
    const Shape& w = desc_.storage == BSGEMM_STORAGE_DENSE ? dense : packed;
    const Shapes by_function[] = {{x, w, y},
                                  {y, w, x},
                                  {x, y, w},
                                  {dense, {}, packed},
                                  {packed, {}, dense},
                                  {y, y, y},
                                  {y, {}, {desc_.cols}},
                                  {w, w, {blocks_}},
                                  {w, {}, {blocks_}},
                                  {x, dense, y}};
    return by_function[call_.function - kForward];
  }

  bsgemm_scalar make_scalar() {
    auto* number = static_cast<std::byte*>(arena_->allocate(2 * sizeof(double)));
    return {.source = choices_->mostly(BSGEMM_SCALAR_VALUE + choices_->below(2)),
            .reserved = choices_->mostly(0),
            .value = static_cast<double>(choices_->below(3)),
            .pointer = choices_->seldom() ? nullptr : number + (choices_->seldom() ? choices_->below(8) : 0)};
  }

  void add_workspace() {
    size_t room = 1024;
    void* start = arena_->allocate(room);
    call_.options.workspace_bytes = choices_->below(256);
    call_.options.workspace = choices_->sometimes() ? start : std::align(256, 256, start, room);
  }

  Choices* choices_;
  Arena* arena_;
  Call call_;
  bsgemm_plan_desc desc_{.size = sizeof desc_};
  int64_t blocks_ = 0, m_ = 0;
  Shape batch_;
};

void fuzz(Choices choices) {
  Arena arena(choices);
  const Plan plan = make_plan(choices, arena);
  if (!plan) return;
  const Call call = CallMaker(plan.get(), choices, arena).make();
  const bsgemm_options* options = choices.seldom() ? nullptr : resized(call.options, choices, arena);
  const Arena::Buffers before = arena.buffers();

  bsgemm_status queried = BSGEMM_OK;
  if (call.is_product()) {
    bsgemm_call_info info{};
    queried = checked(call.query_with(options, info));
    require(arena.buffers() == before, "a query writes no element");
  }
  if (!arena.is_backed() && queried == BSGEMM_OK) return;
  const bsgemm_status status = checked(call.run_with(options));
  require(status == BSGEMM_OK || arena.buffers() == before, "a refused call writes nothing");
  require(!call.is_product() || call.options.workspace != nullptr || status == queried,
          "a query agrees with its product");
}

}  // namespace
}  // namespace api_test

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  api_test::fuzz(api_test::Choices({bytes, size}));
  return 0;
}
