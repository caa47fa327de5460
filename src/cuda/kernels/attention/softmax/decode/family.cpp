// The decode family of attention: packs heads and queries into tiles, and splits each tile's keys among CTAs.
#include "cuda/kernels/attention/softmax/family.h"

#include <algorithm>
#include <optional>

#include "cuda/kernels/attention/softmax/decode/params.h"
#include "cuda/schedule/sm80_stages.h"

namespace bsgemm::cuda::attention {
namespace {

constexpr int64_t kMostKeys = int64_t{1} << 20;  ///< Their set then takes 16 KB.
constexpr int64_t kMostRows = 2 * kGroupRows;    ///< That read one list's keys. More gain from a larger tile.
constexpr int64_t kLeastSplitKeys = 128;
/// Enough for one long sequence among short ones to be read at the full bandwidth.
constexpr int64_t kLeastSplits = 8;

int64_t largest_divisor(int64_t number, int64_t most) {
  while (number % most != 0) most--;
  return most;
}

class DecodingAttention final : public AttentionFamily {
 public:
  explicit DecodingAttention(const Gpu& gpu) : gpu_(gpu) {}

  [[nodiscard]] std::optional<Choice> choose(const AttentionProblem& problem) const override {
    WorkspaceLayout layout(stand_in_workspace());
    if (!params_for(problem, layout)) return std::nullopt;
    return Choice{{.family = "decode",
                   .workspace_bytes = layout.bytes(),
                   .tile_rows = kGroupRows,
                   .tile_cols = kGroupRows,
                   .stages = DecodeParams::kStages,
                   .launches = 2,
                   .tensor_cores = true}};
  }

  void launch(const AttentionProblem& problem, const Choice& /*choice*/, const Launch& launch) const override {
    WorkspaceLayout layout(launch.workspace);
    if (const auto params = params_for(problem, layout)) launch_decode(*params, launch.stream);
  }

 private:
  [[nodiscard]] std::optional<DecodeParams> params_for(const AttentionProblem& problem, WorkspaceLayout& layout) const {
    const Attention& call = problem.forward;
    const bool has_pattern = call.pattern.form != PatternForm::kNone;
    const int64_t pattern_group = has_pattern ? call.heads / call.pattern.heads : call.heads;
    const int64_t sharing = std::min(pattern_group, call.group());
    if (problem.is_backward || call.queries > kGroupRows || sharing * call.queries > kMostRows ||
        call.keys > kMostKeys || call.block_k % kGroupRows != 0) {
      return std::nullopt;
    }
    const auto inputs = inputs_in_place(call);
    const auto can_address = [](const HeadOperand& input) { return sm80::TokenRows::can_address(input.view); };
    if (!inputs || !std::ranges::all_of(*inputs, can_address)) return std::nullopt;

    const auto& [q, k, v] = *inputs;
    DecodeParams params{call, sm80::TokenRows(q), sm80::TokenRows(k), sm80::TokenRows(v), width_of(call)};
    const int64_t queries = has_pattern ? std::min(call.block_q, call.queries) : call.queries;
    const int64_t fragments = ceil_div(call.keys, kGroupRows);
    params.packed_heads = static_cast<int32_t>(largest_divisor(sharing, kGroupRows / queries));
    params.words = static_cast<int32_t>(ceil_div(fragments, 32));
    params.query_tiles = FastDivmod(ceil_div(call.queries, queries));
    params.head_tiles = FastDivmod(call.heads / params.packed_heads);
    params.tile_queries = FastDivmod(queries);
    params.group = FastDivmod(call.group());
    params.pattern_group = FastDivmod(pattern_group);
    params.block_fragments = FastDivmod(std::min(call.block_k / kGroupRows, fragments));
    params.page = FastDivmod(std::max<int64_t>(call.table.size, 1));

    // With more tiles, the other families' work queue repays its kernels by splitting only the long lists.
    const int64_t tiles = call.batch * params.head_tiles.value() * params.query_tiles.value();
    const int64_t ctas =
        gpu_.multiprocessors * std::min(DecodeParams::kMostCtas, ctas_in_shared_memory(gpu_, params.shared_bytes()));
    if (tiles > ctas) return std::nullopt;
    const int64_t splits = std::min(std::clamp<int64_t>(ctas / tiles, kLeastSplits, DecodeParams::kMostSplits),
                                    ceil_div(call.keys, kLeastSplitKeys));
    params.tiles = static_cast<int32_t>(tiles);
    params.splits = FastDivmod(splits);
    const size_t bytes = params.width == 64 ? sizeof(Partial<64>) : sizeof(Partial<kAttentionWidest>);
    params.partials =
        layout.add<std::byte>(call.batch * call.heads * call.queries * splits, static_cast<int64_t>(bytes));
    return params;
  }

  const Gpu& gpu_;
};

}  // namespace
}  // namespace bsgemm::cuda::attention

namespace bsgemm::cuda {

std::unique_ptr<AttentionFamily> make_decoding_attention(const Gpu& gpu) {
  return std::make_unique<attention::DecodingAttention>(gpu);
}

}  // namespace bsgemm::cuda
