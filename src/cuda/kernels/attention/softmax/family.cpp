#include "cuda/kernels/attention/softmax/family.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

#include "cuda/layer/staging/copy.h"

namespace bsgemm::cuda::attention {
namespace {

constexpr int kTileRows = AttentionShape{}.row_groups() * kGroupRows;  ///< The most.

/// A side that holds all the tokens could be any larger one, and is given the one that suits the tiles best.
Attention with_best_sides(Attention call) {
  const bool has_pattern = call.pattern.form != PatternForm::kNone;
  if (!has_pattern || call.block_q >= call.queries) call.block_q = round_up(call.queries, kTileRows);
  // In pages, a window's first subblock starts before the window does, and must not reach into another block.
  const bool keeps_key_blocks = has_pattern || (call.table.size > 0 && call.before < call.keys);
  if (!keeps_key_blocks || call.block_k >= call.keys) call.block_k = round_up(call.keys, kTileRows);
  return call;
}

Tiling tile(const Attention& call, const AttentionShape& shape) {
  const bool transposed = shape.transposed();
  const bool heads_share_lists = call.pattern.form == PatternForm::kNone || call.pattern.heads <= call.kv_heads;
  const auto divisor = [](int64_t size, int most) { return static_cast<int32_t>(std::gcd(size, most)); };
  const int32_t subblock =
      divisor(std::gcd(transposed ? call.block_q : call.block_k, call.table.size), shape.step_cols());
  return make_tiling(call, transposed,
                     {.row_groups = shape.row_groups(),
                      .group_rows = divisor(transposed ? call.block_k : call.block_q, kGroupRows),
                      .packed_heads = heads_share_lists && !transposed ? divisor(call.group(), shape.row_groups()) : 1,
                      .subblock = subblock,
                      .step_subblocks = shape.step_cols() / subblock,
                      .shares_every_step = shape.adds_dq() || shape.for_sm80});
}

/// An operand that is loaded row by row, from a copy in the workspace if need be.
struct Input {
  View view;  ///< A batch of entries and heads.
  MatrixExtent extent;
  std::optional<Buffer> copy;

  Input(const HeadView& given, const MatrixExtent& whole, BufferLayout& layout)
      : view{given.data, given.dtype, given.row_stride, given.col_stride, 0, {given.batch_stride, given.head_stride}},
        extent(whole) {
    if (view.data == nullptr) return;
    if (is_tileable(view, extent.rows, extent.cols) && !tiles_by_column(view, extent.rows, extent.cols)) return;
    View by_rows = view;
    by_rows.row_stride = extent.cols;
    by_rows.col_stride = 1;
    copy = layout.add_activations(by_rows, {.ndim = 2, .shape = {extent.entries, extent.blocks}}, extent.rows,
                                  extent.cols, false);
  }

  [[nodiscard]] HeadOperand operand() const {
    View read = copy ? copy->view : view;
    read.block_stride = read.batch_strides[1];
    return {read, extent};
  }
};

struct Pass {
  AttentionShape shape;
  Tiling tiling;
  TileLists lists;
  WorkQueue queue;

  Pass(const Attention& call, const AttentionShape& kernel, int ctas, WorkspaceLayout& layout)
      : shape(kernel), tiling(tile(call, kernel)), lists(tiling, layout), queue(tiling, lists, ctas, layout) {}

  [[nodiscard]] int64_t partial_vectors() const {
    return int64_t{queue.partials} * shape.row_groups() * 32 * shape.partial_vectors();
  }
};

enum Operand : uint8_t { kQ, kK, kV, kDout, kOut };

std::array<Input, 5> stage_inputs(const AttentionProblem& problem, BufferLayout& layout) {
  const Attention& call = problem.forward;
  const auto of_queries = [&](const HeadView& view, int64_t size) {
    return Input(view, {call.queries, size, call.heads, call.batch}, layout);
  };
  const auto of_keys = [&](const HeadView& view, int64_t size) {
    if (call.table.size > 0) return Input(view, {call.table.size, size, call.kv_heads, call.table.pages}, layout);
    return Input(view, {call.keys, size, call.kv_heads, call.batch}, layout);
  };
  return {of_queries(call.q, call.head_size), of_keys(call.k, call.head_size), of_keys(call.v, call.value_size),
          of_queries(problem.dout, call.value_size),
          of_queries(problem.is_backward ? call.out : HeadView{}, call.value_size)};
}

/// With atomics, a tile's keys all take each of its steps and all enter dq, even past a length or outside a window.
bool atomics_pay(const AttentionProblem& problem) {
  const Attention& call = problem.forward;
  if (!problem.allows_atomics || call.lengths.data != nullptr || call.heads >= 1 << 23) return false;
  return call.pattern.form == PatternForm::kNone ? call.before == call.keys : call.block_k % kTileRows == 0;
}

bool suits(const AttentionProblem& problem) {
  const Attention& given = problem.forward;
  if (!is_16_bit_float(given.q.dtype) ||
      std::min({given.queries, given.keys, given.head_size, given.value_size}) == 0 ||
      std::max(given.head_size, given.value_size) > kAttentionWidest) {
    return false;
  }
  if (given.table.size % kGroupRows != 0 || (given.table.size > 0 && given.table.pages == 0)) return false;
  const Attention call = with_best_sides(given);
  return call.block_k % kGroupRows == 0 && (!problem.is_backward || call.block_q % kGroupRows == 0);
}

}  // namespace

AttentionResult result_in(const HeadView& view, int64_t features) {
  const bool aligned = reinterpret_cast<uintptr_t>(view.data) % 16 == 0 &&
                       (features | view.batch_stride | view.head_stride | view.row_stride) % 8 == 0;
  return {view, static_cast<int32_t>(features), aligned && view.col_stride == 1};
}

int width_of(const Attention& call) { return std::max(call.head_size, call.value_size) <= 64 ? 64 : kAttentionWidest; }

std::optional<std::array<HeadOperand, 3>> inputs_in_place(const Attention& call) {
  const AttentionProblem problem{{call}};
  if (!suits(problem)) return std::nullopt;
  BufferLayout copies(stand_in_workspace());
  const std::array<Input, 5> inputs = stage_inputs(problem, copies);
  if (std::ranges::any_of(inputs, [](const Input& input) { return input.copy.has_value(); })) return std::nullopt;
  return std::array{inputs[kQ].operand(), inputs[kK].operand(), inputs[kV].operand()};
}

/// All that a call launches, and where it keeps what.
struct TiledAttention::Schedule {
  BufferLayout copies;
  std::array<Input, 5> inputs;  ///< By Operand.
  std::array<std::optional<Pass>, 2> passes;
  float4* partials = nullptr;
  QueryStatistics* statistics = nullptr;
  QuerySums* dq_sums = nullptr;
  size_t bytes = 0;

