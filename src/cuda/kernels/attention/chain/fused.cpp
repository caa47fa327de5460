#include "cuda/kernels/attention/chain/fused.h"

#include <algorithm>
#include <array>

#include "cuda/kernels/attention/chain/sub_batches.h"
#include "cuda/layer/staging/buffers.h"
#include "cuda/layer/staging/copy.h"
#include "cuda/parts/dense_splits.h"

namespace bsgemm::cuda {
namespace {

using schedule::ChainSplit;
using schedule::FastDivmod;
using schedule::kBoxSide;

constexpr int64_t kMostItems = int64_t{1} << 30;
constexpr int64_t kMostRows = int64_t{1} << 30;

int inner_boxes(const Chain& chain) { return static_cast<int>(ceil_div(chain.inner, kBoxSide)); }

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

  Staged(const Chain& given, bool by_rows, std::byte* workspace)
      : chain(given),
        inputs{{{&Chain::a, given.rows, given.inner},
                {&Chain::b, given.middle, given.inner},
                {&Chain::c, given.middle, given.width}}},
        layout(workspace) {
    for (Input& input : inputs) {
      View view = given.*input.view;
      if (is_tileable(view, input.rows, input.cols) && !(by_rows && tiles_by_column(view, input.rows, input.cols)))
        continue;
      if (by_rows) {
        view.row_stride = input.cols;
        view.col_stride = 1;
      }
      input.copy = layout.add_activations(view, given.batch, input.rows, input.cols, false);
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

WholeParts parts_of(const Chain& chain, int count) {
  return {entries_at_once(chain.batch), chain.rows, chain.width, count};
}

}  // namespace

std::optional<Choice> FusedChain::choose(const ChainProblem& problem) const {
  const Chain& chain = problem.chain;
  if (!suits(problem)) return std::nullopt;
  const Staged staged(chain, for_sm80_, stand_in_workspace());
  if (staged.layout.is_too_large()) return std::nullopt;
  if (!can_read(staged.chain)) return std::nullopt;
  const ChainShape shape = shape_of(problem);
  const ChainSplit split = problem.mask ? ChainSplit{} : best_split(chain, shape);
  const int64_t passes = chain.batch.kept_entries() / entries_at_once(chain.batch);
  const auto copies = std::ranges::count_if(staged.inputs, [](const auto& input) { return input.copy.has_value(); });
  return Choice{{.family = name_,
                 .workspace_bytes = staged.layout.bytes() + parts_of(chain, split.parts).bytes(),
                 .tile_rows = kChainRows,
                 .tile_cols = shape.width,
                 .stages = stages(shape, inner_boxes(chain), split.ranks),
                 .splits = split.parts * split.ranks,
                 .launches = static_cast<int32_t>(copies + passes * (split.parts > 1 ? 2 : 1)),
                 .tensor_cores = true},
                split.ranks};
}

void FusedChain::launch(const ChainProblem& problem, const Choice& choice, const Launch& launch) const {
  first_launch_.prepare([&] {
    prepare_kernels();
    prepare_dense_reduce();
  });
  const Staged staged(problem.chain, for_sm80_, launch.workspace);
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

bool FusedChain::suits(const ChainProblem& problem) const {
  const Chain& chain = problem.chain;
  return is_16_bit_float(chain.a.dtype) && !chain.reassociated && chain.inner > 0 && chain.middle > 0 &&
         std::max(chain.inner, chain.width) <= kChainWidest && std::max(chain.rows, chain.middle) <= kMostRows &&
         entries_at_once(chain.batch) < kMostItems / ceil_div(chain.rows, kChainRows) - gpu_.multiprocessors &&
         (!problem.mask || sides_are_multiples_of(problem.mask->geometry, 16));
}

ChainShape FusedChain::shape_of(const ChainProblem& problem) const {
  const Chain& chain = problem.chain;
  const auto width = static_cast<int>(round_up(for_sm80_ ? std::max(chain.inner, chain.width) : chain.width, kBoxSide));
  const bool has_long_steps = !for_sm80_ && !problem.mask && std::max(chain.inner, chain.width) <= kBoxSide;
  return {width, has_long_steps ? 2 * kBoxSide : kBoxSide, problem.mask.has_value()};
}

ChainSplit FusedChain::best_split(const Chain& chain, const ChainShape& shape) const {
  const int64_t entries = entries_at_once(chain.batch);
  const double operand_bytes = 2.0 * static_cast<double>(entries) *
                               static_cast<double>((chain.rows + chain.middle) * (chain.inner + chain.width));
  const schedule::DenseWork work{entries, chain.rows, chain.width, ceil_div(chain.middle, shape.step_rows),
                                 operand_bytes};
  const double wgmma_clocks = shape.step_rows * (inner_boxes(chain) * kBoxSide + shape.width) / 16.0;
  return best_chain_split(work, {kChainRowGroups, shape.width}, for_sm80_ ? 3 * wgmma_clocks : wgmma_clocks, !for_sm80_,
                          gpu_);
}

void FusedChain::launch_sub_batch(const ChainProblem& problem, const Chain& chain, const ChainSplit& split,
                                  const Launch& launch) const {
  const ChainShape shape = shape_of(problem);
  const Batch& batch = chain.batch;
  const int64_t heads = batch.ndim > 0 ? batch.shape[batch.ndim - 1] : 1;
  const int64_t entries = batch.kept_entries() / heads;
  const WholeParts parts = parts_of(chain, split.parts);
  View out = with_heads(chain.out, batch);
  if (parts.count > 1) {
    out = parts.view(launch.workspace);
    out.block_stride = out.batch_strides[0];
    out.batch_strides[0] *= heads;
  }
  const DevicePattern mask = problem.mask.value_or(DevicePattern{});
  const int64_t row_tiles = ceil_div(chain.rows, kChainRows);
  const ChainWork work{.row_tiles = FastDivmod(row_tiles),
                       .heads = FastDivmod(heads),
                       .entries = FastDivmod(entries),
                       .ranks = FastDivmod(split.ranks),
                       .items = static_cast<uint32_t>(row_tiles * heads * entries * split.parts * split.ranks),
                       .rows = static_cast<int32_t>(chain.rows),
                       .middle = static_cast<int32_t>(chain.middle),
                       .inner_boxes = inner_boxes(chain),
                       .bfloat = chain.a.dtype == DType::kBF16,
                       .activation = chain.activation,
                       .scale = chain.scale,
                       .slope = chain.slope,
                       .steps = {ceil_div(chain.middle, shape.step_rows), int64_t{split.parts} * split.ranks},
                       .mask_rows = mask.by_row,
                       .block_rows = FastDivmod(mask.geometry.block_rows),
                       .block_cols = mask.geometry.block_cols};
  const auto operand = [&](const View& view, int64_t rows, int64_t cols) {
    return HeadOperand{with_heads(view, batch), {rows, cols, heads, entries}};
  };
  launch_items({shape,
                work,
                operand(chain.a, chain.rows, chain.inner),
                operand(chain.b, chain.middle, chain.inner),
                operand(chain.c, chain.middle, chain.width),
                {out, {chain.rows, parts.count > 1 ? parts.pitch() : chain.width, heads, entries}}},
               launch.stream);
  if (parts.count > 1) launch_dense_reduce(parts.sums(launch.workspace, batch, chain.out, {}), launch.stream);
}

}  // namespace bsgemm::cuda
