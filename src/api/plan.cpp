#include "api/plan.h"

#include <string>
#include <utility>
#include <vector>

#include "api/arguments.h"
#include "api/devices.h"
#include "api/guard.h"
#include "api/options.h"
#include "api/tensors.h"

using namespace bsgemm;
using namespace bsgemm::api;

namespace {

constexpr int64_t kMaxBlockSide = 1024;
constexpr int64_t kMaxGridSide = int64_t{1} << 24;

void check_axis(int64_t extent, int32_t block_side, const char* axis) {
  check_range(extent, 0, kMaxExtent, "desc.", axis);
  check_range(block_side, 1, kMaxBlockSide, "desc.block_", axis);
  if (ceil_div(extent, block_side) <= kMaxGridSide) return;
  fail(BSGEMM_INVALID, "desc.", axis, " is ", extent, " with desc.block_", axis, " ", block_side,
       "; expected at most 2^24 block ", axis);
}

enum class Kind : uint8_t { kSparse, kDense };

void tune(const Backend& backend, Kind kind, Layer& layer) {
  const Geometry& geometry = layer.pattern.geometry();
  const bool has_weights = kind == Kind::kDense ? geometry.rows > 0 && geometry.cols > 0 : layer.pattern.blocks() > 0;
  if (!has_weights) return;
  std::string winners = kind == Kind::kDense ? backend.tune_dense(layer) : backend.tune(layer);
  if (!winners.empty()) layer.kernel_hint = std::move(winners);
}

/// `make_pattern` is called with the geometry once the description has been checked.
template <typename MakePattern>
void create(bsgemm_plan** handle, const bsgemm_plan_desc* given, Kind kind, const MakePattern& make_pattern) {
  dereference(handle, "plan");
  bsgemm_plan_desc desc = read_sized(given, "desc");
  if (kind == Kind::kDense) {
    desc.block_rows = desc.block_cols = kMaxBlockSide;
    desc.storage = BSGEMM_STORAGE_DENSE;
  }
  check_axis(desc.rows, desc.block_rows, "rows");
  check_axis(desc.cols, desc.block_cols, "cols");
  const DType dtype = checked_dtype(desc.dtype, kFloatTypes, "desc");
  check_range(desc.storage, BSGEMM_STORAGE_PACKED, BSGEMM_STORAGE_DENSE, "desc.storage");
  check_range(desc.precision, BSGEMM_PRECISION_EXACT, BSGEMM_PRECISION_TF32, "desc.precision");
  check_range(desc.batch_hint, 0, kMaxExtent, "desc.batch_hint");
  check_range(desc.tuning, BSGEMM_TUNING_NONE, BSGEMM_TUNING_MEASURE, "desc.tuning");
  check_reserved(desc.reserved, "desc");
  if (desc.tuning == BSGEMM_TUNING_MEASURE && desc.batch_hint == 0) {
    fail(BSGEMM_INVALID, "desc.batch_hint is 0; expected the rows to tune for, as desc.tuning is set");
  }
  const Backend& backend = backend_of(desc.device, "desc.device");

  auto plan = std::make_unique<bsgemm_plan>();
  plan->device = desc.device;
  plan->backend = &backend;
  plan->layer = {.pattern = make_pattern(Geometry{desc.rows, desc.cols, desc.block_rows, desc.block_cols}),
                 .dtype = dtype,
                 .storage = static_cast<Storage>(desc.storage),
                 .allow_tf32 = desc.precision == BSGEMM_PRECISION_TF32,
                 .batch_hint = desc.batch_hint,
                 .kernel_hint = kernel_hint_or_default(desc.kernel_hint)};
  plan->tuning = desc.tuning;
  if (desc.tuning == BSGEMM_TUNING_MEASURE) tune(backend, kind, plan->layer);
  if (kind == Kind::kSparse) plan->prepared = backend.prepare(plan->layer);
  *handle = plan.release();
}

int64_t cells(const Geometry& geometry) { return int64_t{geometry.grid_rows()} * geometry.grid_cols(); }

}  // namespace

