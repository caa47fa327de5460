// The simt family. A tile is a row of the pattern, and each output takes a pass.
#include <algorithm>
#include <optional>

#include "cuda/kernels/attention/softmax/families.h"
#include "cuda/kernels/attention/softmax/generic/kernel.h"
#include "cuda/kernels/attention/softmax/lists/tile_lists.h"

namespace bsgemm::cuda {
namespace {

using attention::TileLists;
using attention::Tiling;
using attention::generic::Params;
using attention::generic::Weights;

struct ListedTiles {
  Tiling tiling;
  TileLists lists;

  ListedTiles(const Attention& call, bool transposed, WorkspaceLayout& layout)
      : tiling(tile(call, transposed)), lists(tiling, layout) {}

  static Tiling tile(Attention call, bool transposed) {
    if (call.pattern.form == PatternForm::kNone) {
      return make_tiling(
          call, transposed,
          attention::TileShape{.group_rows = attention::generic::kCtaRows, .subblock = attention::generic::kStepCols});
    }
    call.block_q = std::clamp<int64_t>(call.queries, 1, call.block_q);
    call.block_k = std::clamp<int64_t>(call.keys, 1, call.block_k);
    return make_tiling(
        call, transposed,
        attention::TileShape{.group_rows = static_cast<int32_t>(transposed ? call.block_k : call.block_q),
                             .subblock = static_cast<int32_t>(transposed ? call.block_q : call.block_k)});
  }
};

struct Schedule {
  WorkspaceLayout layout;
  std::optional<ListedTiles> by_query, by_key;
  void* deltas = nullptr;

  Schedule(const AttentionProblem& problem, std::byte* workspace) : layout(workspace) {
    const Attention& call = problem.forward;
    if (call.queries > 0) by_query.emplace(call, false, layout);
    if (!problem.is_backward) return;
    if (call.keys > 0) by_key.emplace(call, true, layout);
    deltas = layout.add<double>(call.batch * call.heads, call.queries);
  }
};

class SimtAttention final : public AttentionFamily {
 public:
  [[nodiscard]] std::optional<Choice> choose(const AttentionProblem& problem) const override {
    const Schedule schedule(problem, stand_in_workspace());
    int32_t launches = 0;
    if (schedule.by_query) launches += schedule.by_query->lists.launches() + (problem.is_backward ? 2 : 1);
    if (schedule.by_key) launches += schedule.by_key->lists.launches() + 2;
    return Choice{{.family = "simt",
                   .workspace_bytes = schedule.layout.bytes(),
                   .tile_rows = attention::generic::kCtaRows,
                   .tile_cols = attention::generic::kStepCols,
                   .launches = launches}};
  }

  void launch(const AttentionProblem& problem, const Choice& /*choice*/, const Launch& launch) const override {
    const Schedule schedule(problem, launch.workspace);
    const Attention& call = problem.forward;
    const auto head_size = static_cast<int32_t>(call.head_size), value_size = static_cast<int32_t>(call.value_size);
    const auto pass = [&](const ListedTiles& tiles, Weights weights, const HeadView& values, const HeadView& result,
                          int32_t width) {
      Params params{tiles.tiling,
                    tiles.lists.tiles,
                    weights,
                    {call.q, call.k, head_size},
                    {problem.dout, call.v, value_size},
                    values,
                    result,
                    width,
                    schedule.deltas};
      if (tiles.tiling.transposed) {
        std::swap(params.scores.rows, params.scores.cols);
        std::swap(params.gradients.rows, params.gradients.cols);
      }
      launch_pass(params, launch.stream);
    };
    if (const auto& tiles = schedule.by_query) {
      launch_tile_lists(tiles->tiling, tiles->lists, launch.stream);
      if (problem.is_backward) {
        attention::generic::launch_deltas(problem, schedule.deltas, launch.stream);
        pass(*tiles, Weights::kScoreGradients, call.k, problem.dq, head_size);
      } else {
        pass(*tiles, Weights::kOnlineSoftmax, call.v, call.out, value_size);
      }
    }
    if (const auto& tiles = schedule.by_key) {
      launch_tile_lists(tiles->tiling, tiles->lists, launch.stream);
      pass(*tiles, Weights::kScoreGradients, call.q, problem.dk, head_size);
      pass(*tiles, Weights::kProbabilities, problem.dout, problem.dv, value_size);
    }
  }
};

}  // namespace

std::unique_ptr<AttentionFamily> make_simt_attention() { return std::make_unique<SimtAttention>(); }

}  // namespace bsgemm::cuda
