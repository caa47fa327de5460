// The fused family: brings a chain to the form that its kernel takes, and launches that.
#include <algorithm>
#include <array>

#include "cuda/kernels/attention/chain/families.h"
#include "cuda/kernels/attention/chain/sm90/params.h"
#include "cuda/kernels/attention/chain/sub_batches.h"
#include "cuda/layer/staging/buffers.h"
#include "cuda/layer/staging/copy.h"
#include "cuda/parts/dense_splits.h"

namespace bsgemm::cuda::sm90 {
namespace {

using schedule::ChainSplit;
using schedule::FastDivmod;

constexpr std::string_view kFamily = "fused";
constexpr int64_t kMostItems = int64_t{1} << 30;
constexpr int64_t kMostRows = int64_t{1} << 30;

/// The sizes of a chain's tiles and steps.
struct Tiling {
  int inner_boxes, width, step_rows;

  explicit Tiling(const ChainProblem& problem)
      : inner_boxes(static_cast<int>(ceil_div(problem.chain.inner, kBoxSide))),
        width(static_cast<int>(round_up(problem.chain.width, kBoxSide))),
        step_rows(problem.mask || inner_boxes > 1 || width > kBoxSide ? kBoxSide : 2 * kBoxSide) {}

  [[nodiscard]] DenseStages pipeline(const ChainSplit& split) const {
    const int step_boxes = step_rows / kBoxSide * (inner_boxes + width / kBoxSide);
    const int inbox_subtiles = split.ranks > 1 ? 2 * width / kSubtileCols : 0;
    return {std::max(step_boxes, inner_boxes * kChainRowGroups), kChainRowGroups, kChainBuffers + inbox_subtiles};
  }
  [[nodiscard]] double step_clocks() const { return step_rows * (inner_boxes * kBoxSide + width) / 16.0; }
};

/// A chain whose inputs are all tileable, some of them as copies in the workspace.
struct Staged {
  struct Input {
    View Chain::* view;
    int64_t rows, cols;
    std::optional<Buffer> copy;
  };

  Chain chain;
  std::array<Input, 3> inputs;
  BufferLayout layout;

  Staged(const Chain& given, std::byte* workspace)
      : chain(given),
        inputs{{{&Chain::a, given.rows, given.inner},
                {&Chain::b, given.middle, given.inner},
                {&Chain::c, given.middle, given.width}}},
        layout(workspace) {
    for (Input& input : inputs) {
      if (is_tileable(given.*input.view, input.rows, input.cols)) continue;
      input.copy = layout.add_activations(given.*input.view, given.batch, input.rows, input.cols, false);
      chain.*input.view = input.copy->view;
    }
  }
};

/// The entries of one launch, which takes the two innermost dimensions.
int64_t entries_at_once(const Batch& batch) { return batch.entries(std::max(batch.ndim - 2, 0), batch.ndim); }

/// For a batch of at most two dimensions: the innermost becomes the view's blocks.
View with_heads(View view, const Batch& batch) {
  view.block_stride = batch.ndim > 0 ? view.batch_strides[batch.ndim - 1] : 0;
  if (batch.ndim < 2) view.batch_strides[0] = 0;
  return view;
}

class FusedChain final : public ChainFamily {
 public:
  explicit FusedChain(const Gpu& gpu) : gpu_(gpu) {}

  [[nodiscard]] std::optional<Choice> choose(const ChainProblem& problem) const override {
    const Chain& chain = problem.chain;
    if (!suits(problem)) return std::nullopt;
    const Staged staged(chain, stand_in_workspace());
    if (staged.layout.is_too_large()) return std::nullopt;
    const Tiling tiling(problem);
    const ChainSplit split = problem.mask ? ChainSplit{} : best_split(chain, tiling);
    const int64_t passes = chain.batch.kept_entries() / entries_at_once(chain.batch);
    const auto copies = std::ranges::count_if(staged.inputs, [](const auto& input) { return input.copy.has_value(); });
    return Choice{{.family = kFamily,
                   .workspace_bytes = staged.layout.bytes() + parts_of(chain, split.parts).bytes(),
                   .tile_rows = kChainRows,
                   .tile_cols = tiling.width,
                   .stages = static_cast<int32_t>(tiling.pipeline(split).stages),
                   .splits = split.parts * split.ranks,
                   .launches = static_cast<int32_t>(copies + passes * (split.parts > 1 ? 2 : 1)),
                   .tensor_cores = true},
                  split.ranks};
  }