bsgemm_status bsgemm_plan_create(bsgemm_plan** plan, const bsgemm_plan_desc* desc, const uint8_t* mask) {
  return guard(__func__, [&] {
    create(plan, desc, Kind::kSparse, [&](const Geometry& geometry) {
      if (mask == nullptr && cells(geometry) > 0) {
        fail(BSGEMM_INVALID, "mask is NULL; expected ", geometry.grid_rows(), " x ", geometry.grid_cols(), " bytes");
      }
      return Pattern::from_mask(geometry, mask);
    });
  });
}

bsgemm_status bsgemm_plan_create_from_blocks(bsgemm_plan** plan, const bsgemm_plan_desc* desc, int64_t count,
                                             const int32_t* block_row, const int32_t* block_col) {
  return guard(__func__, [&] {
    create(plan, desc, Kind::kSparse, [&](const Geometry& geometry) {
      check_range(count, 0, kMaxExtent, "count");
      if (count > cells(geometry)) {
        fail(BSGEMM_INVALID, "count is ", count, "; expected at most the ", cells(geometry),
             " distinct blocks that the matrix has");
      }
      if (count > 0) {
        dereference(block_row, "block_row");
        dereference(block_col, "block_col");
      }
      std::vector<BlockPosition> positions(count);
      for (int64_t block = 0; block < count; block++) positions[block] = {block_row[block], block_col[block]};
      return Pattern::from_blocks(geometry, std::move(positions));
    });
  });
}

bsgemm_status bsgemm_plan_create_dense(bsgemm_plan** plan, const bsgemm_plan_desc* desc) {
  return guard(__func__, [&] {
    create(plan, desc, Kind::kDense, [](const Geometry& geometry) { return Pattern::from_blocks(geometry, {}); });
  });
}

void bsgemm_plan_destroy(bsgemm_plan* plan) { delete plan; }

bsgemm_status bsgemm_plan_get_desc(const bsgemm_plan* plan, bsgemm_plan_desc* desc) {
  return guard(__func__, [&] {
    const Layer& layer = dereference(plan, "plan").layer;
    const Geometry& geometry = layer.pattern.geometry();
    check_size(desc, "desc");
    write_sized(desc, {.rows = geometry.rows,
                       .cols = geometry.cols,
                       .block_rows = plan->is_dense() ? 0 : geometry.block_rows,
                       .block_cols = plan->is_dense() ? 0 : geometry.block_cols,
                       .dtype = static_cast<int32_t>(layer.dtype),
                       .device = plan->device,
                       .storage = static_cast<int32_t>(layer.storage),
                       .precision = layer.allow_tf32 ? BSGEMM_PRECISION_TF32 : BSGEMM_PRECISION_EXACT,
                       .batch_hint = layer.batch_hint,
                       .kernel_hint = layer.kernel_hint.c_str(),
                       .tuning = plan->tuning});
  });
}

bsgemm_status bsgemm_plan_block_count(const bsgemm_plan* plan, int64_t* count) {
  return guard(__func__, [&] { dereference(count, "count") = dereference(plan, "plan").layer.pattern.blocks(); });
}

bsgemm_status bsgemm_plan_get_blocks(const bsgemm_plan* plan, int64_t capacity, int32_t* block_row,
                                     int32_t* block_col) {
  return guard(__func__, [&] {
    const Pattern& pattern = dereference(plan, "plan").layer.pattern;
    if (capacity < pattern.blocks()) {
      fail(BSGEMM_INVALID, "capacity is ", capacity, "; expected at least the plan's ", pattern.blocks(), " blocks");
    }
    if (pattern.blocks() == 0) return;
    dereference(block_row, "block_row");
    dereference(block_col, "block_col");
    for (const auto [row, col] : pattern.positions()) {
      *block_row++ = row;
      *block_col++ = col;
    }
  });
}