  Schedule(const AttentionProblem& problem, const TiledAttention& family, std::byte* workspace)
      : copies(workspace), inputs(stage_inputs(problem, copies)) {
    const Attention call = with_best_sides(problem.forward);
    WorkspaceLayout layout(workspace, copies.bytes());
    const int width = width_of(call);
    int64_t vectors = 0;
    const auto add_pass = [&](size_t index, AttentionPass pass) {
      const AttentionShape shape{pass, width, family.for_sm80_};
      vectors = std::max(vectors, passes.at(index).emplace(call, shape, family.ctas(shape), layout).partial_vectors());
    };
    const int64_t heads = call.batch * call.heads, query_groups = ceil_div(call.queries, kGroupRows);
    if (!problem.is_backward) {
      add_pass(0, AttentionPass::kForward);
    } else if (!family.for_sm80_ && width == kAttentionWidest && atomics_pay(problem)) {
      add_pass(0, AttentionPass::kDkDvDq);
      dq_sums = layout.add<QuerySums>(heads, query_groups);
    } else {
      add_pass(0, AttentionPass::kDq);
      add_pass(1, AttentionPass::kDkDv);
    }
    if (problem.is_backward) statistics = layout.add<QueryStatistics>(heads, query_groups);
    partials = layout.add<float4>(vectors);
    bytes = layout.bytes();
  }
};

std::optional<Choice> TiledAttention::choose(const AttentionProblem& problem) const {
  if (!suits(problem)) return std::nullopt;
  const Schedule schedule(problem, *this, stand_in_workspace());
  if (schedule.copies.is_too_large()) return std::nullopt;
  if (!std::ranges::all_of(schedule.inputs, [&](const Input& input) { return can_read(input.operand().view); }))
    return std::nullopt;
  CallInfo info{.family = name_, .workspace_bytes = schedule.bytes, .tensor_cores = true};
  for (const Input& input : schedule.inputs) info.launches += input.copy ? 1 : 0;
  for (const std::optional<Pass>& pass : schedule.passes) {
    if (!pass) continue;
    info.tile_rows = pass->shape.row_groups() * kGroupRows;
    info.tile_cols = pass->shape.step_cols();
    info.stages = stages(pass->shape);
    info.launches += pass->lists.launches() + 2;
  }
  if (schedule.dq_sums != nullptr) {
    info.variant = "atomics";
    info.launches += 2;
  }
  return Choice{info};
}

void TiledAttention::launch(const AttentionProblem& problem, const Choice& /*choice*/, const Launch& launch) const {
  const Schedule schedule(problem, *this, launch.workspace);
  for (const auto& [view, extent, copy] : schedule.inputs) {
    if (copy) copy_activations(view, *copy, extent.rows, extent.cols, launch.stream);
  }
  // The lists come first, so that one pass can start as the other ends.
  for (const std::optional<Pass>& pass : schedule.passes) {
    if (!pass) continue;
    launch_tile_lists(pass->tiling, pass->lists, launch.stream);
    launch_work_queue(pass->tiling, pass->lists, pass->queue, launch.stream);
  }
  for (const std::optional<Pass>& pass : schedule.passes) {
    if (!pass) continue;
    const Attention& call = problem.forward;
    const bool transposed = pass->tiling.transposed;
    AttentionWork work{.tiling = pass->tiling,
                       .tiles = pass->lists.tiles,
                       .queue = pass->queue,
                       .partials = schedule.partials,
                       .statistics = schedule.statistics,
                       .dq_sums = schedule.dq_sums,
                       .dlse = problem.dlse,
                       .results = {result_in(transposed ? problem.dk : problem.dq, call.head_size),
                                   result_in(problem.dv, call.value_size)}};
    if (!problem.is_backward) work.results[0] = result_in(call.out, call.value_size);
    const auto operand = [&](Operand which) { return schedule.inputs.at(which).operand(); };
    const std::array of_queries{operand(kQ), operand(kDout), operand(kOut)};
    const std::array of_keys{operand(kK), operand(kV), operand(kV)};
    const auto &rows = transposed ? of_keys : of_queries, &cols = transposed ? of_queries : of_keys;
    launch_pass({problem, pass->shape, work, rows, {cols[0], cols[1]}}, launch.stream);
  }
}

}  // namespace bsgemm::cuda::attention