  void launch(const ChainProblem& problem, const Choice& choice, const Launch& launch) const override {
    first_launch_.prepare([] {
      prepare_chain_kernels();
      prepare_dense_reduce();
    });
    const Staged staged(problem.chain, launch.workspace);
    for (const auto& [view, rows, cols, copy] : staged.inputs) {
      if (copy) copy_activations(problem.chain.*view, *copy, rows, cols, launch.stream);
    }
    const Batch& batch = problem.chain.batch;
    for_each_sub_batch(batch, entries_at_once(batch), [&](const SubBatch& sub_batch) {
      Chain part = staged.chain;
      part.batch = sub_batch.batch;
      for (View* view : {&part.a, &part.b, &part.c, &part.out}) *view = sub_batch.of(*view, batch);
      launch_sub_batch(problem, part, {choice.info.splits / choice.candidate, choice.candidate},
                       {.stream = launch.stream, .workspace = launch.workspace + staged.layout.bytes()});
    });
  }

 private:
  [[nodiscard]] bool suits(const ChainProblem& problem) const {
    const Chain& chain = problem.chain;
    return is_16_bit_float(chain.a.dtype) && !chain.reassociated && chain.inner > 0 && chain.middle > 0 &&
           std::max(chain.inner, chain.width) <= kChainWidest && std::max(chain.rows, chain.middle) <= kMostRows &&
           entries_at_once(chain.batch) < kMostItems / ceil_div(chain.rows, kChainRows) - gpu_.multiprocessors &&
           (!problem.mask || sides_are_multiples_of(problem.mask->geometry, 16));
  }

  static WholeParts parts_of(const Chain& chain, int count) {
    return {entries_at_once(chain.batch), chain.rows, chain.width, count};
  }

  [[nodiscard]] ChainSplit best_split(const Chain& chain, const Tiling& tiling) const {
    const int64_t entries = entries_at_once(chain.batch);
    const double operand_bytes = 2.0 * static_cast<double>(entries) *
                                 static_cast<double>((chain.rows + chain.middle) * (chain.inner + chain.width));
    const schedule::DenseWork work{entries, chain.rows, chain.width, ceil_div(chain.middle, tiling.step_rows),
                                   operand_bytes};
    return best_chain_split(work, {kChainRowGroups, tiling.width}, tiling.step_clocks(), gpu_);
  }

  void launch_sub_batch(const ChainProblem& problem, const Chain& chain, const ChainSplit& split,
                        const Launch& launch) const {
    const Tiling tiling(problem);
    const Batch& batch = chain.batch;
    const int64_t heads = batch.ndim > 0 ? batch.shape[batch.ndim - 1] : 1;
    const int64_t entries = batch.kept_entries() / heads;
    const auto operand = [&](const View& given, int64_t rows, int64_t cols) {
      return make_head_map(with_heads(given, batch), {rows, cols, heads, entries}, {kBoxSide, kBoxSide});
    };
    const WholeParts parts = parts_of(chain, split.parts);
    View out = with_heads(chain.out, batch);
    if (parts.count > 1) {
      out = parts.view(launch.workspace);
      out.block_stride = out.batch_strides[0];
      out.batch_strides[0] *= heads;
    }
    const DevicePattern mask = problem.mask.value_or(DevicePattern{});
    const int64_t row_tiles = ceil_div(chain.rows, kChainRows);
    const ChainParams params{
        .a = operand(chain.a, chain.rows, chain.inner),
        .b = operand(chain.b, chain.middle, chain.inner),
        .c = operand(chain.c, chain.middle, chain.width),
        .target = {out, {}, {chain.rows, parts.count > 1 ? parts.pitch() : chain.width, heads, entries}, kChainBuffers},
        .pipeline = tiling.pipeline(split),
        .row_tiles = FastDivmod(row_tiles),
        .heads = FastDivmod(heads),
        .entries = FastDivmod(entries),
        .ranks = FastDivmod(split.ranks),
        .items = static_cast<uint32_t>(row_tiles * heads * entries * split.parts * split.ranks),
        .middle = static_cast<int32_t>(chain.middle),
        .inner_boxes = tiling.inner_boxes,
        .bfloat = chain.a.dtype == DType::kBF16,
        .activation = chain.activation,
        .scale = chain.scale,
        .slope = chain.slope,
        .steps = {ceil_div(chain.middle, tiling.step_rows), int64_t{split.parts} * split.ranks},
        .mask_rows = mask.by_row,
        .block_rows = FastDivmod(mask.geometry.block_rows),
        .block_cols = mask.geometry.block_cols};
    launch_chain_kernel({tiling.width, tiling.step_rows, problem.mask.has_value()}, params, gpu_, launch.stream);
    if (parts.count > 1) launch_dense_reduce(parts.sums(launch.workspace, batch, chain.out, {}), launch.stream);
  }

  const Gpu& gpu_;
  FirstLaunch first_launch_;
};

}  // namespace

std::unique_ptr<ChainFamily> make_fused_chain(const Gpu& gpu) { return std::make_unique<FusedChain>(gpu); }

}  // namespace bsgemm::cuda::sm90
